"""Columns as codes, and which other columns a key determines."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

#: In an array of codes, which number the distinct values of a column.
GAP = -1
#: One column determines another if this share of the rows that repeat a member agree with its first row.
AGREEMENT, MIN_REPEATS = 0.95, 10

Codes = Mapping[str, np.ndarray]


def count_of(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes[codes != GAP])))


class Key:
    """A column whose `codes` say which member, such as which customer, each row belongs to."""

    def __init__(self, codes: np.ndarray) -> None:
        self.codes = codes
        self.rows = np.flatnonzero(codes != GAP)
        self.members = count_of(codes)
        self.repeats = len(self.rows) - self.members

    @cached_property
    def _first_rows(self) -> np.ndarray:
        """For each of `rows`, its member's first."""
        firsts = np.full(self.codes.max() + 1, len(self.codes))
        np.minimum.at(firsts, self.codes[self.rows], self.rows)
        return firsts[self.codes[self.rows]]

    def determines(self, column: np.ndarray) -> bool:
        """Whether each member's rows share their value of a column, or their gap."""
        if self.repeats < MIN_REPEATS:
            return False
        column = np.nan_to_num(column, nan=np.inf)
        disagreeing = (column[self.rows] != column[self._first_rows]).sum()
        return bool(disagreeing <= (1 - AGREEMENT) * self.repeats)

    def owners(self) -> np.ndarray:
        """A number for each row, which a member's rows share. A row with a gap is its own."""
        return np.where(self.codes != GAP, self.codes, self.codes.max() + 1 + np.arange(len(self.codes)))
