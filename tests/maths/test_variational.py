import math

import numpy as np
import pytest
import torch
from exact import MIXTURE, PREDICTIONS, double, ideal, normal, seeded
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.support import Support
from sigmaspace.maths.variational import ddpm_decoder, ddpm_variance, posterior, prior_kl, step_kl, vdm_decoder

TABLE = ss.schedules.Table(np.linspace(0.01, 0.2, 20))
EIGHT_BITS = ss.Codec.pixels((1, 1, 1)).support


def learned(seed=None):
    """VDM's ends, with a straight shape or a random one."""
    schedule = ss.Learned(math.exp(-13.3 / 2), math.exp(5 / 2))
    with torch.no_grad():
        if seed is None:
            schedule.log_heights.fill_(-50)
        else:
            for index, parameter in enumerate((schedule.log_heights, schedule.log_steepness)):
                parameter += normal(64, seed=2 * seed + index)
    return schedule


def diffusion_terms(schedule, timesteps=None, count=2000):
    """The Gaussian's expected term at evenly spread times, in nats. Data and noise are orthogonal, so it is exact."""
    y, noise = 0.5 * double(1, -1).expand(count, 2), double(1, 1).expand(count, 2)
    draws = ss.Draws((torch.arange(count, dtype=torch.float64) + 0.5) / count, noise)
    objective = ss.VariationalBound(schedule, Support(), timesteps)
    return objective(lambda x, sigma: x / (1 + 4 * sigma[:, None] ** 2), y, draws)["diffusion"] * math.log(2)


def test_the_posterior_mean_has_luos_three_forms():
    y, noise, t = normal(5), normal(5, seed=1), 7
    alpha = 1 - TABLE.betas[t]
    signal, before = 1 / (1 + TABLE.sigmas[[t, t - 1]] ** 2)
    x = signal.sqrt() * y + (1 - signal).sqrt() * noise
    mean, variance = posterior(x / signal.sqrt(), y, TABLE.sigmas[t], TABLE.sigmas[t - 1])
    for form in (
        (alpha**0.5 * (1 - before) * x + before.sqrt() * (1 - alpha) * y) / (1 - signal),
        (x - (1 - alpha) / (1 - signal).sqrt() * noise) / alpha**0.5,
        (x + (1 - alpha) * -noise / (1 - signal).sqrt()) / alpha**0.5,
    ):
        assert_close(before.sqrt() * mean, form)
    assert_close(before * variance, (1 - alpha) * (1 - before) / (1 - signal))
    assert float(before * ddpm_variance(TABLE.sigmas[t], TABLE.sigmas[t - 1])) == pytest.approx(1 - alpha)


def test_the_ancestral_sampler_draws_from_the_posterior():
    x, z, (high, low) = normal(6, 2), normal(6, 2, seed=1), double(0.9, 0.4)
    mean, variance = posterior(x, MIXTURE(x, high), high, low)
    assert_close(ss.solve(MIXTURE, x, [high, low], "ddpm", noise=lambda _: z), mean + variance.sqrt() * z)


@pytest.mark.parametrize("prediction", PREDICTIONS[1:4])
@pytest.mark.parametrize("timesteps", [None, 10])
def test_every_prediction_gives_one_posterior_and_one_bound(prediction, timesteps):
    y, denoiser, (high, low) = MIXTURE.sample(16, seeded()), ideal(MIXTURE, prediction), double(0.9, 0.4)
    assert_close(posterior(y, denoiser(y, high), high, low), posterior(y, MIXTURE(y, high), high, low))
    objective, draws = ss.VariationalBound(learned(), Support(), timesteps), ss.Draws.like(y, seeded())
    assert_close(objective(denoiser, y, draws), objective(MIXTURE, y, draws))


@pytest.mark.parametrize("large", [False, True])
def test_a_steps_term_is_the_kl_divergence(large):
    (x, y, denoised), (high, low) = normal(3, 9), double(0.9, 0.4)
    (true_mean, variance), (mean, _) = posterior(x, y, high, low), posterior(x, denoised, high, low)
    chosen = ddpm_variance(high, low) if large else None
    expected = kl_divergence(Normal(true_mean, variance.sqrt()), Normal(mean, (chosen or variance).sqrt()))
    assert_close(step_kl((denoised - y) ** 2, high, low, chosen), expected)


def test_the_prior_term_is_the_kl_divergence():
    y, sigma = normal(9), double(3)
    assert_close(prior_kl(y, sigma, 0.5), kl_divergence(Normal(y, sigma), Normal(0, math.hypot(3, 0.5))))


@pytest.mark.parametrize("sigma", [0.001, 0.01, 0.02, 0.3])
def test_vdms_decoder_is_the_softmax_over_all_levels(sigma):
    levels = torch.linspace(-1, 1, 256, dtype=torch.float64)
    y, noise = levels.reshape(-1, 1, 1, 1), normal(256, 1, 1, 1)
    expected = -(-(((y + sigma * noise)[:, 0, 0] - levels) ** 2) / (2 * sigma**2)).log_softmax(1).diagonal()
    nats = vdm_decoder(y, noise, double(sigma)[0], EIGHT_BITS).flatten()
    if sigma < 0.1:
        assert_close(nats, expected, rtol=0, atol=1e-5)
    else:  # too many neighbours to sum, and still a bound
        assert (nats >= expected - 1e-9).all()
        assert float((nats - expected).median()) < 0.1


@pytest.mark.parametrize(("centre", "std"), [(0.3, 0.007), (-1.2, 0.1), (0.99, 1e-4)])
def test_ddpms_decoder_sums_to_one_and_stays_finite_in_its_tails(centre, std):
    nats = ddpm_decoder(torch.linspace(-1, 1, 256, dtype=torch.float64).reshape(-1, 1, 1, 1), centre, std, EIGHT_BITS)
    assert float((-nats).exp().sum()) == pytest.approx(1)
    assert nats.isfinite().all()


@torch.no_grad()
def test_the_bound_with_steps_falls_to_the_continuous_one():
    bounds = [float(diffusion_terms(learned(), steps).mean()) for steps in (10, 100, 1000, None)]
    assert list(map(round, bounds, [2, 2, 3, 3])) == [15.73, 6.49, 6.006, 5.956]


@pytest.mark.parametrize("seed", [None, 0, 1])
@torch.no_grad()
def test_any_shape_rises_between_exact_ends_and_gives_the_same_bound(seed):
    schedule = learned(seed)
    gamma = schedule.gamma(torch.linspace(0, 1, 1001))
    assert (gamma.diff() > 0).all()
    assert torch.equal(gamma[[0, -1]], schedule.ends)
    assert float(diffusion_terms(schedule).mean()) == pytest.approx(5.956015, abs=1e-4)
    assert_close(schedule.sigma(schedule.time(double(0.01, 1, 9))), double(0.01, 1, 9))


def test_the_ends_get_the_gradient_of_the_mean_and_the_shape_that_of_the_mean_square():
    schedule, t = learned(0), ((torch.arange(50, dtype=torch.float64) + 0.5) / 50).requires_grad_()
    diffusion_terms(schedule, count=50).mean().backward()
    gamma = schedule.gamma(t)
    direct = torch.autograd.grad(gamma.sum(), t, create_graph=True)[0] / (1 + 4 * gamma.exp()) / 2
    assert_close(schedule.ends.grad, torch.autograd.grad(direct.mean(), schedule.ends, retain_graph=True)[0])
    square = torch.autograd.grad(direct.square().mean() / math.log(2), schedule.centres)[0]
    assert_close(schedule.centres.grad, square)


def test_the_last_end_gets_the_gradient_of_the_prior_term():
    """With v = sigma^2, d KL(N(y, v) || N(0, v + s^2)) / d ln(v) is -(v y^2 + s^4) / (2 (v + s^2)^2)."""
    schedule, y = learned(0), torch.full([4, 1], 0.7, dtype=torch.float64)
    objective = ss.VariationalBound(schedule, ss.Codec((1,)).support)
    objective(lambda x, sigma: x, y, ss.Draws.like(y, torch.Generator()))["prior"].mean().backward()
    v = float(schedule.ends[1].detach().exp())
    exact = -(v * 0.7**2 + 0.5**4) / (2 * (v + 0.5**2) ** 2) / math.log(2)
    assert schedule.ends.grad.tolist() == pytest.approx([0, exact])


def test_learning_the_shape_lowers_the_variance_and_leaves_the_mean():
    schedule = learned(0)
    optimiser = torch.optim.Adam([schedule.log_heights, schedule.log_steepness, schedule.centres], 0.03)
    before = diffusion_terms(schedule).detach()
    for _ in range(60):
        optimiser.zero_grad()
        diffusion_terms(schedule, count=200).mean().backward()
        optimiser.step()
    after = diffusion_terms(schedule).detach()
    assert after.var() < before.var() / 10
    assert float(after.mean()) == pytest.approx(float(before.mean()), abs=1e-3)
    assert (schedule.gamma(torch.linspace(0, 1, 1001)).diff() > 0).all()


@pytest.mark.slow
def test_a_learned_schedule_is_saved_with_its_model_and_serves_every_sampler(tmp_path):
    data = np.random.default_rng(0).normal(3, 2, size=(2000, 2))
    trained = ss.train(data, tmp_path, recipe="vdm", steps=60, net="mlp:width=32,blocks=1", quiet=True)
    model = ss.load(tmp_path)
    assert model.denoiser.sigma_range == trained.schedule.sigma_range != pytest.approx((0.00129, 5), rel=1e-3)
    assert model.objective.schedule is model.schedule
    assert model.paper_sampler.sigma_min == model.denoiser.sigma_range[0]
    for options in ({}, {"paper": True, "steps": 200}, {"solver": "heun", "schedule": "learned", "grid": "uniform"}):
        samples = model.sample(1000, **options)
        assert (float(samples.mean()), float(samples.std())) == pytest.approx((3, 2), abs=0.2)
    assert model.half().denoiser.sigma_range == trained.schedule.sigma_range
    assert "reconstruction,prior,diffusion" in (tmp_path / "metrics.csv").read_text()
