"""Patchifying data with any number of spatial axes (space-to-depth), and the inverse."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def padded(size: Sequence[int], multiple: int) -> list[int]:
    """Round each length up to a multiple."""
    return [math.ceil(length / multiple) * multiple for length in size]


def to_patches(x: Tensor, patch: int, multiple: int) -> Tensor:
    """Patchify [B, C, *size] into [B, *grid, C patch^rank], after zero-padding each length to `multiple`."""
    batch, channels, *size = x.shape
    full = padded(size, multiple)
    if full != size:
        x = functional.pad(
            x, [side for old, new in zip(size[::-1], full[::-1], strict=True) for side in (0, new - old)]
        )
    grid = [length // patch for length in full]
    x = x.reshape(batch, channels, *(part for cells in grid for part in (cells, patch)))
    x = x.permute(0, *range(2, x.ndim, 2), *range(1, x.ndim, 2))
    return x.reshape(batch, *grid, channels * patch ** len(size))


def from_patches(patches: Tensor, patch: int, shape: Sequence[int]) -> Tensor:
    """Unpatchify [B, *grid, C patch^rank] into [B, *shape], where shape is (C, *size), and drop the padding."""
    batch, *grid, _ = patches.shape
    rank = len(grid)
    x = patches.reshape(batch, *grid, shape[0], *[patch] * rank)
    x = x.permute(0, rank + 1, *(axis for index in range(1, rank + 1) for axis in (index, index + rank + 1)))
    x = x.reshape(batch, shape[0], *(cells * patch for cells in grid))
    return x[tuple(slice(length) for length in (batch, *shape))]
