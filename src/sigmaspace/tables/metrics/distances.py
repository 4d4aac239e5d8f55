"""How far the distribution of each column, and of each pair of columns, lies from the real one.

Tables are value matrices [N, C], whose rows are in random order. NaN is a gap.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from sigmaspace.tables.metrics.chance import counts_z, share_z

MAX_BINS, MAX_LEVELS, MAX_PAIRED_ROWS = 10, 16, 20_000
THRESHOLDS = 20


class Difference(NamedTuple):
    """The event whose frequency differs most surely between two columns, out of so many `tests`."""

    relation: Literal["is", "is at most"]
    value: float
    ours: float
    real: float
    z: float
    tests: int


def _histograms(ours: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values of two columns in rising order, with a gap last, and how often each column has them."""
    values, codes = np.unique(np.concatenate([ours, real]), return_inverse=True)
    first, second = (np.bincount(part, minlength=len(values)) for part in np.split(codes, [len(ours)]))
    return values, first, second


def column_distance(ours: np.ndarray, real: np.ndarray, ordered: bool) -> float:
    """The Kolmogorov-Smirnov distance of ordered values, or else the total variation distance, from 0 to 1.

        KS = max |F(v) - G(v)|,    TV = sum |p(v) - q(v)| / 2

    A gap is a value of its own, above all the others.
    """
    _, first, second = _histograms(ours, real)
    errors = first / len(ours) - second / len(real)
    return float(np.abs(errors.cumsum()).max() if ordered else np.abs(errors).sum() / 2)


def clearest_difference(ours: np.ndarray, real: np.ndarray, ordered: bool) -> Difference:
    """Test the share of each common value, and the share below each of some quantiles.

    Unlike a distance, this sees that a rare class has become half as common again.
    """
    values, first, second = _histograms(ours, real)
    both = first + second
    common = np.argsort(-both, kind="stable")[: 4 * THRESHOLDS]
    common = np.union1d(common[both[common] > 1], [len(values) - 1])  # the last may be the gap
    shares = np.r_[0.001, 0.01, np.arange(1, THRESHOLDS) / THRESHOLDS, 0.99, 0.999] if ordered else np.zeros(0)
    cuts = np.unique(np.searchsorted(both.cumsum(), shares * both.sum()))
    a, b = (np.r_[counts[common], counts.cumsum()[cuts]] for counts in (first, second))
    z = np.abs(share_z(a, len(ours), b, len(real)))
    best = int(np.lexsort([a + b, -z.round(6)])[0])  # of an event and its opposite, the rarer
    value, shown = values[np.r_[common, cuts][best]], (a[best] / len(ours), b[best] / len(real))
    return Difference("is" if best < len(common) else "is at most", float(value), *shown, float(z[best]), len(z))


def level_codes(column: np.ndarray, real: np.ndarray, most: int) -> np.ndarray:
    """0 for a gap, 2 and up for the `most` commonest values of `real`, and 1 for any other."""
    levels, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    kept = np.sort(levels[np.argsort(-counts, kind="stable")[:most]])
    return np.where(np.isin(column, kept), 2 + np.searchsorted(kept, column), ~np.isnan(column))


def bin_codes(column: np.ndarray, real: np.ndarray, bins: int) -> np.ndarray:
    """0 for a gap, and otherwise a bin between quantiles of `real`. A common value has a bin to itself."""
    values, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    share = counts.sum() / bins
    cuts = np.unique(np.searchsorted(counts.cumsum(), share * np.arange(1, bins))) if len(values) else counts
    edges = np.union1d(values[cuts], np.nextafter(values[(counts > share) & (values > values[:1])], -np.inf))
    return np.where(np.isnan(column), 0, 1 + np.searchsorted(edges, column))


def pair_distances(ours: np.ndarray, real: np.ndarray, ordered: Sequence[bool], bins: int) -> np.ndarray:
    """The total variation distance between the contingency tables of each pair of columns, and its z-score.

        TV = sum |p(a, b) - q(a, b)| / 2

    Ordered columns are cut at their quantiles, so that any shape of dependence shows, and no tail weighs more than
    its rows. The result is [2, C (C - 1) / 2], in the order of `itertools.combinations`.
    """
    ours, real = ours[:MAX_PAIRED_ROWS], real[:MAX_PAIRED_ROWS]
    coded = [
        bin_codes(column, known, bins) if is_ordered else level_codes(column, known, MAX_LEVELS)
        for column, known, is_ordered in zip(np.concatenate([ours, real]).T, real.T, ordered, strict=True)
    ]
    codes, found = np.array(coded, np.int32), [np.zeros((2, 0))]
    side = int(codes.max()) + 1
    for index, column in enumerate(codes[:-1]):
        cells = codes[index + 1 :] + side * column
        first, second = (
            np.array([np.bincount(pair, minlength=side**2) for pair in part])
            for part in np.split(cells, [len(ours)], axis=1)
        )
        found.append(np.array([np.abs(first / len(ours) - second / len(real)).sum(1) / 2, counts_z(first, second)]))
    return np.concatenate(found, axis=1)


def bins_for(rows: int) -> int:
    """So many that a pair's cells stay filled: 2 for 16 rows, and 10 from 10,000."""
    return int(np.clip(round(rows**0.25), 2, MAX_BINS))
