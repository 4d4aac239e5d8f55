"""Where to compute, and in what precision."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec

import torch
from torch import nn

from sigmaspace.errors import InputError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
BATCH_ELEMENTS = {"cpu": 2**16, "mps": 2**18, "cuda": 2**20}
ABBREVIATIONS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def find_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the best there is: CUDA, then MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available = [kind for kind, count in counts.items() if count]
    if name in (None, "auto"):
        return torch.device(available[0])
    kind, _, index = str(name).partition(":")
    if kind not in available or (index and not (index.isdecimal() and int(index) < counts[kind])):
        raise InputError(f"There is no device '{name}' here. Available: {', '.join(available)}.")
    return torch.device("cpu" if kind == "cpu" else str(name))


def find_precision(name: str | None, device: torch.device, shape: Sequence[int]) -> str:
    """The named precision, or else 16 bits where the device is quick at them.

    Networks for vectors are too small to gain, so they keep float32.
    """
    if name is not None and name != "auto":
        name = ABBREVIATIONS.get(name, name)
        if name not in PRECISIONS:
            raise InputError(f"There is no precision '{name}'. Choose from: {', '.join(PRECISIONS)}.")
        return name
    if len(shape) == 1:
        return "float32"
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    return "bfloat16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"


def batch_size(device: torch.device, shape: Sequence[int]) -> int:
    """How many examples to denoise at a time, when no gradient is kept."""
    return min(max(BATCH_ELEMENTS[device.type] // math.prod(shape), 1), 4096)


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Mixed precision. It reaches only matrix products and convolutions, so sigma's arithmetic keeps float32."""
    return nullcontext() if precision == "float32" else torch.autocast(device.type, PRECISIONS[precision])


@contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Turn dropout and the like off for a while, and leave a user's training loop as it was."""
    training = [part for module in modules for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global random state, which initialisers and dropout draw from, and restore it afterwards."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def channels_last(network: nn.Module) -> None:
    """Lay convolution weights out as the fast kernels want them. Activations then follow."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.contiguous(memory_format=layouts[parameter.ndim])


def nominal_flops(device: torch.device, precision: str) -> float:
    """Roughly the operations a second that training sustains. It is not a timing, so plans are repeatable."""
    if device.type == "cuda":
        per_unit, units = 1e11, torch.cuda.get_device_properties(device).multi_processor_count
    elif device.type == "mps":
        per_unit, units = 1e12, 1
    else:
        per_unit, units = 4e10, torch.get_num_threads()
    return per_unit * units * (1 if precision == "float32" else 2)


def can_compile(device: torch.device) -> bool:
    """Whether the tools that `torch.compile` builds kernels with are installed."""
    if device.type == "cuda":
        return bool(find_spec("triton") and shutil.which(os.environ.get("CC", "gcc")))
    return device.type == "cpu" and bool(shutil.which(os.environ.get("CXX", "g++")))
