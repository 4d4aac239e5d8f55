"""An objective that pairs examples with their noise is noticed, and gets the sampler that suits it."""

import numpy as np
import pytest
import torch
from runs import VECTORS, Planned
from scipy.optimize import linear_sum_assignment

import sigmaspace as ss
from sigmaspace.maths.coupling import changes_coupling
from sigmaspace.maths.tensors import per_example

TINY = {"net": "mlp:width=32,blocks=2", "batch": 64}


@ss.register("paired", context=["density", "weight"])
class Paired(ss.Objective):
    """The denoising loss, after `pairing` has had its way with the examples and their noise."""

    def __init__(self, density, weight, pairing="noise"):
        super().__init__()
        self.density, self.weight, self.pairing = density, weight, pairing

    def loss(self, denoiser, batch, draws, state):
        y, noise = PAIRINGS[self.pairing](batch.y, draws.noise, state)
        sigma = self.density.quantile(draws.uniform)
        denoised = denoiser(y + per_example(sigma, y) * noise, sigma, **batch.condition)
        return self.weight(sigma) * batch.mean((denoised - y) ** 2)


def nearest(first, second):
    """Optimal transport within each 64 examples."""
    pairs = zip(first.flatten(1).split(64), second.flatten(1).split(64), strict=True)
    return np.concatenate([64 * i + linear_sum_assignment(torch.cdist(*pair))[1] for i, pair in enumerate(pairs)])


def best_of_two(y, noise, state):
    other = torch.randn_like(noise)
    return y, noise.where(per_example((y * (noise - other)).flatten(1).sum(1) > 0, y), other)


def reflow(y, noise, state):
    return ss.solve(state.ema, 80 * noise, ss.grids.Karras()(6, 0.01, 80), "euler"), noise


COUPLED = {
    "noise": lambda y, noise, state: (y, noise[nearest(y, noise)]),
    "examples": lambda y, noise, state: (y[nearest(noise, y)], noise),
    "own-draws": best_of_two,
    "reflow": reflow,
}
INDEPENDENT = {
    "plain": lambda y, noise, state: (y, noise),
    "shuffled": lambda y, noise, state: (y, noise[torch.randperm(len(y))]),
    "offset": lambda y, noise, state: (y, noise + 0.3 * per_example(torch.randn(len(y)), y)),
    "mirrored": lambda y, noise, state: (y.flip(-1), noise),
}
PAIRINGS = COUPLED | INDEPENDENT


@pytest.mark.parametrize("shape", [(2,), (3, 32, 32)], ids=str)
@pytest.mark.parametrize("pairing", PAIRINGS)
def test_a_coupling_is_found_without_being_declared(pairing, shape):
    objective = Paired(ss.densities.LogNormal(), ss.weights.EDM(), pairing)
    assert changes_coupling(objective, shape, {}) == (pairing in COUPLED)


def test_a_coupling_can_be_declared():
    class Declared(Paired):
        changes_coupling = True

    assert changes_coupling(Declared(ss.densities.LogNormal(), ss.weights.EDM(), "plain"), (2,), {})


@pytest.mark.parametrize("case", ["new", "mixture", "fine-tuned"])
def test_a_coupling_brings_the_ode_from_pure_noise(case):
    options = {"new": TINY, "mixture": {**TINY, "preconditioning": "mixture"}}.get(case)
    if case == "fine-tuned":
        options = {"init": Planned(VECTORS, steps=1, **TINY).model}
    planned = Planned(VECTORS, objective="paired", steps=1, **options)
    model = planned.model
    assert not planned.plan.calibrates
    assert not model.sampler.solver.stochastic
    assert model.sampler.changed(evals=4).narrowed().sigma_max == model.denoiser.sigma_range[1]
    assert type(model.prior) is ss.priors.Isotropic


@pytest.mark.parametrize(
    "options", [{"objective": "paired", "solver": "ddpm"}, {"objective": 'paired:pairing="plain"'}]
)
def test_a_solver_that_is_named_and_an_objective_that_pairs_nothing_keep_fresh_noise(options):
    assert Planned(VECTORS, steps=1, **TINY, **options).model.sampler.solver.stochastic


@pytest.mark.slow
def test_optimal_transport_gives_the_datas_spread():
    data = np.random.default_rng(0).normal(size=(2000, 2))
    samples = Planned(data, objective="paired", steps=300, snapshots=0, **TINY).trained().result.sample(4000)
    assert samples.std(0).tolist() == pytest.approx([1, 1], abs=0.08)
