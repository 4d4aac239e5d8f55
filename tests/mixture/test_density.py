"""The closed-form mixture against dense Gaussians, and its fit against the distributions that made the data."""

import math

import numpy as np
import pytest
import torch
from exact import seeded
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.bands import Bands
from sigmaspace.mixture.clustering import fit_components

SHAPE, SIZE = (2, 3, 3), 18


def clustered(count, seed=0):
    """Three classes, each a Gaussian of rank two round its own mean, with a little noise."""
    shapes, generator = seeded(9), seeded(seed)
    means, factors = torch.randn(3, SIZE, generator=shapes), 0.3 * torch.randn(3, 2, SIZE, generator=shapes)
    labels = torch.randint(3, [count], generator=generator)
    y = means[labels] + (torch.randn(count, 1, 2, generator=generator) @ factors[labels])[:, 0]
    y += 0.05 * torch.randn(count, SIZE, generator=generator)
    truth = MultivariateNormal(means, factors.mT @ factors + (0.05**2 + 0.1**2) * torch.eye(SIZE))
    return y.reshape(-1, *SHAPE), labels, truth


@pytest.fixture(scope="module")
def prior():
    y, labels, _ = clustered(3000)
    return ss.MixturePrior(components=6, rank=3).fit(ss.Batch(y, {"label": labels})).double()


def dense(density, sigma, label):
    """Each component as a Gaussian with a whole covariance matrix in the data's own coordinates, and their weights."""
    parts, leading = density.components, density.leading
    basis = Bands(SHAPE, density.rotation).analyse(torch.eye(SIZE).double().reshape(-1, *SHAPE))
    means, covariances = (
        density.centre.repeat(len(parts.means), 1),
        density.spectrum.diag().repeat(len(parts.means), 1, 1),
    )
    means[:, leading] += parts.means + density.shifts[label]
    within = parts.directions.mT @ ((parts.variances - parts.floors[:, None])[..., None] * parts.directions)
    covariances[:, leading[:, None], leading] = within + parts.floors[:, None, None] * torch.eye(len(leading))
    covariances = basis @ covariances @ basis.T + sigma**2 * torch.eye(SIZE)
    return MultivariateNormal(means @ basis.T, (covariances + covariances.mT) / 2), density.log_weights[label]


@pytest.mark.parametrize("label", [1, 3], ids=["a class", "none"])
@pytest.mark.parametrize("sigma", [0.05, 0.7, 9.0])
def test_the_density_and_the_denoiser_are_those_of_dense_gaussians(prior, sigma, label):
    x = (clustered(16, seed=1)[0] + sigma * torch.randn(16, *SHAPE, generator=seeded())).double().requires_grad_()
    gaussians, log_weights = dense(prior.density, sigma, label)
    expected = (gaussians.log_prob(x.flatten(1)[:, None]) + log_weights).logsumexp(1)
    (score,) = torch.autograd.grad(expected.sum(), x)
    labels, sigmas = torch.full([16], label), torch.full([16], sigma).double()
    assert_close(prior.log_prob(x, sigmas[0], label=labels), expected, rtol=1e-4, atol=1e-3)
    assert_close(prior.denoised(x, sigmas, label=labels), x + sigmas[0] ** 2 * score, rtol=0, atol=1e-4)


@pytest.mark.parametrize("sigmas", [[0.3], [0.02, 0.3, 1.0, 7.0]], ids=["shared", "each its own"])
def test_components_of_full_rank_are_those_of_dense_gaussians(sigmas):
    points = torch.randn(600, 3, generator=seeded()).cumsum(1)
    components = fit_components(points, torch.arange(600) % 2 + (points[:, 0] > 1), 3, seeded()).double()
    log_weights = torch.tensor([0.5, 0.3, 0.2]).double().log()
    sigma = torch.tensor(sigmas).double()
    covariances = components.directions.mT @ (components.variances[..., None] * components.directions)
    noisy = covariances + sigma[:, None, None, None] ** 2 * torch.eye(3)
    u = points[:4].double().requires_grad_()
    expected = MultivariateNormal(components.means, (noisy + noisy.mT) / 2).log_prob(u[:, None])
    (score,) = torch.autograd.grad((expected + log_weights).logsumexp(1).sum(), u)
    assert_close(components.noisy(sigma).log_densities(u), expected, rtol=0, atol=1e-5)
    assert_close(components.noisy(sigma).score(u, log_weights), score, rtol=0, atol=1e-5)


@pytest.mark.parametrize("label", [None, 1])
def test_the_score_of_a_few_values_is_the_gradient_of_their_density(label):
    labels = torch.arange(900) % 2
    points = torch.randn(900, 3, generator=seeded()).cumsum(1).exp().log1p() + labels[:, None] + 2
    density = ss.MixturePrior(components=3).fit(ss.Batch(points, {"label": labels})).double().density
    assert density.sizes["rank"] == 3
    assert density.shifts.any()
    x = points[:5].double().requires_grad_()
    sigma = torch.full([5], 0.2).double()
    labels = label and torch.full([5], label)
    (expected,) = torch.autograd.grad(density.log_prob(x, sigma, labels).sum(), x)
    assert_close(density.score(x, sigma, labels), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["sample", "from_noise"])
def test_draws_have_the_mixtures_mean_and_covariance(prior, method):
    generator, (gaussians, log_weights) = seeded(), dense(prior.density, 0.3, 3)
    noise = torch.randn(20_000, *SHAPE, generator=generator).double()
    x = getattr(prior, method)(noise, 0.3, lambda like: torch.randn(like.shape, generator=generator)).flatten(1)
    weights, means = log_weights.exp(), gaussians.mean
    second = (weights[:, None, None] * (gaussians.covariance_matrix + means[:, :, None] * means[:, None])).sum(0)
    assert_close(x.mean(0), weights @ means, rtol=0, atol=0.05)
    assert (x.T @ x / len(x) - second).norm() < 0.04 * second.norm()


def test_noise_comes_back_from_the_point_that_it_stands_for(prior):
    noise = torch.randn(64, *SHAPE, generator=seeded()).double()
    again = prior.to_noise(prior.from_noise(noise, 0.5, None), 0.5)
    assert (again - noise).flatten(1).square().mean(1).sqrt().median() < 0.02


def test_where_noise_hides_the_data_the_prior_is_the_isotropic_one(prior):
    noise = torch.randn(4, *SHAPE, generator=seeded())
    assert torch.equal(prior.sample(noise, 80.0, None), ss.priors.Isotropic().sample(noise, 80.0, None))


def test_the_fit_is_nearly_as_likely_as_the_truth():
    (y, _, truth), unseen = clustered(3000), clustered(2000, seed=1)[0]
    x, fit = unseen + 0.1 * torch.randn(unseen.shape, generator=seeded(2)), ss.MixturePrior().fit(ss.Batch(y))
    best = truth.log_prob(x.flatten(1)[:, None]).logsumexp(1).mean() - math.log(3)
    assert best - 0.5 < fit.log_prob(x, torch.tensor(0.1)).mean() < best + 0.05


def test_gaussian_data_gets_one_gaussian_whose_error_is_the_wiener_filters():
    stds = torch.tensor([1.0, 0.5, 0.2, 0.1, 0.05, 0.02])
    y = (stds * torch.randn(8000, 6, generator=seeded())) @ torch.linalg.qr(torch.randn(6, 6, generator=seeded(1))).Q
    fit, sigma = ss.MixturePreconditioning().fit(ss.Batch(y)), torch.tensor([0.03, 0.3, 3.0])
    assert fit.density.sizes["components"] == 1
    expected = (stds**2 * sigma[:, None] ** 2 / (stds**2 + sigma[:, None] ** 2)).mean(1).sqrt()
    assert_close(fit.c_out(sigma), expected, rtol=0.03, atol=0)


def test_each_class_has_its_own_mean_even_under_one_gaussian():
    labels = torch.arange(4000) % 2
    y = torch.randn(4000, 4, generator=seeded()) + 0.6 * (labels[:, None] - 0.5)
    fit = ss.MixturePreconditioning(components=1).fit(ss.Batch(y, {"label": labels}))
    means = fit.skip(torch.zeros(3, 4), torch.full([3], 100.0), label=torch.arange(3))
    assert_close(means, torch.tensor([[-0.3], [0.3], [0.0]]).expand(3, 4), rtol=0, atol=0.07)


def test_classes_of_a_few_examples_that_lie_far_apart_are_drawn_apart():
    labels, generator = torch.arange(60) % 2, seeded()
    y = 0.1 * torch.randn(60, 4, generator=generator) + labels[:, None]
    fit, noise = ss.MixturePrior().fit(ss.Batch(y, {"label": labels})), torch.randn(500, 4, generator=generator)
    x = fit.sample(noise, 0.01, lambda like: torch.randn(like.shape, generator=generator), label=torch.ones(500).long())
    assert (x - 1).abs().median() < 0.1


@pytest.mark.parametrize("argument", ["values", "maps"])
def test_the_mean_follows_a_condition_and_a_null_one_gives_the_marginal(argument):
    generator = seeded()
    known = torch.randn(3000, 1, 4, 4, generator=generator)
    y = 0.8 * known + 0.1 * torch.randn(known.shape, generator=generator)
    condition = known if argument == "maps" else known.flatten(1)
    fit, sigma = ss.MixturePreconditioning().fit(ss.Batch(y, {argument: condition})), torch.ones(8)
    x = torch.randn(8, 1, 4, 4, generator=generator)
    given = 0.8 * known[:8] + 0.01 / 1.01 * (x - 0.8 * known[:8])
    assert_close(fit.skip(x, sigma, **{argument: condition[:8]}), given, rtol=0, atol=0.04)
    assert (fit.skip(x, sigma, **{argument: 0 * condition[:8]}) - 0.65 / 1.65 * x).square().mean().sqrt() < 0.05


def test_a_condition_at_its_mean_is_not_taken_for_a_null_one():
    dose = torch.tensor([-1.0, 0.0, 1.0]).repeat(500)[:, None]
    y, values = dose + 0.1 * torch.randn(1500, 1, generator=seeded()), torch.cat([dose, torch.ones_like(dose)], dim=1)
    fit = ss.MixturePreconditioning().fit(ss.Batch(y, {"values": values}))
    given, null = fit.skip(torch.ones(2, 1), torch.ones(2), values=torch.tensor([[0.0, 1.0], [0.0, 0.0]]))[:, 0]
    assert (float(given), float(null)) == pytest.approx((0.01 / 1.01, 0.677 / 1.677), abs=0.02)


def test_the_mixture_does_not_grow_with_the_size_of_an_image():
    random = np.random.default_rng(0)
    batches = (ss.Batch(torch.from_numpy(random.normal(size=(40, 3, 256, 256)).astype("f4"))) for _ in range(2))
    fit = ss.MixturePreconditioning().fit_stream(batches)
    assert sum(buffer.numel() for buffer in fit.buffers()) < 2 * 3 * 256**2 + 10_000
    x = torch.randn(1, 3, 256, 256, generator=seeded())
    assert (fit.skip(x, torch.ones(1)) - x / 2).square().mean().sqrt() < 0.05


def test_it_stays_in_float32_when_its_model_is_halved():
    y = clustered(300)[0]
    fit = ss.MixturePreconditioning().fit(ss.Batch(y))
    expected = fit.skip(y, torch.full([300], 0.1))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(fit.bfloat16().skip(y, torch.full([300], 0.1)), expected)


def test_one_that_is_not_fitted_says_so():
    with pytest.raises(ss.InputError, match="not fitted yet"):
        ss.MixturePreconditioning().skip(torch.zeros(1, 2), torch.ones(1))
