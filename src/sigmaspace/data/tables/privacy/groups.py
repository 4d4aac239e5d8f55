"""Which rows are one person's, because they are equal or share a key. They count once, and are held out together."""

from collections.abc import Iterable, Sequence

import numpy as np

from sigmaspace.data.tables.privacy.pools import GAP, count_of

#: Equal rows are different people if independent columns would give so many of them, or this share of their count.
MIN_EQUAL_BY_CHANCE, MIN_SHARE_BY_CHANCE = 5, 0.25
#: A key joins rows only if that leaves enough groups to hold out a tenth.
MIN_GROUPS = 10
#: A value of a key that fills more of a column than this is a placeholder, such as "unknown".
MAX_SHARE_OF_A_KEY = 0.3
MAX_WEIGHED_GROUPS, MAX_NEEDED = 5000, 0.95


def different_rows(values: np.ndarray) -> np.ndarray:
    """A number for each row of a matrix, which its copies share.

    In a table of a few categories, most rows have equals by chance. Those are not copies.
    """
    count = len(values)
    patterns = np.zeros(count, np.int64)
    frequencies = []
    for column in values.T:
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        patterns = _numbered(patterns * len(counts) + codes)
        frequencies.append(counts[codes].astype(np.int32))
        if patterns.max() + 1 == count:
            return np.arange(count)
    equals = np.bincount(patterns)[patterns]
    expected, expected_from_others = np.full((2, count), float(count))
    for frequency in frequencies:
        expected *= frequency / count
        expected_from_others *= (frequency - equals) / count
    by_chance = (expected.round(6) >= MIN_EQUAL_BY_CHANCE) | (expected_from_others >= MIN_SHARE_BY_CHANCE * equals)
    return _numbered(np.where(by_chance, count + np.arange(count), patterns))


def joined_by_keys(groups: np.ndarray, keys: Iterable[np.ndarray]) -> np.ndarray:
    """Larger groups, in which the rows of each key stay together. A key that would join nearly all is passed over."""
    for key in sorted(keys, key=count_of, reverse=True):
        sizes = np.bincount(key - GAP)[key - GAP]
        is_shared = (key != GAP) & (sizes <= MAX_SHARE_OF_A_KEY * len(key))
        joined = _components(groups, np.where(is_shared, key, key.max() + 1 + np.arange(len(key))))
        sizes = np.bincount(joined)
        if len(sizes) >= MIN_GROUPS and sizes.max() <= len(key) / 2:
            groups = joined
    return groups


def _components(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected components of rows that share a number in either array."""
    labels = first
    while True:
        before = labels
        for numbers in (second, first):
            least = np.full(numbers.max() + 1, labels.max())
            np.minimum.at(least, numbers, labels)
            labels = least[numbers]
        labels = least[labels]  # a label is a group of `first`, so this jumps along a chain
        if (labels == before).all():
            return _numbered(labels)


def _numbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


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
