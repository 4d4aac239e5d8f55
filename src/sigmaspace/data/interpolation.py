"""Resizing a batch along one to three spatial axes."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

MODES_BY_RANK = {1: "linear", 2: "bicubic", 3: "trilinear"}


def interpolated(values: Tensor, size: Sequence[int]) -> Tensor:
    """[B, C, ...] at another spatial size."""
    if values.shape[2:] == tuple(size):
        return values
    return functional.interpolate(values, tuple(size), mode=MODES_BY_RANK[len(size)])
