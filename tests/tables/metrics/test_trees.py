import numpy as np
import pytest

from sigmaspace.tables.metrics import trees
from sigmaspace.tables.metrics.features import Features


def test_auc_counts_ties_as_a_half():
    assert trees.auc(np.array([True, True, False, False]), np.array([2, 1, 1, 0])) == 0.875


def test_the_detector_reaches_the_best_auc_that_there_is():
    """Half of our rows lie where no real row does."""
    ours, real = np.random.default_rng(0).random((2, 600, 1))
    assert trees.detector_auc(2 * ours, real, [True], [0], Features([], [])) == pytest.approx(0.75, abs=0.04)


def test_usefulness_is_an_auc_for_classes_and_r_squared_for_numbers():
    x = np.arange(600.0) % 3
    real = np.column_stack([x, x])
    assert trees.usefulness(real, real, [True, False], 1) == 1
    assert trees.usefulness(real[x < 2], real, [True, False], 1) == pytest.approx((1 + 0.75 + 0.5) / 3)
    assert trees.usefulness(real * [1, 0], real, [True, False], 1) == 0.5
    assert trees.usefulness(real, real, [True, True], 1) == pytest.approx(1, abs=0.01)
    assert trees.usefulness(real * [1, 0], real, [True, True], 1) == pytest.approx(-1.5)
