"""The quantisation levels of integer data, and exact arithmetic for integers beyond float64's 53 bits."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.statistics import chunks

#: float64 holds every integer up to this one.
EXACT = 2**53
#: Larger integers are computed in two halves of 32 bits.
HALF = 2**32


def lattice(examples: np.ndarray, low: int, high: int) -> tuple[tuple[float, float] | None, float]:
    """Return the bounds and spacing of the quantisation levels of data from `low` to `high`; (None, 0) for floats.

    Integers cover the range of their dtype, unless they run exactly from the first to the last of 2^b evenly spaced
    levels, as 4-bit data does when it is stored as 0 to 15, or as multiples of 17.
    """
    if examples.dtype.kind == "f":
        return None, 0.0
    if examples.dtype.kind == "b":
        return (0, 1), 1
    if low == 0 < high <= EXACT:
        step = _common_divisor(examples)
        levels = high // step + 1
        if levels.bit_count() == 1:
            return (0, high), step
    limits = np.iinfo(examples.dtype)
    if is_large(low, high):
        return (limits.min, limits.max), 1
    return (max(limits.min, -EXACT), min(limits.max, EXACT)), 1


def is_large(low: int, high: int) -> bool:
    """Return whether float64 may be inexact, allowing a margin for samples beyond the data's range."""
    return max(-low, high) > EXACT // 64


def _common_divisor(examples: np.ndarray) -> int:
    divisor = 0
    for _, chunk in chunks(examples):
        divisor = int(np.gcd.reduce(chunk, axis=None, initial=divisor))
        if divisor == 1:
            break
    return divisor


def minus(values: Tensor, origin: Sequence[int]) -> Tensor:
    """Subtract each channel's origin from integers [B, C, ...], in float64. 32-bit halves prevent overflow."""
    if values.dtype == torch.uint64:
        bits = values.view(torch.int64)
        upper = (bits >> 32) % HALF
    else:
        bits = values.long()
        upper = bits >> 32
    upper_origin, lower_origin = _halves(origin, values)
    return (upper - upper_origin).double() * HALF + (bits % HALF - lower_origin).double()


def plus(offsets: Tensor, origin: Sequence[int], dtype: torch.dtype, labels: Mapping[int, Sequence[float]]) -> Tensor:
    """Invert `minus` for integer offsets, clamping to a 64-bit dtype. A channel's `labels` are restored exactly."""
    offsets = offsets.clamp(-(2.0**65), 2.0**65)
    upper_origin, lower_origin = _halves(origin, offsets)
    lower = (offsets % HALF).long() + lower_origin
    upper = (offsets / HALF).floor().long() + upper_origin + lower // HALF
    least = 0 if dtype == torch.uint64 else -HALF // 2
    most = least + HALF - 1
    lower = (lower % HALF).masked_fill(upper < least, 0).masked_fill(upper > most, HALF - 1)
    values = (upper.clamp(least, most) << 32 | lower).view(dtype)
    for channel, seen in labels.items():
        for label in seen:
            is_label = offsets.numpy()[:, channel] == float(label)
            values.numpy()[:, channel][is_label] = origin[channel] + int(label)
    return values


def _halves(origin: Sequence[int], like: Tensor) -> Tensor:
    """The upper and the lower halves of each channel's origin, shaped to broadcast against `like`."""
    return torch.tensor([divmod(value, HALF) for value in origin]).T.reshape(2, -1, *[1] * (like.ndim - 2))
