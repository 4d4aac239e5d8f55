"""Holding out examples that are overlapping windows, so that none is validated on while its neighbour is trained on."""

from typing import NamedTuple

import numpy as np

#: From this many series up, whole series are held out.
MANY_SERIES = 50


class Windows(NamedTuple):
    """Where each example lies.

    Attributes:
        series: [N], the series that each belongs to.
        starts: [N], where each starts if all the series are laid end to end.
        length: the length of every window.
    """

    series: np.ndarray
    starts: np.ndarray
    length: int

    def split(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to train on, and `count` rows to hold out. Any other row that overlaps those is dropped.

        Nothing is held out if training would lose half of its rows to the overlap.
        """
        held_out = np.sort(self._by_priority(rows)[len(rows) - count :])
        training = rows[~self._overlaps(rows, held_out)]
        if 2 * len(training) <= len(rows) - count:
            return rows, rows[:0]
        return training, held_out

    def _by_priority(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with those to hold out at the end: the latest of each series, which are most like the future."""
        ordered = rows[self.starts[rows].argsort(kind="stable")]
        _, firsts, series, sizes = np.unique(
            self.series[ordered], return_index=True, return_inverse=True, return_counts=True
        )
        if len(sizes) < MANY_SERIES:
            priority = (np.arange(len(rows)) - firsts[series]) / sizes[series]
        else:
            priority = np.random.default_rng(0).random(len(sizes))[series]
        return ordered[priority.argsort(kind="stable")]

    def _overlaps(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Which of the rows overlap any of the others."""
        other_starts = np.sort(self.starts[others])
        ended_before = other_starts.searchsorted(self.starts[rows] - self.length, side="right")
        started_before_end = other_starts.searchsorted(self.starts[rows] + self.length)
        return ended_before != started_before_end
