"""What the defaults need to know about the data."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError

CHUNK_ELEMENTS = 2**22


class Summary(NamedTuple):
    """`mean` and `variance` are for each channel. `divisor` is the greatest that divides all of integer data."""

    mean: np.ndarray
    variance: np.ndarray
    low: float
    high: float
    divisor: int


def chunks(examples: np.ndarray, most: int = CHUNK_ELEMENTS) -> Iterator[tuple[int, np.ndarray]]:
    """Pieces small enough to copy, with where each starts, so that a mapped file is never held whole."""
    size = max(min(CHUNK_ELEMENTS // examples[0].size, most), 1)
    return ((start, examples[start : start + size]) for start in range(0, len(examples), size))


def require_finite_numbers(examples: np.ndarray) -> None:
    if examples.dtype.kind not in "buif" or examples.itemsize > 8:
        raise InputError(f"The data holds values of type {examples.dtype}. It must hold real numbers or integers.")
    for start, chunk in chunks(examples) if examples.dtype.kind == "f" else ():
        if not (finite := np.isfinite(chunk)).all():
            where = np.argwhere(~finite)[0].tolist()
            raise InputError(
                f"The data holds {chunk[tuple(where)]} at index {[start + where[0], *where[1:]]}. "
                "Remove or fill in every value that is not finite."
            )


def summarise(examples: np.ndarray, channel_axis: str) -> Summary:
    require_finite_numbers(examples)

    def by_channel(chunk: np.ndarray) -> np.ndarray:
        chunk = chunk[None] if channel_axis == "none" else np.moveaxis(chunk, 1 if channel_axis == "first" else -1, 0)
        return chunk.astype(np.float64, order="C").reshape(len(chunk), -1)

    # Measuring from a value in the data keeps a large offset from cancelling the variance.
    origin = by_channel(examples[:1])[:, :1]
    moments, count, divisor = np.zeros((2, len(origin))), 0, 0
    for _, chunk in chunks(examples):
        offsets = by_channel(chunk) - origin
        moments += offsets.sum(1), np.square(offsets).sum(1)
        count += offsets.shape[1]
        if examples.dtype.kind in "iu" and divisor != 1:
            divisor = int(np.gcd.reduce(chunk, axis=None, initial=divisor))
    mean, square = moments / count
    return Summary(
        origin[:, 0] + mean, (square - mean**2).clip(0), float(examples.min()), float(examples.max()), divisor
    )


def lattice(dtype: np.dtype, summary: Summary) -> tuple[tuple[float, float] | None, float]:
    """The bounds and the spacing of the values that the data can take; (None, 0) for real values.

    Integers span their type, unless they run exactly from the first to the last of 2^b evenly spaced
    levels, as 4-bit data does when it is stored as 0 to 15, or as multiples of 17.
    """
    if dtype.kind == "f":
        return None, 0.0
    if dtype.kind == "b":
        return (0, 1), 1
    if summary.low == 0 and summary.high > 0 and (int(summary.high) // summary.divisor + 1).bit_count() == 1:
        return (0, int(summary.high)), summary.divisor
    limits = np.iinfo(dtype)
    return (max(limits.min, -(2**53)), min(limits.max, 2**53)), 1


def spread_out(examples: np.ndarray, most: int) -> np.ndarray:
    """The rows of up to `most` examples, evenly spaced, and fewer if they are large."""
    count = min(len(examples), most, max(4 * CHUNK_ELEMENTS // examples[0].size, 16))
    return np.linspace(0, len(examples) - 1, count).astype(int)


def principal_std(y: Tensor) -> float:
    """The root mean square of standardised examples [N, ...] along the direction in which it is greatest."""
    rows = y.flatten(1)
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return float((torch.linalg.eigvalsh(gram.double())[-1] / len(rows)).clamp(min=0).sqrt())


def fingerprint(*arrays: np.ndarray) -> str:
    """A hash of the arrays' shapes, types and every value."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.shape} {array.dtype.name}".encode())
        for _, chunk in chunks(array):
            digest.update(chunk.tobytes())
    return digest.hexdigest()
