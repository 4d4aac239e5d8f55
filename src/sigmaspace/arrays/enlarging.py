"""Enlarging an array of paired signals, images or volumes to the size of their examples."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.arrays.resizing import cast
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.interpolation import interpolated
from sigmaspace.data.layout import model_shape, with_channel_axis
from sigmaspace.data.mapped import empty
from sigmaspace.data.statistics import chunks


def enlarged(conditions: np.ndarray, channel_axis: str, size: Sequence[int]) -> np.ndarray:
    """The conditions [N, ...] at another spatial size, in their own type and layout."""
    channels, *own_size = model_shape(conditions.shape[1:], channel_axis)
    if own_size == list(size):
        return conditions
    result = empty((len(conditions), channels, *size), conditions.dtype.newbyteorder("="))
    for first, chunk in chunks(conditions):
        values = as_tensor(with_channel_axis(chunk, channel_axis, "first")).double()
        result[first : first + len(chunk)] = cast(interpolated(values, size).numpy(), result.dtype)
    return with_channel_axis(result, "first", channel_axis)
