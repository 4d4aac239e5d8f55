import math

import numpy as np
import pytest

from sigmaspace.tables.metrics import chance


def test_the_test_of_two_shares_is_the_g_test():
    observed, expected = np.array([29.5, 70.5, 10.5, 89.5]), np.array([20, 80, 20, 80])
    z = math.sqrt(2 * (observed * np.log(observed / expected)).sum())
    assert chance.share_z([30, 10, 0], 100, [10, 30, 0], 100).tolist() == pytest.approx([z, -z, 0])
