"""Which rows are one person's, because they are equal or share a key. They count once, and are held out together."""

from collections.abc import Iterable, Sequence

import numpy as np

from sigmaspace.tables.identifiers.keys import GAP, Key

#: Equal rows are different people if independent columns would give so many of them.
MIN_EQUAL_BY_CHANCE = 5
#: They are too if the other rows alone would give this share of their count.
MIN_SHARE_BY_CHANCE = 0.25
#: A key joins rows only if that leaves enough groups to hold out a tenth.
MIN_GROUPS = 10
#: A value of a key that fills more of a column than this is a placeholder, such as "unknown".
MAX_SHARE_OF_A_KEY = 0.3
#: Among so many groups, few are held out, and none is indispensable.
MAX_WEIGHED_GROUPS = 5000
#: If more of the rows than this were indispensable, too little could be held out.
MAX_INDISPENSABLE_SHARE = 0.95


def different_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each row of these columns, which its copies share.

    In a table of a few categories, most rows have equals by chance. Those are not copies.
    """
    count = len(columns[0])
    _, first_rows, patterns, occurrences = np.unique(
        row_hashes(columns), return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero(occurrences > 1)
    if not len(repeated):
        return np.arange(count)
    by_chance = _repeat_by_chance(columns, first_rows[repeated], occurrences[repeated])
    is_copy = np.isin(patterns, repeated[~by_chance])
    return _numbered(np.where(is_copy, first_rows[patterns], np.arange(count)))


def _repeat_by_chance(columns: Sequence[np.ndarray], rows: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
    """Whether each of these rows would occur about so often if the columns were independent."""
    count = len(columns[0])
    expected = np.full(len(rows), float(count))
    expected_from_others = expected.copy()
    for column in columns:
        values, counts = np.unique(column, return_counts=True)
        frequencies = counts[values.searchsorted(column[rows])]
        expected *= frequencies / count
        expected_from_others *= (frequencies - occurrences) / count
    return (expected.round(6) >= MIN_EQUAL_BY_CHANCE) | (expected_from_others >= MIN_SHARE_BY_CHANCE * occurrences)


def row_hashes(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """64 bits for each row, mixed as in SplitMix64. Every gap is alike, and so are both zeros."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes += np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
        hashes ^= hashes >> np.uint64(31)
    return hashes


def joined_by_keys(groups: np.ndarray, keys: Iterable[Key]) -> np.ndarray:
    """Larger groups, in which the rows of each key stay together. A key that would join nearly all is passed over."""
    for key in sorted(keys, key=lambda key: -key.members):
        owners = key.owners()
        is_placeholder = np.bincount(owners)[owners] > MAX_SHARE_OF_A_KEY * len(owners)
        joined = _components(groups, Key(np.where(is_placeholder, GAP, owners)).owners())
        sizes = np.bincount(joined)
        if len(sizes) >= MIN_GROUPS and sizes.max() <= len(owners) / 2:
            groups = joined
    return groups


def _components(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected components of rows that share a number in either array. It stops once one has most rows."""
    labels = first
    while True:
        before = labels
        for numbers in (second, first):
            lowest = np.full(numbers.max() + 1, labels.max())
            np.minimum.at(lowest, numbers, labels)
            labels = lowest[numbers]
        labels = lowest[labels]  # a label is a group of `first`, so this jumps along a chain
        if np.bincount(labels).max() > len(labels) / 2 or (labels == before).all():
            return _numbered(labels)


def _numbered(labels: np.ndarray) -> np.ndarray:
    """The same classes, numbered from zero with none skipped."""
    return (np.bincount(labels) > 0).cumsum()[labels] - 1


def indispensable(groups: np.ndarray, categories: Sequence[np.ndarray]) -> np.ndarray:
    """Which rows are in groups that training needs, so that it keeps at least half of every category.

    A country with one customer would otherwise be held out with them, and never be sampled.
    """
    is_needed = np.zeros(len(groups), bool)
    if groups.max() >= MAX_WEIGHED_GROUPS or not categories:
        return is_needed
    # Each level of each column, and its gap, gets a number of its own.
    offsets = np.cumsum([0, *(codes.max() + 1 - GAP for codes in categories)])
    levels = np.stack(categories, 1) - GAP + offsets[:-1]
    spare = np.bincount(levels.ravel()) // 2
    rows_by_group = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])
    for group in np.random.default_rng(0).permutation(len(rows_by_group)):
        held, counts = np.unique(levels[rows_by_group[group]], return_counts=True)
        if (counts <= spare[held]).all():
            spare[held] -= counts
        else:
            is_needed[rows_by_group[group]] = True
    if is_needed.mean() > MAX_INDISPENSABLE_SHARE:
        return np.zeros_like(is_needed)
    return is_needed
