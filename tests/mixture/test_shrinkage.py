"""The shrinkage of detail, on data that is flat between its edges and on data for which a Gaussian is exact."""

import pytest
import torch
from exact import seeded
from torch.nn import functional

import sigmaspace as ss

SIZES = {"signal": (256,), "picture": (32, 32), "volume": (16, 16, 16)}
TOKENS = functional.pad(torch.randn(200, 2, 4, generator=seeded(1)), (0, 1), value=1.0)


def steps(size, count, seed):
    """Two flat parts, which meet at a plane in any direction."""
    generator = seeded(seed)
    places = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, length) for length in size), indexing="ij"))
    sides = torch.einsum("nk,k...->n...", torch.randn(count, len(size), generator=generator), places)
    offset, first, second = torch.randn(3, count, *[1] * len(size), generator=generator) / 2
    return first.where(sides > offset, second)[:, None]


def fitted(examples):
    return ss.MixturePreconditioning().fit(ss.Batch(examples, {"tokens": TOKENS[: len(examples)]}))


def errors(mixture, fresh, sigma):
    """Those of the skip, and of the Gaussian alone."""
    x = fresh + sigma * torch.randn(fresh.shape, generator=seeded(2))
    sigmas = torch.full([len(fresh)], sigma)
    estimates = [denoiser(x, sigmas, tokens=TOKENS[: len(x)]) for denoiser in (mixture.skip, mixture.denoised)]
    return [float((estimate - fresh).square().mean()) for estimate in estimates]


@pytest.mark.parametrize("kind", SIZES)
def test_it_removes_much_of_the_noise_that_a_gaussian_leaves_in_flat_parts(kind):
    mixture = fitted(steps(SIZES[kind], 100, 3))
    for sigma in (0.001, 0.006, 0.02):
        ours, gaussians = errors(mixture, steps(SIZES[kind], 16, 4), sigma)
        assert ours < 0.7 * gaussians


def test_it_leaves_the_exact_denoiser_of_gaussian_data_as_it_is():
    y = functional.avg_pool2d(torch.randn(216, 1, 18, 18, generator=seeded()), 3, 1)
    mixture = fitted(y[:200])
    for sigma in (0.01, 0.3, 3.0):
        ours, gaussians = errors(mixture, y[200:], sigma)
        assert ours == pytest.approx(gaussians, rel=0.01)


@pytest.mark.parametrize("sigma", [1e-9, 0.02, 1e4])
def test_it_has_a_finite_gradient_on_a_blank_picture(sigma):
    tokens = torch.ones(64, 1, 2)
    mixture = ss.MixturePreconditioning().fit(ss.Batch(steps((8, 1), 64, 0), {"tokens": tokens}))
    blank = torch.zeros(1, 1, 8, 1, requires_grad=True)
    correction = mixture.shrinkage(blank, torch.tensor([sigma]))
    assert not correction.any() and torch.autograd.grad(correction.sum(), blank)[0].isfinite().all()
