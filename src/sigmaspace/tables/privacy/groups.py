"""Which rows are one person's, because they are equal or share a key. They count once, and are held out together."""

from collections.abc import Iterable, Sequence

import numpy as np

from sigmaspace.tables.privacy.keys import GAP, Key

#: Equal rows are different people if independent columns would give so many of them, or this share of their count.
MIN_EQUAL_BY_CHANCE, MIN_SHARE_BY_CHANCE = 5, 0.25
#: A key joins rows only if that leaves enough groups to hold out a tenth.
MIN_GROUPS = 10
#: A value of a key that fills more of a column than this is a placeholder, such as "unknown".
MAX_SHARE_OF_A_KEY = 0.3
MAX_WEIGHED_GROUPS, MAX_NEEDED = 5000, 0.95


def different_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each row of these columns, which its copies share.

    In a table of a few categories, most rows have equals by chance. Those are not copies.
    """
    count = len(columns[0])
    _, firsts, patterns, equals = np.unique(
        row_hashes(columns), return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero(equals > 1)
    if not len(repeated):
        return np.arange(count)
    expected, expected_from_others = np.full((2, len(repeated)), float(count))
    for column in columns:
        seen, counts = np.unique(column, return_counts=True)
        frequencies = counts[seen.searchsorted(column[firsts[repeated]])]
        expected *= frequencies / count
        expected_from_others *= (frequencies - equals[repeated]) / count
    are_many = expected.round(6) >= MIN_EQUAL_BY_CHANCE
    are_usual = expected_from_others >= MIN_SHARE_BY_CHANCE * equals[repeated]
    is_copy = np.isin(patterns, repeated[~are_many & ~are_usual])
    return _numbered(np.where(is_copy, firsts[patterns], np.arange(count)))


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
            least = np.full(numbers.max() + 1, labels.max())
            np.minimum.at(least, numbers, labels)
            labels = least[numbers]
        labels = least[labels]  # a label is a group of `first`, so this jumps along a chain
        if np.bincount(labels).max() > len(labels) / 2 or (labels == before).all():
            return _numbered(labels)


def _numbered(labels: np.ndarray) -> np.ndarray:
    """The same classes, numbered from zero with none skipped."""
    return (np.bincount(labels) > 0).cumsum()[labels] - 1


def indispensable(groups: np.ndarray, categories: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of groups that training needs, so that it keeps at least half of every category.

    A country with one customer would otherwise be held out with them, and never be sampled. There are none among very
    many groups, of which few are held out, or if they would leave too little to hold out.
    """
    is_needed = np.zeros(len(groups), bool)
    if groups.max() >= MAX_WEIGHED_GROUPS or not categories:
        return is_needed
    offsets = np.cumsum([0, *(codes.max() + 1 - GAP for codes in categories)])
    levels = np.stack(categories, 1) - GAP + offsets[:-1]
    spare = np.bincount(levels.ravel()) // 2
    members = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])
    for group in np.random.default_rng(0).permutation(len(members)):
        held, counts = np.unique(levels[members[group]], return_counts=True)
        if (counts <= spare[held]).all():
            spare[held] -= counts
        else:
            is_needed[members[group]] = True
    return is_needed if is_needed.mean() <= MAX_NEEDED else np.zeros_like(is_needed)
