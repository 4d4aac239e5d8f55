"""Conventions for shapes and precision that all of the mathematics shares."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from sigmaspace.errors import InputError


def rms(values: Tensor) -> Tensor:
    """The root mean square of each example: [B, ...] -> [B]."""
    return flat(values).square().mean(1).sqrt()


def per_example(values: Tensor, like: Tensor) -> Tensor:
    """[B] -> [B, 1, ..., 1], to broadcast against `like`. What has an entry for each value is left as it is."""
    if values.ndim == like.ndim:
        return values
    return values.reshape(-1, *[1] * (like.ndim - 1))


def per_channel(values: Sequence[float], like: Tensor) -> Tensor:
    """A value for each channel -> [C, 1, ..., 1], to broadcast against `like` [B, C, ...]."""
    return constant(values, like).reshape(-1, *[1] * (like.ndim - 2))


def flat(x: Tensor) -> Tensor:
    """[B, ...] -> [B, d], a batch of scalars included."""
    return x.reshape(x.shape[0], -1)  # `len` would fix an exported program's batch


def working_type(x: Tensor) -> torch.dtype:
    """x's type, or float32 if that is wider. torch 2.6 cannot load a program that calls `promote_types`."""
    return x.dtype if x.dtype == torch.float64 or x.is_complex() else torch.float32


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, without waiting for a GPU."""
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=like.is_cuda)


def first_parameter(module: nn.Module) -> Tensor | None:
    """`next(module.parameters(), None)`, which takes as long as several of a small network's layers."""
    for parameter in module._parameters.values():
        if parameter is not None:
            return parameter
    for child in module._modules.values():
        found = None if child is None else first_parameter(child)
        if found is not None:
            return found
    return None


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, which takes as long as a small layer does even when it changes nothing."""
    return x if x.dtype == dtype else x.to(dtype)


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float32 else x.to(working_type(x))


def to_like(values: Tensor, like: Tensor) -> Tensor:
    """`values.to(like)`. A tensor must leave MPS before it can become float64."""
    if values.dtype == like.dtype and values.device == like.device:
        return values
    if values.is_mps:
        values = values.to(like.device)
    return values.to(like)


def batched_sigma(sigma: Tensor | float, x: Tensor) -> Tensor:
    """The noise level of each example of x [B], on its device, in float32 or better.

    If sigma has the axes of x and varies within an example, it is that of each value, shaped like x.
    """
    sigmas = torch.as_tensor(sigma, dtype=working_type(x))
    if sigmas.device != x.device:
        sigmas = sigmas.to(x.device, non_blocking=x.is_cuda)
    if sigmas.ndim == 1 and sigmas.shape[0] == x.shape[0]:
        return sigmas
    if sigmas.ndim <= 1 or all(length == 1 for length in sigmas.shape[1:]):
        return sigmas.reshape(-1).expand(x.shape[0])
    if sigmas.ndim != x.ndim or not broadcasts(sigmas.shape, x.shape):
        raise InputError(
            f"sigma has shape {list(sigmas.shape)}, and x has {list(x.shape)}. Give a noise level for each example, "
            "[B], or for each value, with the axes of x, any of which may have length 1."
        )
    return sigmas.expand_as(x)


def is_per_value(sigma: Tensor) -> bool:
    """Whether a `batched_sigma`, or a function of one, has an entry for each value."""
    return sigma.ndim > 1


def broadcasts(shape: Sequence[int], target: Sequence[int]) -> bool:
    """Whether a tensor of this shape can be expanded to the target."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def joined(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, but that a lone tensor is not copied, and need not have that axis."""
    if len(tensors) == 1:
        return tensors[0]
    return torch.cat(list(tensors), dim=dim)


def has_tangent(x: Tensor) -> bool:
    """Whether x is being differentiated in forward mode, as by `torch.func.jvp`, which some fused kernels lack."""
    return not torch.compiler.is_compiling() and forward_ad.unpack_dual(x).tangent is not None
