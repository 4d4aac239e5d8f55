"""What is computed once for a noise level must never be stale, and must never hide a derivative."""

import copy

import numpy as np
import pytest
import torch
from exact import seeded
from runs import Planned
from tiny import shaken
from torch.testing import assert_close

import sigmaspace as ss

X = torch.randn(5, 2, generator=seeded())


def planned(seed=0):
    points = np.random.default_rng(seed).normal(size=(400, 2)) ** 3
    model = Planned(points.astype(np.float32), steps=1).model
    shaken(model.denoiser.network)
    return model


def test_one_noise_level_gives_what_a_level_for_each_example_does():
    denoiser = planned().denoiser
    for _ in ("computed", "remembered"):
        assert_close(denoiser(X, 0.3), denoiser(X, torch.full([5], 0.3)), rtol=1e-4, atol=1e-5)


def test_a_mixture_that_is_loaded_or_converted_forgets_its_levels():
    model = planned()
    other = copy.deepcopy(model)
    other.preconditioning.density.components.variances *= 3
    before = model.denoiser(X, 0.3)
    model.load_state_dict(other.state_dict())
    assert_close(model.denoiser(X, 0.3), other.denoiser(X, 0.3))
    assert (model.denoiser(X, 0.3) - before).abs().max() > 0.01
    assert model.double().denoiser(X.double(), 0.3).dtype == torch.float64


def test_the_derivative_in_the_noise_level_is_kept():
    denoiser = planned().double().denoiser
    x, sigma = X[:1].double(), torch.tensor([0.3], dtype=torch.float64)
    expected = (denoiser(x, sigma + 1e-4) - denoiser(x, sigma - 1e-4)) / 2e-4
    denoiser(x, sigma)
    _, forward = torch.func.jvp(lambda sigma: denoiser(x, sigma), (sigma,), (torch.ones_like(sigma),))
    backward = torch.autograd.functional.jacobian(lambda sigma: denoiser(x, sigma), sigma)[..., 0]
    assert_close((forward, backward), (expected, expected), rtol=0.02, atol=0.01)


def test_each_example_may_be_mapped_with_its_own_noise_level():
    denoiser = planned().denoiser
    sigmas = torch.linspace(0.1, 1, 5)
    mapped = torch.vmap(lambda x, sigma: denoiser(x[None], sigma[None])[0])(X, sigmas)
    assert_close(mapped, denoiser(X, sigmas), rtol=1e-4, atol=1e-5)


def test_sampling_follows_weights_that_change_behind_its_back():
    model = planned()
    first = model.sample(4, evals=5, seed=0)
    model.denoiser.network.embedding.noise.weight.data.mul_(-3)
    second = model.sample(4, evals=5, seed=0)
    assert (second - first).abs().max() > 0.01
    assert_close(second, model.sample(4, evals=5, seed=0, grad=True).detach(), rtol=1e-3, atol=1e-3)
    assert not second.is_inference()


@pytest.mark.parametrize("solver", ["dpmpp-3m", "unipc", "adams"])
def test_a_solver_keeps_the_gradient_of_its_grid(solver):
    exact = ss.GaussianMixture(torch.tensor([[1.0, 0], [-1, 1]]), stds=0.3)

    def end(sigmas):
        return ss.solve(exact, X.double(), sigmas, solver)

    sigmas = torch.tensor([3, 1.5, 0.8, 0.4, 0.2], dtype=torch.float64)
    end(sigmas)
    assert torch.autograd.gradcheck(end, sigmas.requires_grad_())
