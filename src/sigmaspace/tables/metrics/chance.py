"""Whether two sets of rows differ by more than chance. Each statistic is a z-score, near N(0, 1) if they do not."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

#: The chance that a family of tests, such as those of all the columns, finds a fault in real rows.
FALSE_ALARMS = 1e-3
MIN_EXPECTED = 5


def critical(tests: int = 1) -> float:
    """The z-score that any of this many two-sided tests must pass, by Bonferroni's correction."""
    return -NormalDist().inv_cdf(FALSE_ALARMS / 2 / max(tests, 1))


def share_z(ours: ArrayLike, of_ours: int, real: ArrayLike, of_real: int) -> np.ndarray:
    """How much the share `ours / of_ours` exceeds `real / of_real`, by the G-test with Yates's correction.

    z = +-sqrt(2 sum O ln(O / E)), over the observed and expected counts of the 2 x 2 table
    """
    hits, total = np.add(ours, real), of_ours + of_real
    share = hits / total
    excess = np.subtract(ours, share * of_ours)
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    expected = np.array([share * of_ours, (1 - share) * of_real, share * of_real, (1 - share) * of_ours])
    observed = expected + np.array([excess, excess, -excess, -excess])
    terms = observed * np.log(np.maximum(observed, 1e-300) / np.maximum(expected, 1e-300))
    return np.sign(excess) * np.sqrt(np.maximum(2 * terms.sum(0), 0))


def counts_z(ours: np.ndarray, real: np.ndarray) -> np.ndarray:
    """How much each of K pairs of histograms, [K, cells] each, differ, by Pearson's test with sparse cells pooled.

        chi^2 = sum (a / m - b / n)^2 m n / (a + b),    z = ((chi^2 / k)^(1/3) - 1 + 2 / 9k) / sqrt(2 / 9k)

    The second is Wilson and Hilferty's transform, for k cells.
    """
    m, n = ours.sum(1, keepdims=True), real.sum(1, keepdims=True)
    fewest = MIN_EXPECTED * (m + n) / np.minimum(m, n)
    sparse = ours + real < fewest
    ours, real = (np.c_[counts * ~sparse, (counts * sparse).sum(1)] for counts in (ours, real))
    filled = (both := ours + real) >= fewest
    statistic = (filled * (ours / m - real / n) ** 2 * m * n / np.maximum(both, 1)).sum(1)
    cells = np.maximum(filled.sum(1), 1)
    return (np.cbrt(statistic / cells) - 1 + 2 / (9 * cells)) / np.sqrt(2 / (9 * cells))
