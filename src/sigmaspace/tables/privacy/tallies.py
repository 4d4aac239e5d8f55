"""The values of one column that a model may know of, and how many rows hold each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: A column takes only a list of common values if the rare ones hold at most this share, its commonest value aside.
MAX_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Tally:
    """A column's distribution.

    Attributes:
        values: the distinct ones, in rising order.
        rows: how many rows count as each.
        holders: how many groups of rows hold each. One person's salary is held once, in however many rows.
        absorbed: how many more hold a value that was too rare to keep, and counts as this one.
        gaps: how many rows have no value.
        min_count: how many holders a value needs to be saved.
        may_be_listed: whether every one of the values may be saved.
    """

    values: np.ndarray
    rows: np.ndarray
    holders: np.ndarray
    absorbed: np.ndarray
    gaps: int
    min_count: int = 1
    may_be_listed: bool = True

    @classmethod
    def of(cls, cells: np.ndarray, groups: np.ndarray | None = None) -> Self:
        """NaN is a gap. Rows that share a number in `groups` are one holder, and otherwise each row is one."""
        present = ~np.isnan(cells)
        values, rows = np.unique(cells[present], return_counts=True)
        holders = rows.copy()
        if groups is not None and len(values):
            holders -= _repeats_within_groups(cells, groups, values)
        return cls(values, rows, holders, absorbed=np.zeros_like(holders), gaps=int((~present).sum()))

    def without_rare(self, min_count: int, max_listed: int) -> Self:
        """The tally of numbers whose range ends at the `min_count`-th most extreme on each side.

        If what is left is nearly a list of at most `max_listed` common values, the rare ones go too.
        """
        from_below = self.holders.cumsum()
        from_above = self.holders[::-1].cumsum()[::-1]
        is_inside = np.minimum(from_below, from_above) >= min(min_count, (self.holders.sum() + 1) // 2)
        inside = self._merged_into(is_inside)

        is_common = inside.holders >= min_count
        is_common[:1] = True  # each end has absorbed enough holders from beyond it
        is_common[-1:] = True
        beside_commonest = inside.holders.sum() - inside.holders.max(initial=0)
        few_are_rare = inside.holders[~is_common].sum() <= MAX_RARE_SHARE * beside_commonest
        is_list = is_common.sum() <= max_listed and few_are_rare
        kept = inside._merged_into(is_common) if is_list else inside
        return replace(kept, min_count=min_count, may_be_listed=is_list)

    def _merged_into(self, is_kept: np.ndarray) -> Self:
        """The rows of each value that is not kept count as the nearest one that is."""
        kept = self.values[is_kept]
        midpoints = kept[:-1] / 2 + kept[1:] / 2
        nearest = np.searchsorted(midpoints, self.values)
        nearest[is_kept] = np.arange(len(kept))  # neighbouring floats have no midpoint
        rows = np.bincount(nearest, self.rows).astype(np.int64)
        moved_holders = np.where(is_kept, 0, self.holders)
        absorbed = np.bincount(nearest, self.absorbed + moved_holders).astype(np.int64)
        return replace(self, values=kept, rows=rows, holders=self.holders[is_kept], absorbed=absorbed)


def _repeats_within_groups(cells: np.ndarray, groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of the distinct `values`, how many rows hold it after another row of their group does."""
    groups = groups - groups.min()
    may_repeat = ~np.isnan(cells) & (np.bincount(groups)[groups] > 1)
    pairs = np.sort(groups[may_repeat] * len(values) + values.searchsorted(cells[may_repeat]))
    repeated = pairs[1:][pairs[1:] == pairs[:-1]]
    return np.bincount(repeated % len(values), minlength=len(values))
