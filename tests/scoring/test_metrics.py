import pytest
import torch
from exact import normal

from sigmaspace.scoring import metrics


def test_frechet_is_exact_with_fewer_vectors_than_features():
    a, shift = normal(50, 2048), normal(2048, seed=1)
    assert metrics.frechet_distance(a, a) == pytest.approx(0, abs=1e-8)
    assert metrics.frechet_distance(a, a + shift) == pytest.approx(float(shift @ shift))
    assert metrics.frechet_distance(a, 3 * a - 2 * a.mean(0)) == pytest.approx(4 * float(a.var(0).sum()))


def kernel_by_definition(a, b):
    def mean(x, y):
        pairs = (x @ y.T / x.shape[1] + 1) ** 3
        return float((pairs[~torch.eye(len(x), dtype=bool)] if x is y else pairs).mean())

    return mean(a, a) + mean(b, b) - 2 * mean(a, b)


@pytest.mark.parametrize(("count", "width"), [(9, 3), (9, 40), (1200, 3)])
def test_the_kernel_distance_is_its_definition(count, width):
    a, b = normal(count, width), 1 + normal(count - 2, width, seed=1)
    assert metrics.kid(a, b) == pytest.approx(kernel_by_definition(a, b), rel=1e-9)


def test_blocks_estimate_the_kernel_distance_without_bias(monkeypatch):
    """Against a point mass at zero, only E (x'x' / d + 1)^3 - 1 is left. For random signs that is 3 / d."""
    monkeypatch.setattr(metrics, "BLOCK", 20)
    signs = normal(20_010, 40).sign()
    assert metrics.kid(signs, torch.zeros_like(signs)) == pytest.approx(3 / 40, abs=0.005)


def test_blocks_have_one_size_and_leave_out_no_row(monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK", 10)
    real = torch.arange(25.0)[:, None]
    # The blocks start at rows 0, 8 and 15, and the one stray row lies in the last alone.
    assert metrics.covered(real.where(real < 24, 1e3), real) == pytest.approx(1 - 1 / 30)
    wide = normal(25, metrics.MAX_FEATURES_FOR_COVARIANCES + 1)
    assert metrics.frechet_distance(wide, wide + 2) == pytest.approx(4 * wide.shape[1])


def test_a_dropped_mode_costs_recall_and_not_precision():
    real = normal(1000, 2) + 100 * (torch.arange(1000) % 2)[:, None]
    samples = normal(1000, 2, seed=1)
    assert (metrics.covered(samples, real), metrics.covered(real, samples)) == pytest.approx((1, 0.5), abs=0.04)
