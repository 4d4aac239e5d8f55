"""Enlarging paired signals, images and volumes that are arrays, to the size of their examples."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from sigmaspace.arrays.resizing import cast
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.layout import model_shape, with_channel_axis
from sigmaspace.data.mapped import empty
from sigmaspace.data.statistics import chunks


def interpolated(values: Tensor, size: Sequence[int]) -> Tensor:
    """[B, C, ...] at another spatial size."""
    if values.shape[2:] == tuple(size):
        return values
    return functional.interpolate(values, tuple(size), mode=("linear", "bicubic", "trilinear")[len(size) - 1])


def enlarged(conditions: np.ndarray, channel_axis: str, size: Sequence[int]) -> np.ndarray:
    """The same for an array, which keeps its type and layout."""
    channels, *own = model_shape(conditions.shape[1:], channel_axis)
    if own == list(size):
        return conditions
    result = empty((len(conditions), channels, *size), conditions.dtype.newbyteorder("="))
    for first, chunk in chunks(conditions):
        values = as_tensor(with_channel_axis(chunk, channel_axis, "first")).double()
        result[first : first + len(chunk)] = cast(interpolated(values, size).numpy(), result.dtype)
    return with_channel_axis(result, "first", channel_axis)
