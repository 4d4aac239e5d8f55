"""How far the distribution of each column, and of each pair of columns, lies from the real one.

Tables are value matrices [N, C], whose rows are in random order. NaN is a gap.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from sigmaspace.tables.metrics.chance import counts_z, share_z

MAX_BINS = 10
MAX_LEVELS = 16
MAX_PAIRED_ROWS = 20_000
#: The events that are tested in a column: its commonest values, and its values up to each of these quantiles.
MAX_COMMON_VALUES = 80
QUANTILES = np.r_[0.001, 0.01, np.arange(1, 20) / 20, 0.99, 0.999]


class Histograms(NamedTuple):
    """The distinct values of two columns in rising order, with a gap last, and how often each column has them."""

    values: np.ndarray
    sample_counts: np.ndarray
    real_counts: np.ndarray


class Difference(NamedTuple):
    """The event whose share differs most surely between two columns, out of so many `tests`."""

    relation: Literal["is", "is at most"]
    value: float
    sample_share: float
    real_share: float
    z: float
    tests: int


class PairDistances(NamedTuple):
    """A figure for each pair of columns, in the order of `itertools.combinations`: [C (C - 1) / 2] each."""

    distances: np.ndarray
    z: np.ndarray


def histograms(samples: np.ndarray, real: np.ndarray) -> Histograms:
    values, codes = np.unique(np.concatenate([samples, real]), return_inverse=True)
    sample_counts = np.bincount(codes[: len(samples)], minlength=len(values))
    real_counts = np.bincount(codes[len(samples) :], minlength=len(values))
    return Histograms(values, sample_counts, real_counts)


def without_gaps(column: np.ndarray) -> np.ndarray:
    return column[~np.isnan(column)]


def column_distance(samples: np.ndarray, real: np.ndarray, ordered: bool) -> float:
    """The Kolmogorov-Smirnov distance of ordered values, or else the total variation distance, from 0 to 1.

        KS = max |F(v) - G(v)|,    TV = sum |p(v) - q(v)| / 2

    A gap is a value of its own, above all the others.
    """
    _, sample_counts, real_counts = histograms(samples, real)
    errors = sample_counts / len(samples) - real_counts / len(real)
    if ordered:
        return float(np.abs(errors.cumsum()).max())
    return float(np.abs(errors).sum() / 2)


def clearest_difference(samples: np.ndarray, real: np.ndarray, ordered: bool) -> Difference:
    """Test the share of each common value, and the share below each of some quantiles.

    Unlike a distance, this sees that a rare class has become half as common again.
    """
    values, sample_counts, real_counts = histograms(samples, real)
    counts = sample_counts + real_counts
    common = np.argsort(-counts, kind="stable")[:MAX_COMMON_VALUES]
    common = np.union1d(common[counts[common] > 1], [len(values) - 1])  # the last may be the gap
    cuts = np.zeros(0, int)
    if ordered:
        cuts = np.unique(np.searchsorted(counts.cumsum(), QUANTILES * counts.sum()))

    sample_hits = np.r_[sample_counts[common], sample_counts.cumsum()[cuts]]
    real_hits = np.r_[real_counts[common], real_counts.cumsum()[cuts]]
    z = np.abs(share_z(sample_hits, len(samples), real_hits, len(real)))
    # An event and its opposite tie, and the rarer is named.
    best = int(np.lexsort([sample_hits + real_hits, -z.round(6)])[0])
    relation: Literal["is", "is at most"] = "is" if best < len(common) else "is at most"
    value = float(values[np.r_[common, cuts][best]])
    return Difference(
        relation, value, sample_hits[best] / len(samples), real_hits[best] / len(real), float(z[best]), len(z)
    )


def level_codes(column: np.ndarray, real: np.ndarray, max_levels: int) -> np.ndarray:
    """0 for a gap, 2 and up for the commonest values of `real`, and 1 for any other."""
    levels, counts = np.unique(without_gaps(real), return_counts=True)
    kept = np.sort(levels[np.argsort(-counts, kind="stable")[:max_levels]])
    return np.where(np.isin(column, kept), 2 + np.searchsorted(kept, column), ~np.isnan(column))


def bin_codes(column: np.ndarray, real: np.ndarray, bins: int) -> np.ndarray:
    """0 for a gap, and otherwise a bin between quantiles of `real`. A common value has a bin to itself."""
    edges = _bin_edges(without_gaps(real), bins)
    return np.where(np.isnan(column), 0, 1 + np.searchsorted(edges, column))


def _bin_edges(real: np.ndarray, bins: int) -> np.ndarray:
    if not len(real):
        return real
    values, counts = np.unique(real, return_counts=True)
    rows_per_bin = len(real) / bins
    quantiles = values[np.searchsorted(counts.cumsum(), rows_per_bin * np.arange(1, bins))]
    common = values[(counts > rows_per_bin) & (values > values[0])]
    return np.union1d(quantiles, np.nextafter(common, -np.inf))


def pair_distances(samples: np.ndarray, real: np.ndarray, ordered: Sequence[bool], bins: int) -> PairDistances:
    """The total variation distance between the contingency tables of each pair of columns, and its z-score.

        TV = sum |p(a, b) - q(a, b)| / 2

    Ordered columns are cut at their quantiles, so that any shape of dependence shows, and no tail weighs more than
    its rows.
    """
    samples = samples[:MAX_PAIRED_ROWS]
    real = real[:MAX_PAIRED_ROWS]
    codes = _codes(np.concatenate([samples, real]), real, ordered, bins)
    side = int(codes.max()) + 1

    distances = [np.zeros(0)]
    z = [np.zeros(0)]
    for index, column in enumerate(codes[:-1]):
        cells = codes[index + 1 :] + side * column  # each row's cell, in this column's pair with each later one
        sample_counts = _cell_counts(cells[:, : len(samples)], side**2)
        real_counts = _cell_counts(cells[:, len(samples) :], side**2)
        distances.append(np.abs(sample_counts / len(samples) - real_counts / len(real)).sum(1) / 2)
        z.append(counts_z(sample_counts, real_counts))
    return PairDistances(np.concatenate(distances), np.concatenate(z))


def _codes(rows: np.ndarray, real: np.ndarray, ordered: Sequence[bool], bins: int) -> np.ndarray:
    """Each cell's bin or level: [C, N]."""
    codes = []
    for column, real_column, is_ordered in zip(rows.T, real.T, ordered, strict=True):
        if is_ordered:
            codes.append(bin_codes(column, real_column, bins))
        else:
            codes.append(level_codes(column, real_column, MAX_LEVELS))
    return np.array(codes, np.int32)


def _cell_counts(cells: np.ndarray, size: int) -> np.ndarray:
    return np.array([np.bincount(pair, minlength=size) for pair in cells])


def bins_for(rows: int) -> int:
    """As many bins as leave a pair's cells filled: 2 for 16 rows, and 10 from 10,000."""
    return int(np.clip(round(rows**0.25), 2, MAX_BINS))
