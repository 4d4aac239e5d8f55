"""Doing once what depends only on a noise level that a whole batch shares, as it does in sampling.

For a small model, that is most of the operations of a step.
"""

import functools
from collections.abc import Callable, Hashable
from typing import TypeVar

import torch
from torch import Tensor

from sigmaspace.maths.tensors import has_tangent

Result = TypeVar("Result")

#: A function remembers this many of its results.
MAX_LEVELS_REMEMBERED = 1024


def shared(sigma: Tensor) -> Tensor:
    """[1] in place of [B], if sigma is one number that was expanded. Otherwise it is left as it is."""
    if sigma.ndim == 1 and not _is_traced() and _is_constant(sigma) and sigma.stride(0) == 0:
        return sigma[:1]
    return sigma


def as_number(sigma: Tensor) -> float | None:
    """The one noise level that a tensor holds, if reading it waits for no device and loses no derivative."""
    is_readable = not _is_traced() and type(sigma) is Tensor and sigma.is_cpu and _is_constant(sigma)
    return sigma.item() if is_readable and sigma.numel() == 1 else None


def _is_traced() -> bool:
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def _is_constant(sigma: Tensor) -> bool:
    return torch.is_inference_mode_enabled() or not (sigma.requires_grad or has_tangent(sigma))


def remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """For a pure function of a hashable setting and of noise levels, which may each be a scalar or a map."""

    @functools.lru_cache(MAX_LEVELS_REMEMBERED)
    def of_numbers(setting: Hashable, dtype: torch.dtype, *numbers: float) -> Result:
        with torch.inference_mode(False):
            return function(setting, *torch.tensor(numbers, dtype=dtype, device="cpu"))

    @functools.wraps(function)
    def of_levels(setting: Hashable, *levels: Tensor) -> Result:
        numbers = [None if level.ndim else as_number(level) for level in levels]
        if None in numbers:
            return function(setting, *levels)
        return of_numbers(setting, levels[0].dtype, *numbers)

    return of_levels
