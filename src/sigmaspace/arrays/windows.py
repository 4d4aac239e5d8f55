"""Finding the examples that are overlapping windows of one series, so that none is held out beside its neighbour."""

from typing import NamedTuple

import numpy as np

#: Shorter windows may agree by chance, and a larger array would take too long to search.
MIN_LENGTH, MAX_VALUES = 8, 2**27
#: Examples are windows if this share of so many of them overlap a later one by half or more.
MIN_OVERLAPPING, TRIED_FIRST = 0.5, 64
#: From so many series up, whole ones are held out.
MANY_SERIES = 50
#: Windows are hashed about this many values at a time.
CHUNK_VALUES = 2**20


class Windows(NamedTuple):
    """Each example's `series`, where it `starts` if all the series lie end to end, and the `length` of all."""

    series: np.ndarray
    starts: np.ndarray
    length: int

    def split(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows to train on, and `count` to hold out. Any other row that overlaps one of those is dropped.

        The latest of each series are held out, since what comes after the data is most like them. Nothing is, if
        training would lose half of its rows to the overlap.
        """
        ordered = rows[self.starts[rows].argsort(kind="stable")]
        _, firsts, series, sizes = np.unique(
            self.series[ordered], return_index=True, return_inverse=True, return_counts=True
        )
        if len(sizes) < MANY_SERIES:
            priority = (np.arange(len(rows)) - firsts[series]) / sizes[series]
        else:
            priority = np.random.default_rng(0).random(len(sizes))[series]
        held = np.sort(ordered[priority.argsort(kind="stable")[len(rows) - count :]])
        starts = np.sort(self.starts[held])
        before = starts.searchsorted(self.starts[rows] - self.length, side="right")
        kept = rows[before == starts.searchsorted(self.starts[rows] + self.length)]
        return (kept, held) if 2 * len(kept) > len(rows) - count else (rows, rows[:0])


def find_windows(examples: np.ndarray) -> Windows | None:
    """For examples [N, length] or [N, length, channels], whose last two axes may be swapped, in any order."""
    may_be_series = examples.dtype.kind in "iuf" and examples.dtype != np.uint8  # which are pictures
    if not may_be_series or examples.ndim not in (2, 3) or examples.size > MAX_VALUES:
        return None
    for axis in range(1, examples.ndim):
        windows = np.atleast_3d(np.moveaxis(examples, axis, 1))
        if windows.shape[1] >= MIN_LENGTH and (found := _along_time(windows)):
            return found
    return None


def _along_time(windows: np.ndarray) -> Windows | None:
    """One window follows another if its first half, its head, lies within that one."""
    count, length, _ = windows.shape
    size = max(CHUNK_VALUES // windows[0].size, 1)
    chunks = [windows[first : first + size] for first in range(0, count, size)]
    heads = np.concatenate([_hashes(chunk[:, : length // 2], length // 2)[:, 0] for chunk in chunks])
    order = heads.argsort(kind="stable")
    heads = heads[order]
    _, some_offsets = _links(windows[:: max(count // TRIED_FIRST, 1)], heads)
    if (some_offsets > 0).mean() < MIN_OVERLAPPING:
        return None
    places, offsets = np.concatenate([_links(chunk, heads) for chunk in chunks], axis=1)
    return _placed(np.where(offsets > 0, order[places], np.arange(count)), offsets, length)


def _links(windows: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """For each window, the next one's place among the sorted `heads`, and how much later it starts, or else 0."""
    half = windows.shape[1] // 2
    runs = _hashes(windows, half)
    places = heads.searchsorted(runs).clip(max=len(heads) - 1)
    # A run that is mostly one value, such as a blank margin, says nothing about where it is.
    changes = np.pad((windows[:, 1:] != windows[:, :-1]).any(2).cumsum(1), ((0, 0), (1, 0)))
    varies = 2 * (changes[:, half - 1 :] - changes[:, : runs.shape[1]]) >= half
    offsets = ((heads[places] == runs) & varies & (runs != runs[:, :1])).argmax(1)
    return np.stack([places[np.arange(len(windows)), offsets], offsets])


def _hashes(series: np.ndarray, length: int) -> np.ndarray:
    """A polynomial hash of each run of this `length`, modulo 2^64: [N, runs]."""
    random = np.random.default_rng(0)
    bits = np.ascontiguousarray(series, np.float64).view(np.uint64)
    steps = ((bits ^ (bits >> 32)) * (random.integers(2**64, size=series.shape[2], dtype=np.uint64) | 1)).sum(2)
    base = int(random.integers(2**63)) | 1
    powers, inverses = (np.full(series.shape[1], one, np.uint64).cumprod() for one in (base, pow(base, -1, 2**64)))
    sums = np.pad((steps * powers).cumsum(1), ((0, 0), (1, 0)))
    return (sums[:, length:] - sums[:, :-length]) * inverses[: series.shape[1] - length + 1]


def _placed(following: np.ndarray, offsets: np.ndarray, length: int) -> Windows:
    """Each window follows its links to the last of its series, by pointer jumping. The series then go end to end."""
    for _ in range(len(following).bit_length()):
        following, offsets = following[following], offsets + offsets[following]
    _, series = np.unique(following, return_inverse=True)
    spans = np.zeros(series.max() + 1, int)
    np.maximum.at(spans, series, offsets + length)
    return Windows(series, spans.cumsum()[series] - length - offsets, length)
