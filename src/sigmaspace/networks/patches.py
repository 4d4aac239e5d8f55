"""Patchifying data with any number of spatial axes (space-to-depth), and the inverse."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def padded(size: Sequence[int], multiple: int) -> list[int]:
    """Round each length up to a multiple."""
    return [math.ceil(length / multiple) * multiple for length in size]


def count_patches(size: Sequence[int], patch: int) -> int:
    """Return how many patches of this side cover a grid."""
    return math.prod(math.ceil(length / patch) for length in size)


def to_patches(x: Tensor, patch: int, multiple: int) -> Tensor:
    """Patchify [B, C, *size] into [B, *grid, C patch^rank], after zero-padding each length to `multiple`."""
    x = _pad_to(x, multiple)
    batch, channels, *size = x.shape
    grid = [length // patch for length in size]
    split_axes = [length for count in grid for length in (count, patch)]
    x = x.reshape(batch, channels, *split_axes)  # [B, C, n1, patch, n2, patch, ...]
    x = x.permute(0, *range(2, x.ndim, 2), *range(1, x.ndim, 2))  # [B, n1, n2, ..., C, patch, patch, ...]
    return x.reshape(batch, *grid, channels * patch ** len(size))


def from_patches(patches: Tensor, patch: int, shape: Sequence[int]) -> Tensor:
    """Unpatchify [B, *grid, C patch^rank] into [B, *shape], where shape is (C, *size), and drop the padding."""
    batch, *grid, _ = patches.shape
    rank = len(grid)
    channels = shape[0]
    x = patches.reshape(batch, *grid, channels, *[patch] * rank)  # [B, n1, n2, ..., C, patch, patch, ...]
    interleaved = [axis for index in range(1, rank + 1) for axis in (index, index + rank + 1)]
    x = x.permute(0, rank + 1, *interleaved)  # [B, C, n1, patch, n2, patch, ...]
    x = x.reshape(batch, channels, *(count * patch for count in grid))
    return x[tuple(slice(length) for length in (batch, *shape))]


def _pad_to(x: Tensor, multiple: int) -> Tensor:
    size = list(x.shape[2:])
    full = padded(size, multiple)
    if full == size:
        return x
    margins: list[int] = []
    for length, full_length in zip(reversed(size), reversed(full), strict=True):  # `pad` starts from the last axis
        margins += [0, full_length - length]
    return functional.pad(x, margins)
