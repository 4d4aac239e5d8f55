"""Measuring and hashing examples a piece at a time, so that they need not fit in memory."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError

CHUNK_ELEMENTS = 2**22


class Moments(NamedTuple):
    """Figures for each channel, [C], and how many values each rests on."""

    mean: np.ndarray
    std: np.ndarray
    low: np.ndarray
    high: np.ndarray
    count: int  # type: ignore[assignment]


def chunks(examples: np.ndarray, most: int = CHUNK_ELEMENTS) -> Iterator[tuple[int, np.ndarray]]:
    """Pieces small enough to copy, with where each starts, so that a mapped file is never held whole."""
    example_size = max(examples[:1].size, 1)
    size = max(min(CHUNK_ELEMENTS // example_size, most), 1)
    return ((start, examples[start : start + size]) for start in range(0, len(examples), size))


def require_finite_numbers(examples: np.ndarray) -> None:
    if examples.dtype.kind not in "buif" or examples.itemsize > 8:
        raise InputError(f"The data holds values of type {examples.dtype}. It must hold real numbers or integers.")
    if examples.dtype.kind != "f":
        return
    for start, chunk in chunks(examples):
        is_finite = np.isfinite(chunk)
        if not is_finite.all():
            where = np.argwhere(~is_finite)[0].tolist()
            raise InputError(
                f"The data holds {chunk[tuple(where)]} at index {[start + where[0], *where[1:]]}. "
                "Remove or impute every value that is not finite."
            )


def moments(pieces: Iterable[np.ndarray]) -> Moments:
    """The moments of all the values in some float64 pieces [C, n].

    Values are measured from the least, in units of their range, so that no offset cancels and no square overflows.
    """
    lows, highs, offsets, stds, counts = np.array([_figures_of(piece) for piece in pieces]).swapaxes(0, 1)
    low = lows.min(0)
    high = highs.max(0)
    unit = _range(low, high)
    shares = counts / counts.sum(0)
    means = (lows - low + offsets) / unit
    mean = (shares * means).sum(0)
    variance = (shares * ((stds / unit) ** 2 + (means - mean) ** 2)).sum(0)
    return Moments(low + unit * mean, unit * np.sqrt(variance), low, high, int(counts[:, 0].sum()))


def _figures_of(piece: np.ndarray) -> np.ndarray:
    """[5, C]: the least and greatest value, the mean's offset from the least, the standard deviation and the count."""
    low = piece.min(1)
    high = piece.max(1)
    unit = _range(low, high)
    scaled = (piece - low[:, None]) / unit[:, None]
    return np.array([low, high, unit * scaled.mean(1), unit * scaled.std(1), np.full(len(low), piece.shape[1])])


def _range(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where(high > low, high - low, 1)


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
            digest.update(_as_bytes(chunk))
    return digest.hexdigest()


def _as_bytes(array: np.ndarray) -> bytes:
    """Objects are written as JSON, since an array of them holds only their addresses."""
    if array.dtype != object:
        return array.tobytes()
    try:
        return json.dumps(array, default=lambda value: value.tolist(), sort_keys=True).encode()
    except (AttributeError, TypeError) as error:
        raise InputError(f"A condition must be made of numbers, text, arrays, lists and dicts: {error}.") from error
