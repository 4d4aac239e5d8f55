import math

import pytest
import torch
from exact import (
    DETERMINISTIC,
    MEAN,
    MIXTURE,
    ORACLE,
    PREDICTIONS,
    SCHEDULES,
    STD,
    STOCHASTIC,
    double,
    ideal,
    normal,
    seeded,
    transported,
)
from marks import slow_except
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.integration import evaluation_levels
from sigmaspace.registry import create, names

#: Each step on iDDPM's clock takes ten times as long as on another.
CLOCKS = slow_except(SCHEDULES, *(name for name in SCHEDULES if name != "iddpm"))
START = double(9.0, -4.0, 1.5)[:, None]


def gaussian(x, sigma):
    """The same as ORACLE for x [B, 1], in a tenth of the time."""
    return MEAN + (x - MEAN) * (STD**2 / (STD**2 + sigma[:, None] ** 2))


def measured_order(solver, clock, denoiser, start, exact, top, steps):
    grids = (ss.grids.Geometric()(count + 1, 0.1, top)[:-1] for count in (steps, 2 * steps))
    coarse, fine = ((ss.solve(denoiser, start, sigmas, solver, clock) - exact).norm() for sigmas in grids)
    return math.log2(coarse / fine)


def test_every_built_in_solver_is_tested_here():
    tested = {name.partition(":")[0] for name in [*DETERMINISTIC, *STOCHASTIC, "adaptive", "unipc-auto"]}
    tested.add("flow-map")  # with its objective, since it needs a network of its own
    built_in = {name for name in names("solver") if create("solver", name).__module__.startswith("sigmaspace.")}
    assert tested == built_in


@pytest.fixture(scope="module")
def exact_ends():
    """On a mixture, since the midpoint rule gains an order by luck on a single Gaussian."""
    start = 80 * normal(8, 2)
    return start, ss.solve(MIXTURE, start, [80, 0.1], "adaptive:tolerance=1e-13")


@pytest.mark.parametrize("solver", [*DETERMINISTIC, "rk2:alpha=0.667"])
def test_a_solver_has_its_declared_order(solver, exact_ends):
    order = measured_order(solver, "edm", MIXTURE, *exact_ends, top=80, steps=200)
    assert order == pytest.approx(create("solver", solver).order, abs=0.15)


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2)])
def test_euler_and_heun_keep_their_orders_on_every_clock(solver, order, clock):
    measured = measured_order(solver, clock, gaussian, START, transported(START, 5, 0.1), top=5, steps=64)
    assert measured == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("clock", ["edm", "vp", "flow"])
def test_every_prediction_type_gives_the_same_samples(prediction, clock):
    x, sigmas = 80 * normal(16, 2), ss.grids.Karras()(12)
    samples = ss.solve(ideal(MIXTURE, prediction), x, sigmas, "heun", clock)
    assert_close(samples, ss.solve(MIXTURE, x, sigmas, "heun", clock), rtol=0, atol=1e-8)


@pytest.fixture(scope="module")
def converged():
    x = 10 * normal(8, 2)
    return x, ss.solve(MIXTURE, x, [10, 0.01], "adaptive:tolerance=1e-8")


@pytest.mark.parametrize("clock", CLOCKS)
def test_every_clock_converges_to_the_same_samples(clock, converged):
    x, reference = converged
    sigmas = ss.grids.Geometric()(200, 0.01, 10)[:-1]
    assert_close(ss.solve(MIXTURE, x, sigmas, "heun", clock), reference, rtol=0, atol=2e-3)


def test_euler_on_the_edm_clock_is_ddim():
    x, sigmas = 80 * normal(8, 2), ss.grids.Karras()(10)
    assert_close(ss.solve(MIXTURE, x, sigmas, "euler"), ss.solve(MIXTURE, x, sigmas, "ddim"))


def test_the_second_order_step_at_one_is_heun():
    x, sigmas = 80 * normal(8, 2), ss.grids.Karras()(10)
    assert_close(ss.solve(MIXTURE, x, sigmas, "rk2:alpha=1", "vp"), ss.solve(MIXTURE, x, sigmas, "heun", "vp"))


def test_dpmpp_2m_extrapolates_as_its_paper_does():
    first = ORACLE(START, 5.0)
    x = first + 2 / 5 * (START - first)
    denoised = ORACLE(x, 2.0) + (ORACLE(x, 2.0) - first) * math.log(2 / 1) / (2 * math.log(5 / 2))
    assert_close(ss.solve(ORACLE, START, [5, 2, 1], "dpmpp-2m"), denoised + (x - denoised) / 2)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_the_adaptive_solver_meets_its_tolerance_for_each_sample_alone(tolerance):
    solver = ss.solvers.Adaptive(tolerance)
    together = ss.solve(ORACLE, START, [80, 0.002], solver)
    assert_close(together, transported(START, 80, 0.002), rtol=0, atol=5 * tolerance)
    assert_close(together[1:2], ss.solve(ORACLE, START[1:2], [80, 0.002], solver), rtol=0, atol=1e-13)


@pytest.mark.parametrize("solver", ["heun", "unipc", "adaptive"])
def test_inversion_goes_to_noise_and_back(solver):
    y, sigmas = MIXTURE.sample(16, seeded()), ss.grids.Karras()(200, 0.002, 20)[:-1]
    noise = ss.solve(MIXTURE, y, sigmas.flip(0), solver)
    assert noise.std() > 15
    assert_close(ss.solve(MIXTURE, noise, sigmas, solver), y, rtol=0, atol=1e-3)


def test_the_trajectory_holds_the_state_at_every_level():
    sigmas = ss.grids.Geometric()(100, 0.1, 5)[:-1]
    expected = torch.stack([transported(START, 5, float(sigma)) for sigma in sigmas])
    assert_close(ss.solve(ORACLE, START, sigmas, "unipc", trajectory=True), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("solver", "clock"), [("heun", "vp"), ("euler", "flow"), ("unipc", "edm"), ("dpmpp-3m:eta=1", "edm")]
)
def test_gradcheck_passes_through_the_start_and_the_levels(solver, clock):
    def solve(x, levels):
        return ss.solve(MIXTURE, x, torch.cat([levels, double(0)]), solver, clock, noise=seeded())

    assert torch.autograd.gradcheck(solve, (normal(2, 2).requires_grad_(), double(3, 1, 0.5, 0.2).requires_grad_()))


@pytest.mark.parametrize("clock", SCHEDULES)
def test_a_few_steps_are_finite_on_every_grid(clock):
    schedule = create("schedule", clock)
    grids = [create("grid", name, schedule=schedule) for name in ("karras", "geometric", "vp", "iddpm", "uniform")]
    # With one step, most grids are the same.
    distinct = {tuple(grid(steps, 0.01, 80).float().tolist()) for grid in grids for steps in (1, 2, 3)}
    for name in DETERMINISTIC + STOCHASTIC:
        solver = create("solver", name)
        for sigmas in distinct:
            samples = ss.solve(gaussian, START.float(), sigmas, solver, schedule, noise=seeded())
            assert samples.isfinite().all(), (name, sigmas)


@pytest.mark.parametrize("solver", [*DETERMINISTIC, "adaptive"])
@pytest.mark.parametrize("clock", ["edm", "flow", "iddpm"])
def test_one_step_to_zero_is_the_denoisers_output(solver, clock):
    assert_close(ss.solve(ORACLE, START, [80, 0], solver, clock), ORACLE(START, 80.0))


@pytest.mark.parametrize("solver", DETERMINISTIC + STOCHASTIC)
def test_no_noise_is_left_after_the_last_step(solver):
    def point(x, sigma):
        return torch.full_like(x, MEAN)

    for steps in range(1, 21):
        samples = ss.solve(point, START, ss.grids.Karras()(steps), solver, noise=seeded())
        assert_close(samples, torch.full_like(START, MEAN), rtol=0, atol=1e-5)


@pytest.mark.parametrize("steps", [7, 13, 50])
@pytest.mark.parametrize("clock", ["edm", "vp"])
def test_each_step_ends_where_the_next_starts(steps, clock):
    sigmas = ss.grids.Karras()(steps)
    assert evaluation_levels(sigmas, "euler", clock) == sigmas[:-1].tolist()
    assert evaluation_levels(sigmas, "heun", clock) == sigmas[:-1].repeat_interleave(2)[1:].tolist()


@pytest.mark.parametrize("solver", ["heun", "unipc", "dpmpp-2m", "adaptive"])
def test_float32_is_enough(solver):
    samples = ss.solve(gaussian, 10 * START.float(), ss.grids.Karras()(200), solver, "vp")
    assert samples.dtype == torch.float32
    assert_close(samples, transported(10 * START, 80, 0).float(), rtol=0, atol=2e-3)


@pytest.mark.parametrize("shape", [(3,), (3, 2, 4), (3, 1, 2, 2, 2)])
def test_any_rank_is_solved(shape):
    oracle, x = ss.GaussianMixture(torch.full((1, *shape[1:]), MEAN), STD), normal(*shape)
    assert_close(ss.solve(oracle, x, [2, 0.5], "adaptive"), transported(x, 2, 0.5), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("sigmas", "options", "message"),
    [
        ([1.0], {}, "at least two noise levels"),
        ([2, 2, 0], {}, "strictly decreasing or increasing"),
        ([0, 1], {}, "Start an inversion at sigma_min"),
        ([math.nan, 1], {}, "finite"),
        ([1, 0], {"solver": "hoyn"}, "no solver named 'hoyn'. Choose from: .*heun"),
        ([1, 0], {"solver": "heun:eta=1"}, "'heun' has no option 'eta'"),
        ([1, 0], {"solver": "churn:solver=unipc"}, "UniPC cannot use churn"),
        ([1, 2], {"solver": "ddpm"}, "noise levels must decrease"),
        ([1, 0.001], {"schedule": "iddpm"}, "covers only 0.0064"),
    ],
)
def test_what_cannot_be_solved_is_refused(sigmas, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.solve(ORACLE, START, sigmas, **options)


def test_zero_steps_are_refused():
    with pytest.raises(ss.InputError, match="steps must be"):
        ss.grids.Karras()(0)


@pytest.mark.parametrize(("steps", "solver"), [(5, "unipc-3"), (6, "unipc")])
def test_unipc_can_follow_the_budget(steps, solver):
    x, sigmas = 80 * normal(4, 2), ss.grids.Budget()(steps)
    assert torch.equal(ss.solve(MIXTURE, x, sigmas, "unipc-auto"), ss.solve(MIXTURE, x, sigmas, solver))


@pytest.mark.parametrize("mean", [0.0, 1.2])
def test_adams_crosses_any_noise_in_one_step_for_a_gaussian_once_it_is_recentred(mean):
    def denoiser(x, sigma):
        return mean + (x - mean) * (0.25 / (0.25 + sigma[:, None] ** 2))

    noise = normal(50, 1)
    sigmas = [50, 0.1] if mean == 0 else ss.grids.LogNormal()(12, 0.1, 50)[:-1]
    end = ss.solve(denoiser, noise * math.hypot(50, 0.5), sigmas, "adams:recentres=true")
    assert_close(end, mean + noise * math.hypot(0.1, 0.5), rtol=0, atol=1e-9 if mean == 0 else 3e-3)
