import math

import numpy as np
import pytest
import torch
from exact import normal

from sigmaspace.scoring import metrics
from sigmaspace.scoring.wasserstein import distance


def test_a_shift_has_its_known_wasserstein_distances():
    a, shift = normal(500, 2), torch.tensor([3.0, 4.0])
    assert distance(a + shift, a) == pytest.approx(5 * 2 / np.pi, rel=0.08)
    assert metrics.marginal_distances(a + shift, a).tolist() == pytest.approx((shift / a.std(0)).tolist())


def test_the_distance_of_a_shift_is_its_mean_projection():
    x = normal(100, 2)
    assert distance(x, x + torch.tensor([3.0, 4.0])) == pytest.approx(5 * 2 / math.pi, rel=0.06)


def test_the_distance_sees_texture():
    a, b = normal(2, 64, 1, 12, 12)
    blocky = b[..., :6, :6].repeat_interleave(2, 2).repeat_interleave(2, 3)
    assert distance(a, blocky) > 4 * distance(a, b)
