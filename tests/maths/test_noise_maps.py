"""A noise level for each value, in the denoiser, the networks and the solvers."""

import math

import pytest
import torch
from exact import DETERMINISTIC, PREDICTIONS, STOCHASTIC, normal, seeded
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.registry import create

MEAN = torch.tensor([0.3, -0.2, 0.1], dtype=torch.float64)
COVARIANCE = 0.25 * torch.tensor([[1, 0.8, 0.5], [0.8, 1, 0.7], [0.5, 0.7, 1]], dtype=torch.float64)
FIRST = torch.tensor([60.0, 25.0, 40.0], dtype=torch.float64)
LAST = torch.tensor([0.2, 0.6, 0.05], dtype=torch.float64)
NETWORKS = {
    "mlp": lambda: ss.networks.MLP((2, 6), width=32),
    "dit": lambda: ss.networks.DiT((2, 6), width=32, blocks=1, patch=2),
    "unet": lambda: ss.networks.UNet((2, 6), width=16),
    "edm2": lambda: ss.networks.UNet((2, 6), width=16, magnitude_preserving=True),
}


def gaussian(x, sigma):
    """m + C (C + diag(sigma^2))^-1 (x - m)."""
    return MEAN + torch.linalg.solve(COVARIANCE + (sigma**2).diag_embed(), x - MEAN) @ COVARIANCE


def path(steps, first=FIRST, last=LAST):
    return first * (last / first) ** torch.linspace(0, 1, steps + 1, dtype=torch.float64)[:, None]


def noisy(sigma, count):
    root = torch.linalg.cholesky(COVARIANCE + (sigma**2).diag())
    return MEAN + normal(count, 3) @ root.T


def by_runge_kutta(x, steps=400):
    """The same path by the classical method, with none of our solvers."""
    rate = (LAST / FIRST).log()

    def slope(x, u):
        return rate * (x - gaussian(x, (FIRST * (rate * u).exp()).expand_as(x)))

    h = 1 / steps
    for u in torch.arange(steps, dtype=torch.float64) * h:
        a = slope(x, u)
        b = slope(x + h / 2 * a, u + h / 2)
        c = slope(x + h / 2 * b, u + h / 2)
        x = x + h / 6 * (a + 2 * b + 2 * c + slope(x + h * c, u + h))
    return x


@pytest.fixture(scope="module")
def ends():
    start = noisy(FIRST, 4)
    return start, by_runge_kutta(start)


@pytest.mark.parametrize("solver", DETERMINISTIC)
def test_each_solver_keeps_its_order(solver, ends):
    start, exact = ends
    coarse, fine = ((ss.solve(gaussian, start, path(steps), solver) - exact).norm() for steps in (32, 64))
    assert math.log2(coarse / fine) > create("solver", solver).order - 0.3


def test_the_adaptive_solver_follows_the_straight_line_between_two_maps(ends):
    start, exact = ends
    assert_close(ss.solve(gaussian, start, [FIRST, LAST], "adaptive:tolerance=1e-9"), exact, atol=1e-6, rtol=0)


@pytest.mark.parametrize("solver", [*DETERMINISTIC, *STOCHASTIC, "adaptive"])
@pytest.mark.parametrize("schedule", ["edm", "flow"])
def test_a_map_that_is_the_same_everywhere_changes_nothing(solver, schedule):
    mixture = ss.GaussianMixture(normal(3, 2, seed=1), 0.3)
    sigmas = ss.grids.Karras()(6, 0.05, 5)
    plain, mapped = (
        ss.solve(mixture, 5 * normal(4, 2), levels, solver, schedule, noise=seeded())
        for levels in (sigmas, sigmas[:, None].expand(-1, 2))
    )
    assert_close(mapped, plain)


@pytest.mark.parametrize("solver", ["heun", "dpmpp-2m", "unipc", "dpmpp-2m:eta=1", "churn:s_churn=10", "adaptive"])
def test_a_known_value_is_kept_and_values_that_take_turns_have_their_conditional_law(solver):
    falling = ss.grids.Geometric()(48, 0.01, 40)
    waiting = torch.full((20,), 40.0, dtype=torch.float64)
    done = torch.zeros(20, dtype=torch.float64)
    sigmas = torch.stack([torch.zeros(69), torch.cat([falling, done]), torch.cat([waiting, falling])], dim=1)
    start = torch.cat([torch.ones(4000, 1), 40 * normal(4000, 2)], dim=1)
    known, rest = ss.solve(gaussian, start, sigmas, solver, noise=seeded(1)).tensor_split([1], dim=1)
    slopes = COVARIANCE[1:, 0] / COVARIANCE[0, 0]
    assert (known == 1).all()
    assert_close(rest.mean(0), MEAN[1:] + slopes * (1 - MEAN[0]), atol=0.025, rtol=0)
    assert_close(rest.T.cov(), COVARIANCE[1:, 1:] - slopes[:, None] * COVARIANCE[0, 1:], atol=0.012, rtol=0)


@pytest.mark.parametrize(
    ("sigmas", "message"),
    [
        (torch.ones(3, 4), "broadcasts against x"),
        (torch.tensor([[1.0, 1, 1], [2, 0.5, 1]]), "Some do each"),
        (torch.tensor([[0.0, 1, 1], [2, 2, 2]]), "cannot rise from zero"),
        (torch.tensor([[1.0, 1, 1], [-1, 0, 0]]), "zero or more"),
    ],
)
def test_bad_maps_are_refused(sigmas, message):
    with pytest.raises(ss.InputError, match=message):
        ss.solve(gaussian, normal(4, 3), sigmas)


def with_random_weights(network):
    generator = seeded()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.copy_(0.2 * torch.randn(parameter.shape, generator=generator))
    return network.eval()


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_reads_a_map_and_takes_an_even_one_as_a_number(name):
    network = with_random_weights(NETWORKS[name]())
    x = normal(3, 2, 6).float()
    c_noise = torch.tensor([-1.55, 0.2, 1.1])
    even = c_noise[:, None, None].expand_as(x)
    assert_close(network(x, even), network(x, c_noise), atol=1e-4, rtol=1e-4)

    uneven = even + torch.tensor([0.1, -0.1]).repeat(3)
    assert (network(x, uneven) - network(x, uneven.flip(2)))[1].abs().max() > 1e-3


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_a_denoiser_returns_known_values_and_its_error_is_that_of_its_output(prediction):
    denoiser = ss.Denoiser(with_random_weights(NETWORKS["mlp"]()), prediction)
    y, noise = normal(2, 4, 2, 6).float()
    sigma = torch.tensor([0, 0.1, 1, 0, 3, 20.0]).expand(4, 1, 6)
    x = y + sigma * noise
    denoised = denoiser(x, sigma)
    assert torch.equal(denoised[..., ::3], y[..., ::3])
    errors = denoiser.squared_error(y, noise, sigma)
    assert_close(errors, (denoised - y) ** 2)
    errors.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in denoiser.parameters())


def test_the_exact_mixture_takes_a_map():
    x, sigma = normal(5, 2), normal(5, 2, seed=1).exp()
    denoised = ss.GaussianMixture([[0.3, -1.0]], 0.5)(x, sigma)
    mean = torch.tensor([0.3, -1.0], dtype=torch.float64)
    assert_close(denoised, mean + 0.25 / (0.25 + sigma**2) * (x - mean))


def test_an_operator_that_takes_no_map_and_a_map_of_another_shape_are_refused():
    x = torch.zeros(3, 2, 6)
    with pytest.raises(ss.InputError, match="one noise level for each example"):
        ss.Denoiser(NETWORKS["mlp"](), ss.preconditioning.Operator())(x, torch.ones_like(x))
    with pytest.raises(ss.InputError, match=r"sigma has shape \[3, 6\]"):
        ss.Denoiser(NETWORKS["mlp"]())(x, torch.ones(3, 6))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("is_training", [False, True])
def test_a_networks_forward_derivative_is_its_finite_difference(name, is_training):
    network = with_random_weights(NETWORKS[name]()).double().train(is_training)
    x, direction = normal(2, 3, 2, 6)
    c_noise = normal(3) / 4
    network(x, c_noise)  # which normalises magnitude-preserving weights
    _, derivative = torch.func.jvp(lambda x: network(x, c_noise), (x,), (direction,))
    difference = (network(x + 1e-5 * direction, c_noise) - network(x - 1e-5 * direction, c_noise)) / 2e-5
    assert_close(derivative, difference, atol=1e-5, rtol=1e-3)
