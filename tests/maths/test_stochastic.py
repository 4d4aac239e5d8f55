import math

import pytest
import torch
from exact import MEAN, ORACLE, STD, STOCHASTIC, double, normal, seeded
from marks import slow_except
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.integration import evaluation_levels

TWO_PEAKS = ss.GaussianMixture([[-0.8], [0.5]], [0.2, 0.3], [0.3, 0.7])
COUNT = 8000
#: Kolmogorov and Smirnov's statistic passes this once in a thousand times for exact samples.
CRITICAL = 1.95 / math.sqrt(COUNT)


def two_peaks(x, sigma):
    """The same as TWO_PEAKS at one noise level, in a tenth of the time."""
    variances = TWO_PEAKS.stds**2 + sigma[0] ** 2
    offsets = x[:, 0] - TWO_PEAKS.means
    log_joint = (TWO_PEAKS.weights / variances.sqrt()).log()[:, None] - offsets**2 / (2 * variances[:, None])
    first, second = TWO_PEAKS.means + (TWO_PEAKS.stds**2 / variances)[:, None] * offsets
    return first.lerp(second, (log_joint[1] - log_joint[0]).sigmoid())[:, None]


def test_the_quick_denoiser_is_the_mixtures():
    x = normal(50, 1)
    assert_close(two_peaks(x, double(0.4)), TWO_PEAKS(x, 0.4))


def gap_from_marginal(x, sigma):
    spreads = (TWO_PEAKS.stds**2 + sigma**2).sqrt()
    cumulative = torch.special.ndtr((x.sort(0).values - TWO_PEAKS.means.T) / spreads) @ TWO_PEAKS.weights
    return (cumulative - (torch.arange(len(x)) + 0.5) / len(x)).abs().max()


@pytest.mark.parametrize("forward", [False, True], ids=["reverse", "forward"])
@pytest.mark.parametrize("clock", slow_except(["edm", "vp", "flow"], "vp"))
@pytest.mark.parametrize("beta", [0.0, None, 3.0, lambda t: 5 * t], ids=["ode", "classical", "constant", "rising"])
def test_the_sde_keeps_the_marginals(beta, clock, forward):
    sigmas = ss.grids.Geometric()(301, 0.1, 1.5)[:-1]
    sigmas = sigmas.flip(0) if forward else sigmas
    x = TWO_PEAKS.sample(COUNT, seeded(1), float(sigmas[0]))
    solver = ss.solvers.EulerMaruyama(beta=beta)
    states = ss.solve(two_peaks, x, sigmas, solver, clock, noise=seeded(2), trajectory=True)
    assert gap_from_marginal(states[150], sigmas[150]) < CRITICAL
    assert gap_from_marginal(states[-1], sigmas[-1]) < CRITICAL


def test_the_marginal_test_notices_too_much_noise():
    x, sigmas = TWO_PEAKS.sample(COUNT, seeded(1), 1.5), ss.grids.Geometric()(301, 0.1, 1.5)[:-1]
    assert gap_from_marginal(ss.solve(two_peaks, x, sigmas, "churn:s_noise=1.2", noise=seeded()), 0.1) > CRITICAL


@pytest.mark.parametrize("solver", STOCHASTIC)
def test_a_stochastic_solver_samples_the_data(solver):
    x = TWO_PEAKS.sample(COUNT, seeded(1), 5.0)
    assert (
        gap_from_marginal(ss.solve(two_peaks, x, ss.grids.Karras()(300, 0.01, 5), solver, noise=seeded()), 0) < CRITICAL
    )


def test_the_three_terms_are_the_score_form_of_the_sde():
    schedule, beta, x, t = ss.schedules.VP(), 1.7, normal(5, 1), double(0.4)
    s, sigma, slope = schedule.s(t), schedule.sigma(t), schedule.sigma_slope(t)
    score = -(x - s * MEAN) / (s**2 * (STD**2 + sigma**2))
    dynamics, denoised = ss.Dynamics(schedule, beta), ORACLE(x / s, sigma)
    assert_close(dynamics.flow(x, t, denoised), schedule.f(t) * x - s**2 * sigma * slope * score)
    assert_close(dynamics.decay(x, t, denoised), beta * s**2 * sigma**2 * score)
    assert_close(dynamics.injection(t), s * sigma * math.sqrt(2 * beta))


def test_the_classical_forward_sde_needs_no_score():
    schedule, x, t, dt = ss.schedules.VP(), normal(5, 1), double(0.4), double(0.01)
    dynamics = ss.Dynamics(schedule, lambda t: schedule.sigma_slope(t) / schedule.sigma(t))
    change = dynamics.increment(x, t, normal(5, 1, seed=1), dt, torch.ones_like(x))
    assert_close(change, schedule.f(t) * x * dt + schedule.g(t) * dt.sqrt())


def test_churn_raises_only_the_levels_inside_its_limits():
    levels = evaluation_levels([8, 4, 2, 1, 0], ss.solvers.Churn(1, s_tmin=2, s_tmax=4, solver=ss.solvers.Euler()))
    assert levels == [8, 5, 2.5, 1]


def test_solving_leaves_the_global_random_state_alone():
    before = torch.get_rng_state()
    first, second = (ss.solve(ORACLE, normal(4, 1), [2, 1, 0], "ddpm") for _ in range(2))
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(first, second)
