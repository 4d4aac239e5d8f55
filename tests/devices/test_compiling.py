"""Compiled networks give what eager ones give, and a compiler that fails costs only a notice."""

import shutil
import warnings

import pytest
import torch
from marks import slow_except
from runs import assert_same_state, metrics
from tiny import TABLE, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.devices import can_compile

pytestmark = pytest.mark.usefixtures("blank_previews")

COMPILE = torch.compile
BRIEF = {"steps": 4, "lr": 0.1, "device": "cpu"}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def broken(*arguments, **options):
    raise OSError("fatal error: Python.h: No such file or directory")


def broken_in_backward(function, **options):
    """The backward pass is compiled by its first call, well after the forward pass has returned."""
    from torch._dynamo.backends.common import aot_autograd

    def unchanged(graph, inputs):
        return graph.forward

    return COMPILE(function, backend=aot_autograd(fw_compiler=unchanged, bw_compiler=broken), **options)


FAILURES = {
    "at once": broken,
    "forward": lambda function, **options: COMPILE(function, backend=broken, **options),
    "backward": broken_in_backward,
}


@pytest.mark.slow
@pytest.mark.skipif(not can_compile(torch.device("cpu")), reason="There is no C++ compiler, or no Python.h.")
def test_inductor_trains_as_eager_mode_does_and_the_model_opens_alone(tmp_path):
    from torch._dynamo.utils import counters

    counters.clear()
    with warnings.catch_warnings(action="error", category=ss.Notice):
        train(TABLE, tmp_path / "compiled", compile=True, **BRIEF)
    assert counters["inductor"]
    alone = ss.load(shutil.copy(tmp_path / "compiled/model.safetensors", tmp_path / "alone.safetensors"))
    eager = train(TABLE, tmp_path / "eager", **BRIEF)
    assert_close(alone.state_dict(), eager.state_dict(), rtol=0, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Your compiler for AOTAutograd")
@pytest.mark.parametrize("failure", slow_except(FAILURES, "at once", "forward"))
def test_training_goes_on_eagerly_with_the_same_steps(failure, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "compile", FAILURES[failure])
    with pytest.warns(ss.Notice, match=r"torch\.compile failed.*Python\.h") as notices:
        train(TABLE, tmp_path / "failed", compile=True, micro_batch=4, **BRIEF)
    train(TABLE, tmp_path / "eager", micro_batch=4, **BRIEF)
    assert [notice.category for notice in notices].count(ss.Notice) == 1
    assert_same_state(tmp_path / "failed", tmp_path / "eager")
    assert metrics(tmp_path / "failed")[-1]["loss"] == metrics(tmp_path / "eager")[-1]["loss"]


@pytest.mark.parametrize("failure", ["at once", "forward"])
def test_sampling_goes_on_eagerly(failure, saved, monkeypatch):
    model = ss.load(saved("edm", table=True))
    monkeypatch.setattr(torch, "compile", FAILURES[failure])
    with pytest.warns(ss.Notice, match=r"torch\.compile failed"):
        assert torch.equal(model.sample(3, steps=3, compile=True), model.sample(3, steps=3))


@pytest.mark.filterwarnings("error::sigmaspace.Notice")
@pytest.mark.parametrize("error", [torch.OutOfMemoryError, ZeroDivisionError])
def test_an_error_of_the_networks_own_is_raised(error, tmp_path):
    class Failing(torch.nn.Linear):
        def forward(self, x, c_noise):
            if len(x) == 8:
                raise error("A whole batch is too much.")
            return super().forward(x)

    with pytest.raises(error, match="too much"):
        train(TABLE, tmp_path, net=Failing(3, 3), compile=True, **BRIEF)
