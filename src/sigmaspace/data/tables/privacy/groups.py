"""Which rows are one person's, because they are equal or share a key. They count once, and are held out together."""

from collections.abc import Iterable

import numpy as np

from sigmaspace.data.tables.privacy.pools import GAP, count_of

#: Equal rows are different people if independent columns would give so many of them, or this share of their count.
MIN_EQUAL_BY_CHANCE, MIN_SHARE_BY_CHANCE = 5, 0.25
#: A key joins rows only if that leaves enough groups to hold out a tenth.
MIN_GROUPS = 10
#: A value of a key that fills more of a column than this is a placeholder, such as "unknown".
MAX_SHARE_OF_A_KEY = 0.3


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


def indispensable(groups: np.ndarray, categories: Iterable[np.ndarray]) -> np.ndarray:
    """The rows whose group holds most of some category, which would never be sampled if that were held out.

    There are none if they would leave too little to hold out.
    """
    is_needed = np.zeros(groups.max() + 1, bool)
    for codes in categories:
        levels = codes - GAP
        pairs, sizes = np.unique(levels * len(is_needed) + groups, return_counts=True)
        level, group = np.divmod(pairs, len(is_needed))
        is_needed[group[sizes > np.bincount(levels)[level] / 2]] = True
    rows = is_needed[groups]
    return rows if rows.mean() <= 0.85 else np.zeros_like(rows)
