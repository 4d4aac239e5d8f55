"""Likelihoods and features are computed in true float32, however a program has set torch's flags, which it gets back.

Some states of the flags cannot be undone, so each case is set up in a forked copy of a fresh process.
"""

import json
import os
import subprocess
import sys
from operator import attrgetter

import pytest
import torch
from launching import environment
from torch.nn import functional

from sigmaspace.devices import cuda_kernels

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")]

IS_NEW = hasattr(torch.backends, "fp32_precision")
OLD_SETTINGS = [
    "pass",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
]
NEW_SETTINGS = [
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'tf32'; backends.cudnn.conv.fp32_precision = 'tf32'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'; backends.mkldnn.conv.fp32_precision = 'bf16'",
    "backends.cuda.matmul.allow_tf32 = True; backends.fp32_precision = 'tf32'",
]
SETTINGS = OLD_SETTINGS + NEW_SETTINGS * IS_NEW
CUDA_OPERATORS = ["cuda.matmul", "cudnn.conv", "cudnn.rnn"]
CPU_OPERATORS = ["mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]


def read(name):
    """An old flag raises if the new ones contradict it."""
    try:
        return torch.get_float32_matmul_precision() if name == "matmul" else attrgetter(name)(torch.backends)
    except (RuntimeError, AttributeError) as error:
        return type(error).__name__


def flags():
    new = [f"{name}.fp32_precision" for name in ("cudnn", *CUDA_OPERATORS, *CPU_OPERATORS)]
    old = ["matmul", "cuda.matmul.allow_tf32", "cudnn.allow_tf32", "cudnn.benchmark"]
    return {name: read(name) for name in ("fp32_precision", *new, *old)}


def flags_now_and_later():
    """Setting the root shows which flags still inherit from it."""
    seen = [flags()]
    for precision in ["ieee", "tf32", "none"] * IS_NEW:
        torch.backends.fp32_precision = precision
        seen.append(flags())
    return seen


def with_context(device, tf32):
    with cuda_kernels(torch.device(device), tf32=tf32, search=True):
        with cuda_kernels(torch.device(device), tf32=False):
            pass
        inside = flags()
    return {"inside": inside, "after": flags_now_and_later()}


def errors_on_a_gpu():
    """The relative errors of a product and a convolution, as the program's flags leave them and within the context."""
    x, kernel = torch.randn(2, 64, 64, 16, 16, generator=torch.Generator().manual_seed(0))

    def results(x, kernel):
        return x.flatten(1) @ kernel.flatten(1).T, functional.conv2d(x, kernel[..., :3, :3].contiguous())

    def errors():
        pairs = zip(results(x.cuda(), kernel.cuda()), results(x.double(), kernel.double()), strict=True)
        return [float((ours.cpu() - exact).norm() / exact.norm()) for ours, exact in pairs]

    found = {"before": errors()}
    for tf32 in (False, True):
        with cuda_kernels(torch.device("cuda"), tf32=tf32):
            found["tf32" if tf32 else "exact"] = errors()
    return found | {"after": errors()}


def forked(setting, work, *arguments):
    reader, writer = os.pipe()
    if not os.fork():
        exec(setting, {"torch": torch, "backends": torch.backends})
        os.write(writer, json.dumps(work(*arguments)).encode())
        os._exit(0)
    os.close(writer)
    os.wait()
    with os.fdopen(reader) as file:
        return json.load(file)


def observe(setting):
    contexts = {
        f"{device} {tf32}": forked(setting, with_context, device, tf32)
        for device, tf32 in [("cuda", False), ("cuda", True), ("cpu", False)]
    }
    return contexts | {"untouched": forked(setting, flags_now_and_later)}


def in_a_fresh_process(*arguments):
    command = [sys.executable, __file__, *arguments]
    return json.loads(subprocess.run(command, env=environment(), stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(scope="module")
def observed():
    return in_a_fresh_process()


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_programs_flags_come_back_exactly(setting, observed):
    for context in ("cuda False", "cuda True", "cpu False"):
        assert observed[setting][context]["after"] == observed[setting]["untouched"]


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_operator_follows_the_context(setting, tf32, observed):
    on_cuda, on_cpu = (observed[setting][context]["inside"] for context in (f"cuda {tf32}", "cpu False"))
    assert on_cuda["cuda.matmul.allow_tf32"] is tf32
    if IS_NEW:
        assert {on_cuda[f"{name}.fp32_precision"] for name in CUDA_OPERATORS} == {"tf32" if tf32 else "ieee"}
        assert {on_cpu[f"{name}.fp32_precision"] for name in CPU_OPERATORS} == {"ieee"}
    else:
        assert on_cuda["cudnn.allow_tf32"] is tf32
        assert on_cpu["matmul"] == "highest"


@pytest.mark.parametrize("setting", OLD_SETTINGS[:2] + NEW_SETTINGS[:2] * IS_NEW)
def test_a_real_cuda_device_rounds_only_where_it_may(setting, real_gpus):
    if "cuda" not in real_gpus or torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("There is no GPU that has TF32.")
    errors = in_a_fresh_process(setting)
    print(errors)
    assert max(errors["exact"]) < 1e-5 < min(errors["tf32"])
    assert errors["after"] == pytest.approx(errors["before"], rel=0.5)


if __name__ == "__main__":
    found = forked(sys.argv[1], errors_on_a_gpu) if sys.argv[1:] else {one: observe(one) for one in SETTINGS}
    print(json.dumps(found))
