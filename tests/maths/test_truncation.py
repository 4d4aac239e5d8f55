import numpy as np
import pytest
import torch
from scipy import stats

from sigmaspace.maths.truncation import drawn_above, rectified, truncated


@pytest.mark.parametrize(
    ("lower", "upper"), [(-1, 2), (-np.inf, 0.3), (1.5, np.inf), (-3.5, -3), (0.2, 0.21), (-np.inf, -30), (9, 12)]
)
def test_a_truncated_gaussian_is_scipys(lower, upper):
    mean, log_mass = truncated(torch.tensor(lower).float(), torch.tensor(upper).float())
    is_far = min(abs(lower), abs(upper)) > 4
    assert float(mean) == pytest.approx(stats.truncnorm.mean(lower, upper), abs=0.25 if is_far else 1e-3)
    inside = np.clip(0, lower, upper)
    exact = stats.norm.logpdf(inside) - stats.truncnorm.logpdf(inside, lower, upper)
    assert float(log_mass) == pytest.approx(exact, rel=0.02 if is_far else 1e-3)


def test_clipped_moments_and_draws_are_those_of_a_gaussian():
    noise = torch.tensor(stats.norm.ppf((np.arange(20000) + 0.5) / 20000))
    clipped = (0.4 + noise.numpy()).clip(0)
    assert np.array(rectified(torch.tensor(0.4))) == pytest.approx([clipped.mean(), clipped.var()], rel=1e-3)
    draws = drawn_above(torch.tensor(0.7), noise).numpy()
    assert [draws.mean(), draws.var()] == pytest.approx(stats.truncnorm.stats(0.7, np.inf), rel=5e-3)
