import math

import numpy as np
import pytest

from sigmaspace.tables.metrics import chance, distances

NAN = math.nan


def test_a_columns_distance_is_its_definition_with_gaps_as_a_value():
    ours, real = np.array([1, 2, 3, NAN]), np.array([2, 2, 4, 4.0])
    assert distances.column_distance(ours, real, ordered=True) == 0.25
    assert distances.column_distance(ours, real, ordered=False) == 0.75
    assert distances.column_distance(np.array([1, NAN]), np.ones(9), ordered=True) == pytest.approx(0.5)


def test_a_pairs_distance_sees_dependence_with_no_correlation_whatever_the_tails():
    real = np.array([[0, 1], [1, 0], [2, 1]] * 30, float)
    apart = np.array([[x, y] for x in range(3) for y in (1, 0, 1)] * 10, float)
    for ordered, stretch in (([True, True], 1), ([True, True], 300), ([False, False], 1)):
        (distance,), (z,) = distances.pair_distances(apart**stretch, real**stretch, ordered, 3)
        assert distance == pytest.approx(4 / 9)
        assert z > chance.critical()


def test_a_point_mass_and_a_gap_have_bins_of_their_own():
    real = np.r_[-2, -1, np.zeros(90), 1, 2]
    assert distances.bin_codes(np.array([NAN, -1, 0, 1e-9]), real, 4).tolist() == [0, 1, 2, 3]
