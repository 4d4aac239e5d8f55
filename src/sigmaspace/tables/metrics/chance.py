"""Whether two sets of rows differ by more than chance. Each statistic is a z-score, near N(0, 1) if they do not."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

#: The chance that a family of tests, such as those of all the columns, finds a fault in real rows.
FALSE_ALARM_RATE = 1e-3
#: Pearson's test needs at least this expected count in each cell.
MIN_EXPECTED = 5


def critical(tests: int = 1) -> float:
    """The z-score that any of this many two-sided tests must pass, by Bonferroni's correction."""
    return -NormalDist().inv_cdf(FALSE_ALARM_RATE / 2 / max(tests, 1))


def share_z(sample_hits: ArrayLike, sample_count: int, real_hits: ArrayLike, real_count: int) -> np.ndarray:
    """How much the samples' share of hits exceeds the real rows', by the G-test with Yates's correction.

    z = +-sqrt(2 sum O ln(O / E)), over the observed and expected counts of the 2 x 2 table
    """
    share = np.add(sample_hits, real_hits) / (sample_count + real_count)
    excess = np.subtract(sample_hits, share * sample_count)
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    expected = np.array(
        [share * sample_count, (1 - share) * real_count, share * real_count, (1 - share) * sample_count]
    )
    observed = expected + np.array([excess, excess, -excess, -excess])
    terms = observed * np.log(np.maximum(observed, 1e-300) / np.maximum(expected, 1e-300))
    return np.sign(excess) * np.sqrt(np.maximum(2 * terms.sum(0), 0))


def counts_z(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How much each of K pairs of histograms, [K, cells] each, differ, by Pearson's test with sparse cells pooled.

        chi^2 = sum (a / m - b / n)^2 m n / (a + b),    z = ((chi^2 / k)^(1/3) - 1 + 2 / 9k) / sqrt(2 / 9k)

    m and n are the totals of a and b. The second formula is Wilson and Hilferty's transform, for k cells.
    """
    m = a.sum(1, keepdims=True)
    n = b.sum(1, keepdims=True)
    min_count = MIN_EXPECTED * (m + n) / np.minimum(m, n)
    is_sparse = a + b < min_count
    a = _pooled(a, is_sparse)
    b = _pooled(b, is_sparse)

    is_filled = a + b >= min_count
    chi_squared = (is_filled * (a / m - b / n) ** 2 * m * n / np.maximum(a + b, 1)).sum(1)
    k = np.maximum(is_filled.sum(1), 1)
    return (np.cbrt(chi_squared / k) - 1 + 2 / (9 * k)) / np.sqrt(2 / (9 * k))


def _pooled(counts: np.ndarray, is_sparse: np.ndarray) -> np.ndarray:
    """With the counts of the sparse cells moved to one further cell."""
    return np.column_stack([np.where(is_sparse, 0, counts), np.where(is_sparse, counts, 0).sum(1)])


def shares_beaten(scores: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The share of the rivals that each score beats, a tie counting half. Their mean is the AUC."""
    rivals = np.sort(rivals)
    return (rivals.searchsorted(scores, "left") + rivals.searchsorted(scores, "right")) / (2 * len(rivals))
