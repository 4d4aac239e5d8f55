"""Conventions for shapes and precision that all of the mathematics shares."""

from collections.abc import Sequence

import torch
from torch import Tensor


def per_example(values: Tensor, like: Tensor) -> Tensor:
    """[B] -> [B, 1, ..., 1], to broadcast against `like`."""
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


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(working_type(x))


def to_like(values: Tensor, like: Tensor) -> Tensor:
    """`values.to(like)`. A tensor must leave MPS before it can become float64."""
    if values.is_mps:
        values = values.to(like.device)
    return values.to(like)


def batched_sigma(sigma: Tensor | float, x: Tensor) -> Tensor:
    """One noise level sigma per example of x, on its device, in float32 or better."""
    sigmas = torch.as_tensor(sigma, dtype=working_type(x))
    return sigmas.to(x.device, non_blocking=x.is_cuda).reshape(-1).expand(x.shape[0])


def joined(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, but that a lone tensor is not copied, and need not have that axis."""
    if len(tensors) == 1:
        return tensors[0]
    return torch.cat(list(tensors), dim=dim)
