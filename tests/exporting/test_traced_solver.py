from dataclasses import replace

import pytest
import torch
from exact import seeded
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.exporting.traced_solver import TracedSolver
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.solvers.banded import Tuned

SAMPLER = ss.Sampler(ss.solvers.Euler(), ss.grids.Geometric(), ss.schedules.EDM(), 0.02, 10.0, steps=7)


def assert_replays(sampler, shape=(2, 3)):
    solver, generator = TracedSolver(sampler, shape), seeded()
    start, *noises = torch.randn(1 + solver.draws, 4, *shape, generator=generator)
    noise = torch.stack([*noises, start], dim=1).flatten(2)

    def denoise(x, sigma):
        return (x / (1 + sigma.reshape(-1, 1, 1))).flip(1).sin()

    x, history = solver.begin(start, noise)
    for index, sigma in enumerate(solver.sigmas):
        x, history = solver.advance(torch.tensor([index]), x, denoise(x, sigma), history, noise)
    expected = ss.solve(denoise, start, sampler.sigmas, sampler.solver, sampler.schedule, noise=lambda _: noises.pop(0))
    assert_close(x, expected, rtol=1e-5, atol=1e-5)
    assert not noises
    return solver


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": name} for name in ("ddim", "ddpm", "dpmpp-2m:eta=0.5", "dpmpp-3m", "unipc", "unipc-3", "ipndm")),
        *({"solver": name, "schedule": "vp"} for name in ("euler", "heun", "rk2", "euler-maruyama")),
        {"solver": "heun", "s_churn": 3, "s_tmin": 0.1, "s_tmax": 4},
        {"solver": "ddpm", "steps": 1},
    ],
    ids=str,
)
def test_a_traced_solver_takes_the_solvers_own_steps(options):
    assert_replays(SAMPLER.changed(**options))


def test_a_traced_solver_keeps_only_the_history_that_it_needs():
    solver = assert_replays(SAMPLER.changed(solver="dpmpp-2m:eta=1", steps=40))
    assert (solver.weights.shape[1], solver.noise_weights.shape[1], solver.draws) == (4, 1, 39)


@pytest.mark.parametrize("opening", [True, False])
def test_a_tuned_solver_is_traced_in_its_bands(opening):
    generator = seeded()
    bands = Bands.fit(torch.randn(20, 2, 6, generator=generator))
    weights = [torch.rand(3 + step - opening, len(bands.index.unique()), generator=generator) for step in range(4)]
    solver = Tuned(bands, torch.randn(12, generator=generator), weights, opening)
    assert_replays(replace(SAMPLER, solver=solver, steps=4), (2, 6))


@pytest.mark.parametrize("change", [torch.tanh, lambda x: x.roll(1, -1), lambda x: x[:, [1, 0]]])
def test_a_solver_that_is_no_weighted_sum_is_refused(change):
    class Bent(ss.Solver):
        def step(self, x, step):
            x, denoised = yield x, step.sigma
            return change(denoised + x)

    with pytest.raises(ss.InputError, match="Bent cannot be exported"):
        TracedSolver(replace(SAMPLER, solver=Bent()), (2, 3))
