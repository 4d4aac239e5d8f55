"""Choosing the device and the precision, and checking memory."""

import functools
import math
import os
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, notify

CPU = torch.device("cpu")
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
#: A CPU is quickest on a batch that stays in its cache.
CPU_BATCH_ELEMENTS = 2**16
#: A GPU gains nothing from a larger batch.
MAX_BATCH_ELEMENTS = 2**23
MAX_BATCH_SIZE = 4096
#: What a wide U-Net holds for each value of a colour image, without a backward pass and with one.
BYTES_FOR_A_VALUE = 2**11
BYTES_WITH_GRADIENTS = 2**14
#: The share of a GPU's memory that a batch may take. An Apple GPU's memory is also the host's.
BATCH_SHARE = {"cuda": 1 / 2, "mps": 1 / 8}
ABBREVIATIONS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
#: From torch 2.9, a tree of `fp32_precision` flags decides on TF32, and `allow_tf32` is an older way to set them.
HAS_FP32_PRECISION = hasattr(torch.backends, "fp32_precision")


def find_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or else the best usable one: CUDA, then MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    if name in (None, "auto"):
        best = torch.device(present[0])
        problem = _why_unusable(best)
        if problem:
            notify(f"The GPU cannot be used, so this runs on the CPU. {problem} --device cpu hides this notice.")
            return CPU
        return best

    kind, _, index = str(name).partition(":")
    is_valid_index = not index or (index.isdecimal() and int(index) < counts.get(kind, 0))
    if kind not in present or not is_valid_index:
        raise InputError(f"There is no device '{name}' here. Available: {', '.join(present)}.")
    device = torch.device(kind)
    if index and kind != "cpu":
        device = torch.device(kind, int(index))
    problem = _why_unusable(device)
    if problem:
        raise InputError(f"The GPU '{name}' cannot be used. {problem} Or pass --device cpu.")
    return device


def _why_unusable(device: torch.device) -> str | None:
    """Return the cause and the remedy if PyTorch detects the GPU but cannot compute on it."""
    if device.type != "cuda":
        return None
    if not torch.cuda.is_available():
        return (
            "PyTorch cannot start CUDA, which usually means that the driver is too old for it. "
            "Update the driver, or install a PyTorch that was built for an older CUDA."
        )
    if device.index is None and "LOCAL_RANK" in os.environ:
        # A kernel claims memory on its GPU, so each of torchrun's processes tries its own.
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    try:
        torch.ones(1, device=device)
    except RuntimeError as error:
        cause, _, _ = str(error).partition("\n")
        return (
            f"PyTorch {torch.__version__} cannot run a kernel on it ({cause}). "
            "If this build does not support the GPU, install one from https://pytorch.org/get-started/locally."
        )
    return None


def supports(device: torch.device, precision: str) -> bool:
    """Return whether the device supports this precision. bfloat16 needs compute capability 8, or macOS 14."""
    if precision != "bfloat16" or device.type == "cpu":
        return True
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return torch.cuda.get_device_capability(device)[0] >= 8


def find_precision(name: str | None, device: torch.device, shape: Sequence[int]) -> str:
    """Return the named precision, or else a 16-bit one if the device is fast at it.

    Networks for vectors are too small to benefit, so they default to float32.
    """
    if name is None or name == "auto":
        if len(shape) == 1:
            return "float32"
        return _fastest_precision(device)
    name = ABBREVIATIONS.get(name, name)
    if name not in PRECISIONS:
        raise InputError(f"There is no precision '{name}'. Choose from: {', '.join(PRECISIONS)}.")
    if not supports(device, name):
        needs = "macOS 14" if device.type == "mps" else "compute capability 8"
        raise InputError(f"This GPU cannot compute in {name}, which needs {needs}. Pass --precision float16.")
    return name


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        if generation >= 8:
            return "bfloat16"
        if generation == 7:
            return "float16"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bfloat16"
    return "float32"


@functools.cache
def reuse_freed_memory() -> None:
    """Spare the CPU a page fault for every 4 kB of every large tensor, which can halve its speed.

    glibc hands large blocks back to the system when they are freed, unless it has once freed a larger one, of up to
    32 MiB. See M_MMAP_THRESHOLD in mallopt(3). Elsewhere this does nothing.
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8, device=CPU)


def batch_size(device: torch.device, shape: Sequence[int], gradients: bool = False) -> int:
    """Return how many examples to denoise at a time. On a GPU that follows from its memory."""
    elements = CPU_BATCH_ELEMENTS
    if device.type != "cpu":
        bytes_each = BYTES_WITH_GRADIENTS if gradients else BYTES_FOR_A_VALUE
        elements = min(int(BATCH_SHARE[device.type] * memory(device) / bytes_each), MAX_BATCH_ELEMENTS)
        if len(shape) > 1:
            elements = elements * min(shape[0], 3) // 3  # one channel costs a network as much as three
    return min(max(elements // math.prod(shape), 1), MAX_BATCH_SIZE)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to the device. A copy from pinned memory to CUDA is queued, so the host does not wait for it."""
    if tensor.device == device:
        return tensor
    if device.type != "cuda" or not tensor.is_cpu or tensor.requires_grad:
        return tensor.to(device)
    if 0 in tensor.stride():  # an expanded tensor cannot be pinned
        tensor = tensor.contiguous()
    return tensor.pin_memory().to(device, non_blocking=True)


@contextmanager
def cuda_kernels(device: torch.device, *, tf32: bool, search: bool = False) -> Iterator[None]:
    """Set whether CUDA may round float32 products to TF32, and whether cuDNN times its kernels to choose among them.

    The same flags of torch can make a CPU round, so without `tf32` it is exact too. All come back as they were.
    """
    with ExitStack() as stack:
        if device.type == "cuda":
            _keep_cpu_exact(stack)
            _set_cuda_tf32(stack, tf32)
            _override(stack, torch.backends.cudnn, "benchmark", search or torch.backends.cudnn.benchmark)
        elif not tf32 and not torch.compiler.is_compiling():
            _keep_cpu_exact(stack)
        yield


def _override(stack: ExitStack, flags: Any, name: str, value: object) -> None:
    stack.callback(setattr, flags, name, getattr(flags, name))
    setattr(flags, name, value)


def _override_matmul_precision(stack: ExitStack) -> None:
    stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


def _keep_cpu_exact(stack: ExitStack) -> None:
    backends: Any = torch.backends
    if not HAS_FP32_PRECISION:
        _override_matmul_precision(stack)
        return
    # An unset flag reads as its parent. Only once that is unset too can it be saved, and so inherit again later.
    _override(stack, backends, "fp32_precision", "none")
    for operator in (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn):
        _override(stack, operator, "fp32_precision", "ieee")


def _set_cuda_tf32(stack: ExitStack, tf32: bool) -> None:
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    if not HAS_FP32_PRECISION:
        _override(stack, matmul, "allow_tf32", tf32)
        _override(stack, cudnn, "allow_tf32", tf32)
        return
    _override(stack, cudnn, "fp32_precision", "none")  # despite its name, it is the parent of matmul's flag too
    # torch.compile reads the older flag of matmuls, which raises if the two disagree. So both are set.
    _override(stack, matmul, "fp32_precision", "ieee")
    _override_matmul_precision(stack)
    matmul.allow_tf32 = tf32
    # cuDNN's flags start in a state that no setter brings back, so they are set only if they ignore their parent.
    cudnn.fp32_precision = "tf32" if tf32 else "ieee"
    for operator in (cudnn.conv, cudnn.rnn):
        if operator.fp32_precision != cudnn.fp32_precision:
            _override(stack, operator, "fp32_precision", cudnn.fp32_precision)


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Return a mixed-precision context. It affects only matmuls and convolutions, so sigma stays in float32."""
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, PRECISIONS[precision])


def in_full_precision(device: torch.device) -> AbstractContextManager[None]:
    """For closed forms, which are small differences of large sums that a rounded product would spoil."""
    if device.type == "cpu" and not torch.is_autocast_enabled("cpu") and _is_cpu_exact():
        return nullcontext()  # setting the flags would take longer than a small closed form does
    return _without_rounding(device)


def _is_cpu_exact() -> bool:
    if torch.compiler.is_compiling():
        return True
    if not HAS_FP32_PRECISION:
        return torch.get_float32_matmul_precision() == "highest"
    backends: Any = torch.backends
    return backends.mkldnn.matmul.fp32_precision in ("none", "ieee")


@contextmanager
def _without_rounding(device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        if device.type != "meta" and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(cuda_kernels(device, tf32=False))
        yield


@contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Put modules in eval mode temporarily, and restore each submodule's own mode afterwards."""
    parts = list(modules)
    for part in parts:  # `Module.modules` also builds every name, which takes as long as a small network does
        parts += [child for child in part._modules.values() if child is not None]
    training = [part for part in parts if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def inferring(*modules: nn.Module) -> Iterator[None]:
    """`evaluating`, with the weights frozen meanwhile, so that a gradient of the input keeps nothing for theirs."""
    weights = (weight for module in modules for weight in module.parameters())
    trainable = []
    if not torch.is_inference_mode_enabled():
        trainable = [weight for weight in weights if weight.requires_grad and not weight.is_inference()]
    for weight in trainable:
        weight.requires_grad_(False)
    try:
        with evaluating(*modules):
            yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global random state, which initialisers and dropout draw from, and restore it afterwards."""
    if device.type == "cpu":
        forked = torch.random.fork_rng([])
    else:
        forked = torch.random.fork_rng([device], device_type=device.type)
    with forked:
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def channels_last(network: nn.Module) -> None:
    """Convert convolution weights to the channels-last layout of the fast kernels. Activations then follow."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.contiguous(memory_format=layouts[parameter.ndim])


def nominal_flops(device: torch.device, precision: str) -> float:
    """Estimate the FLOP/s that training sustains. Nothing is timed, so that plans are reproducible."""
    if device.type == "cuda":
        flops = 1e11 * torch.cuda.get_device_properties(device).multi_processor_count
    elif device.type == "mps":
        flops = 1e12
    else:
        flops = 4e10 * torch.get_num_threads()
    if precision != "float32":
        flops *= 2
    return flops


def can_compile(device: torch.device) -> bool:
    """Check that `torch.compile` has a compiler and Python's headers, and on CUDA Triton and a supported GPU."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False
    if device.type == "cuda":
        has_tools = bool(find_spec("triton")) and bool(shutil.which(os.environ.get("CC", "gcc")))
        return has_tools and torch.cuda.get_device_capability(device)[0] >= 7
    return device.type == "cpu" and bool(shutil.which(os.environ.get("CXX", "g++")))


def memory(device: torch.device) -> int:
    """Return the device's total memory in bytes. An Apple GPU shares the host's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return _host_memory()


@functools.cache
def _host_memory() -> int:
    return psutil.virtual_memory().total


def require_memory(size_in_bytes: float, device: torch.device, what: str, remedy: str) -> None:
    """Refuse a size above the device's total memory. `what` starts the message, and `remedy` is a whole sentence."""
    total = memory(device)
    if size_in_bytes > total:
        owner = "the GPU" if device.type == "cuda" else "this machine"
        needed = min(size_in_bytes, 1e21) / 1e9  # a user's integer may be past the range of a float
        raise InputError(
            f"{what} would need at least {needed:,.1f} GB of memory, and {owner} has {total / 1e9:,.1f} GB. {remedy}"
        )
