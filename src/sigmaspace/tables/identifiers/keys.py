"""Columns as codes, and which other columns a key determines."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

#: A gap in an array of codes, which number the distinct values of a column.
GAP = -1
#: One column determines another if this share of the rows that repeat a member agree with its first row.
MIN_AGREEMENT = 0.95
#: With fewer such rows, that may be chance.
MIN_REPEATS = 10

#: The codes of some columns, by name.
Codes = Mapping[str, np.ndarray]


def count_distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes[codes != GAP])))


class Key:
    """A column whose `codes` say which member, such as which customer, each row belongs to.

    Attributes:
        rows: the indices of the rows that are not gaps.
        members: how many different members there are.
        repeats: how many rows belong to the member of an earlier row.
    """

    def __init__(self, codes: np.ndarray) -> None:
        self.codes = codes
        self.rows = np.flatnonzero(codes != GAP)
        self.members = count_distinct(codes)
        self.repeats = len(self.rows) - self.members

    @cached_property
    def _first_rows(self) -> np.ndarray:
        """For each of `rows`, the first row of the same member."""
        firsts = np.full(self.codes.max() + 1, len(self.codes))
        np.minimum.at(firsts, self.codes[self.rows], self.rows)
        return firsts[self.codes[self.rows]]

    def determines(self, column: np.ndarray) -> bool:
        """Whether each member's rows share their value of a column, or their gap."""
        if self.repeats < MIN_REPEATS:
            return False
        column = np.nan_to_num(column, nan=np.inf)
        disagreeing = (column[self.rows] != column[self._first_rows]).sum()
        return bool(disagreeing <= (1 - MIN_AGREEMENT) * self.repeats)

    def owners(self) -> np.ndarray:
        """A number for each row, which a member's rows share. A row with a gap has a number of its own."""
        return np.where(self.codes != GAP, self.codes, self.codes.max() + 1 + np.arange(len(self.codes)))
