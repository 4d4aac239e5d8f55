"""A network whose Jacobian is no covariance."""

import numpy as np
import pytest
from runs import train


@pytest.mark.parametrize("recipe", ["flow", "vp"])
def test_a_briefly_trained_network_inpaints_with_no_outliers(recipe):
    pairs = np.random.default_rng(0).normal(size=(4000, 2)) @ np.array([[1, 0.8], [0, 0.6]])
    filled = train(pairs, None, recipe=recipe, steps=100).inpaint(np.array([[1.0, np.nan]]), n=1000).numpy()[:, 1]
    assert filled.mean() == pytest.approx(0.8, abs=0.1)
    assert filled.std() == pytest.approx(0.6, rel=0.1)
    assert abs(filled - 0.8).max() < 5 * 0.6
