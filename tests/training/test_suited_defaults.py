"""A choice brings the defaults that suit it, unless they were chosen too."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from runs import train
from scipy.optimize import linear_sum_assignment

import sigmaspace as ss
from sigmaspace.maths.coupling import changes_coupling
from sigmaspace.maths.tensors import per_example
from sigmaspace.recipes.design import design

TINY = {"net": "mlp:width=32,blocks=2", "batch": 64}
TYPES = ["edm", "edm:sigma_data=1", "epsilon", "score", "scaled-score", "x0", "v", "flow", "flow-to-data"]
SIGMAS = torch.logspace(-0.5, 1.3, 20)


@dataclass(frozen=True)
class OwnNoise(ss.preconditioning.Preconditioning):
    def c_out(self, sigma):
        return -sigma


@pytest.mark.parametrize("recipe", ["edm", "vp", "flow"])
@pytest.mark.parametrize("name", [*(name for name in TYPES if name != "x0"), OwnNoise()], ids=str)
def test_no_noise_level_takes_over_the_loss_of_an_untrained_network(recipe, name):
    made = design(recipe, 30.0, preconditioning=name)
    skip = made.preconditioning.c_skip(SIGMAS)
    loss = made.objective.weight(SIGMAS) * ((1 - skip) ** 2 * 0.25 + (skip * SIGMAS) ** 2)
    assert loss.max() / loss.min() < 5


@pytest.mark.parametrize("options", [{}, {"schedule": "edm"}], ids=str)
@pytest.mark.parametrize("name", TYPES)
def test_the_networks_input_keeps_its_size(name, options):
    size = design("edm", 30.0, preconditioning=name, **options).preconditioning.c_in(SIGMAS) * (SIGMAS**2 + 0.25).sqrt()
    assert 0.4 < size.min() <= size.max() < 1.1


def test_x0_is_not_trained_at_the_lowest_noise_levels_alone():
    weight = design("edm", 30.0, preconditioning="x0").objective.weight(torch.tensor([0.002, 0.4]))
    assert weight[0] == weight[1]


@pytest.mark.parametrize("sigma_max", [30.0, 3000.0])
def test_epsilon_is_often_trained_where_the_class_is_decided(sigma_max):
    density = design("edm", sigma_max, preconditioning="epsilon").objective.density
    assert density.quantile(torch.tensor(0.5)) > 1.5
    assert density.quantile(torch.tensor([0.0, 1.0])).tolist() == pytest.approx([0.002, sigma_max], rel=0.01)


def test_what_was_chosen_is_kept():
    objective = design("edm", 30.0, preconditioning="epsilon", weight="edm", density="log-normal").objective
    assert (objective.weight, type(objective.density)) == (ss.weights.EDM(), ss.densities.LogNormal)
    assert design("ve", 30.0).preconditioning.c_in(SIGMAS).tolist() == [1] * len(SIGMAS)


@pytest.mark.slow
def test_epsilon_follows_a_class(tmp_path):
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 2, 1000)
    data = (2 * labels[:, None] - 1) + 0.2 * generator.normal(size=(1000, 16))
    model = train(data, tmp_path, labels=labels, preconditioning="epsilon", steps=150, **TINY)
    assert abs(model.sample(200, label="1").mean(1) - 1).median() < 0.2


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


@pytest.mark.slow
def test_a_coupling_brings_the_ode_from_pure_noise_unless_a_solver_is_named(tmp_path):
    data, options = np.random.default_rng(0).normal(size=(500, 2)), {"steps": 1, "batch": 16}
    train(data, tmp_path / "base", net=TINY["net"], **options)
    for name, more in {
        "new": {},
        "mixture": {"preconditioning": "mixture"},
        "tuned": {"init": tmp_path / "base"},
    }.items():
        model = train(data, tmp_path / name, objective="paired", **options, **more)
        assert not model.sampler.solver.stochastic
        assert model.sampler.changed(evals=4).narrowed().sigma_max == model.denoiser.sigma_range[1]
        assert type(model.prior) is ss.priors.Isotropic
    assert train(data, tmp_path / "named", objective="paired", solver="ddpm", **options).sampler.solver.stochastic
    assert train(data, tmp_path / "plain", objective='paired:pairing="plain"', **options).sampler.solver.stochastic


@pytest.mark.slow
def test_optimal_transport_gives_the_datas_spread(tmp_path):
    data = np.random.default_rng(0).normal(size=(2000, 2))
    samples = train(data, tmp_path, objective="paired", steps=300, **TINY).sample(4000)
    assert samples.std(0).tolist() == pytest.approx([1, 1], abs=0.08)


@pytest.mark.parametrize("name", ["epsilon", "scaled-score"])
def test_a_run_with_such_defaults_repeats_from_its_config(tmp_path, name):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(99, 2)))
    train(tmp_path / "data.npy", tmp_path / "first", preconditioning=name, steps=2, **TINY)
    again = ss.train(config=tmp_path / "first/config.toml", out=tmp_path / "again", quiet=True)
    assert torch.equal(again.sample(4), ss.load(tmp_path / "first").sample(4))
