"""Pictures at coarser scales. Scale k keeps the lowest 1 / 2^k of the cosines along each axis."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sigmaspace.maths.bands import dct_matrix


def size_at(size: Sequence[int], scale: int) -> tuple[int, ...]:
    return tuple(math.ceil(length / 2**scale) for length in size)


def shrinkage_at(size: Sequence[int], scale: int) -> float:
    """How many times shorter a side is at this scale. A picture's values keep their size if they are divided by it."""
    return math.sqrt(math.prod(size) / math.prod(size_at(size, scale)))


@functools.lru_cache(maxsize=32)
def lowpass_matrix(length: int, coarse_length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[coarse_length, length], whose rows are orthonormal, so that white noise stays white and keeps its variance."""
    with torch.inference_mode(False):
        coarse, fine = (dct_matrix(count, torch.float64, torch.device("cpu")) for count in (coarse_length, length))
        return (coarse.T @ fine[:coarse_length]).to(dtype).to(device)


def lowpassed(x: Tensor, scale: int) -> Tensor:
    """Pictures [..., H, W] at a scale, by an orthonormal map."""
    if not scale:
        return x
    rows, columns = _matrices(x.shape[-2:], scale, x)
    return rows @ x @ columns.T


def upsampled(x: Tensor, scale: int, size: Sequence[int]) -> Tensor:
    """The transpose of `lowpassed`, which takes pictures at a scale back to their own `size`."""
    if not scale:
        return x
    rows, columns = _matrices(size, scale, x)
    return rows.T @ x @ columns


def _matrices(size: Sequence[int], scale: int, like: Tensor) -> list[Tensor]:
    lengths = zip(size, size_at(size, scale), strict=True)
    return [lowpass_matrix(length, coarse, like.dtype, like.device) for length, coarse in lengths]
