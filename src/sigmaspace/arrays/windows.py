"""Recognising examples that are overlapping windows of one or more series.

One window follows another if its first half, its head, lies within that one. Heads are matched by a rolling hash.
"""

from typing import NamedTuple

import numpy as np

from sigmaspace.data.windows import Windows

#: Shorter windows may agree by chance.
MIN_LENGTH = 8
#: A larger array would take too long to search.
MAX_VALUES = 2**27
#: Examples are windows if this share of a trial of them overlap a later one by half or more.
MIN_OVERLAPPING = 0.5
TRIAL_SIZE = 64
#: Windows are hashed about this many values at a time.
CHUNK_VALUES = 2**20


class Links(NamedTuple):
    """For each window, the next one's place among the sorted heads, and how much later that starts, or else 0."""

    places: np.ndarray
    offsets: np.ndarray


def find_windows(examples: np.ndarray) -> Windows | None:
    """Place examples [N, length] or [N, length, channels], in any order. The last two axes may be swapped."""
    may_be_series = examples.dtype.kind in "iuf" and examples.dtype != np.uint8  # 8-bit arrays are images
    if not may_be_series or examples.ndim not in (2, 3) or examples.size > MAX_VALUES:
        return None
    for time_axis in range(1, examples.ndim):
        windows = np.atleast_3d(np.moveaxis(examples, time_axis, 1))
        if windows.shape[1] < MIN_LENGTH:
            continue
        found = _along_time(windows)
        if found is not None:
            return found
    return None


def _along_time(windows: np.ndarray) -> Windows | None:
    count, length, _ = windows.shape
    half = length // 2
    chunk_size = max(CHUNK_VALUES // windows[0].size, 1)
    chunks = [windows[first : first + chunk_size] for first in range(0, count, chunk_size)]
    heads = np.concatenate([_rolling_hashes(chunk[:, :half], half)[:, 0] for chunk in chunks])
    order = heads.argsort(kind="stable")
    sorted_heads = heads[order]

    trial = _links(windows[:: max(count // TRIAL_SIZE, 1)], sorted_heads)
    if (trial.offsets > 0).mean() < MIN_OVERLAPPING:
        return None
    places, offsets = np.concatenate([_links(chunk, sorted_heads) for chunk in chunks], axis=1)
    following = np.where(offsets > 0, order[places], np.arange(count))
    return _placed(following, offsets, length)


def _links(windows: np.ndarray, sorted_heads: np.ndarray) -> Links:
    half = windows.shape[1] // 2
    runs = _rolling_hashes(windows, half)
    places = sorted_heads.searchsorted(runs).clip(max=len(sorted_heads) - 1)
    is_a_head = sorted_heads[places] == runs
    is_own_head = runs == runs[:, :1]
    offsets = (is_a_head & ~is_own_head & _varies(windows, half)).argmax(1)
    return Links(places[np.arange(len(windows)), offsets], offsets)


def _varies(windows: np.ndarray, length: int) -> np.ndarray:
    """Which runs of this length change at half of their steps: [N, runs]. A blank margin could lie anywhere."""
    is_change = (windows[:, 1:] != windows[:, :-1]).any(2)
    changes_so_far = np.pad(is_change.cumsum(1), ((0, 0), (1, 0)))
    run_count = windows.shape[1] - length + 1
    changes = changes_so_far[:, length - 1 :] - changes_so_far[:, :run_count]
    return 2 * changes >= length


def _rolling_hashes(series: np.ndarray, length: int) -> np.ndarray:
    """A polynomial hash, modulo 2^64, of each run of this length in series [N, steps, channels]: [N, runs]."""
    _, steps, channels = series.shape
    random = np.random.default_rng(0)
    channel_factors = random.integers(2**64, size=channels, dtype=np.uint64) | 1
    base = int(random.integers(2**63)) | 1
    powers = np.full(steps, base, np.uint64).cumprod()
    inverse_powers = np.full(steps, pow(base, -1, 2**64), np.uint64).cumprod()

    bits = np.ascontiguousarray(series, np.float64).view(np.uint64)
    step_hashes = ((bits ^ (bits >> 32)) * channel_factors).sum(2)
    sums = np.pad((step_hashes * powers).cumsum(1), ((0, 0), (1, 0)))
    return (sums[:, length:] - sums[:, :-length]) * inverse_powers[: steps - length + 1]


def _placed(following: np.ndarray, offsets: np.ndarray, length: int) -> Windows:
    """Follow each window's links to the last of its series, by pointer jumping, and lay the series end to end."""
    for _ in range(len(following).bit_length()):
        offsets = offsets + offsets[following]
        following = following[following]
    _, series = np.unique(following, return_inverse=True)
    spans = np.zeros(series.max() + 1, int)
    np.maximum.at(spans, series, offsets + length)
    series_ends = spans.cumsum()
    return Windows(series, series_ends[series] - length - offsets, length)
