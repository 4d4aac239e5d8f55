import math

import numpy as np
import pytest
import torch
from exact import normal
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sigmaspace as ss
from sigmaspace.arrays import tiling
from sigmaspace.maths.tensors import per_example


class White(nn.Module):
    """The ideal denoiser of independent pixels, for tiles of one size only. It counts the tiles of each pass."""

    def __init__(self, *tile):
        super().__init__()
        self.tile, self.passes = tile, 0

    def forward(self, x, sigma, maps=0, label=None):
        assert x.shape[2:] == self.tile
        denoised = maps + (x - maps) * per_example(0.25 / (0.25 + sigma**2), x)
        self.passes += len(x)
        if denoised.requires_grad:
            denoised.register_hook(lambda _: setattr(self, "passes", self.passes + len(x)))
        return denoised if label is None else denoised + per_example(label, x)


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 9)), min_size=1, max_size=3), st.integers(1, 9), st.booleans()
)
def test_tiles_of_a_pointwise_denoiser_give_that_denoiser_with_each_ones_own_conditions(sides, batch, shifts):
    tile, size = [side for side, _ in sides], [side + more for side, more in sides]
    x, sigma, condition = normal(2, 2, *size), torch.tensor([0.5, 2.0]).double(), {"label": torch.tensor([3, 7])}
    condition["maps"] = normal(2, 2, *size, seed=1)
    found = tiling.Tiled(White(*tile), tile, batch, shifts)(x, sigma, **condition)
    assert torch.allclose(found, White(*size)(x, sigma, **condition), atol=1e-5)


def test_a_backward_pass_that_keeps_nothing_gives_the_same_gradient(monkeypatch):
    x, cotangent = normal(2, 2, 11, 9).requires_grad_(), normal(2, 2, 11, 9, seed=1)
    tiled = tiling.Tiled(lambda x, sigma: (x * x.roll(1, -1).flip(1)).tanh(), (4, 5), 3, shifts=True)
    (expected,) = torch.autograd.grad(tiled(x, 0.7), x, cotangent)
    monkeypatch.setattr(tiling, "MAX_VALUES_KEPT", 0)
    assert torch.allclose(torch.autograd.grad(tiled(x, 0.7), x, cotangent)[0], expected)


@pytest.mark.parametrize("kept", [0, math.inf])
def test_a_pass_over_all_tiles_counts_as_one_and_evaluating_them_again_as_another(kept, monkeypatch):
    monkeypatch.setattr(tiling, "MAX_VALUES_KEPT", kept)
    model = ss.Model(White(8, 8), ss.Codec((1, 8, 8), "none"))
    model.restore(np.zeros((1, 7, 10)), downscale=2, noise_std=0.1, n=1, evals=30, eta=0)
    assert 20 < model.denoiser.passes / tiling.count_tiles((14, 20), (8, 8)) <= 30


@pytest.mark.parametrize("size", [(4, 6), (6, 22), (20, 18)])
def test_any_size_has_the_true_posterior(size):
    model, measured = ss.Model(White(8, 8), ss.Codec((1, 8, 8), "none")), normal(1, size[0] // 2, size[1] // 2) / 4
    result = model.restore(measured, downscale=2, noise_std=0.25, n=100, evals=60)
    assert np.square(result.mean.numpy() - np.kron(measured / 2, np.ones((2, 2)))).mean() < 0.25 / 100
    assert float(result.std.square().mean()) == pytest.approx(0.25 - 0.25 / 8, rel=0.08)
    samples = model.sample(50, size=size)
    assert samples.shape == (50, *size)
    assert float(samples.std()) == pytest.approx(0.5, rel=0.08)
