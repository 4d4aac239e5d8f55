"""A recipe is its paper's choices, and a choice that replaces one brings the defaults that suit it."""

import math
from dataclasses import dataclass

import pytest
import torch
from exact import double
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.recipes.design import Overrides, Tailoring, design

SIGMA = ss.schedules.IDDPM().sigmas[499]
VP_TIME = (math.sqrt(0.1**2 + 2 * 19.9 * math.log(1 + SIGMA**2)) - 0.1) / 19.9
VP_SCALE = (1 + SIGMA**2) ** -0.5
EDM_SCALE = (0.25 + SIGMA**2) ** -0.5
# c_skip, c_out, c_in, c_noise and lambda, from Table 1 of Karras et al. 2022.
TABLE_1 = {
    "vp": (1, -SIGMA, VP_SCALE, 999 * VP_TIME, SIGMA**-2),
    "ve": (1, SIGMA, 1, math.log(SIGMA / 2), SIGMA**-2),
    "iddpm": (1, -SIGMA, VP_SCALE, 499, SIGMA**-2),
    "edm": (
        0.25 * EDM_SCALE**2,
        SIGMA * 0.5 * EDM_SCALE,
        EDM_SCALE,
        math.log(SIGMA) / 4,
        (SIGMA * 0.5 * EDM_SCALE) ** -2,
    ),
}

TYPES = ["edm", "edm:sigma_data=1", "epsilon", "score", "scaled-score", "x0", "v", "flow", "flow-to-data"]
SIGMAS = torch.logspace(-0.5, 1.3, 20)


def tailored(name, data_sigma_max, **overrides):
    return design(name, Tailoring(data_sigma_max), Overrides(**overrides))


@pytest.mark.parametrize("name", TABLE_1)
def test_a_recipe_is_its_column_of_table_1(name):
    made = design(name)
    parts = made.preconditioning
    values = [part(SIGMA) for part in (parts.c_skip, parts.c_out, parts.c_in, parts.c_noise, made.objective.weight)]
    assert_close(torch.stack(values), double(*TABLE_1[name]))


@pytest.mark.parametrize(
    ("name", "solver", "span"),
    [
        ("vp", "Euler", (0.010486, 152.167)),
        ("ve", "Euler", (0.02, 100)),
        ("iddpm", "Euler", (0.006425, 80.2037)),
        ("edm", "Heun", (0.002, 80)),
    ],
)
def test_the_papers_sampler_has_the_papers_constants(name, solver, span):
    sampler = design(name).paper_sampler
    assert type(sampler.solver).__name__ == solver
    assert sampler.sigmas[[-2, 0]].tolist() == pytest.approx(span, rel=1e-4)


def test_edms_density_is_the_papers_unless_fitted_to_the_data():
    assert design("edm").objective.density == ss.densities.LogNormal(-1.2, 1.2)
    assert tailored("edm", 400.0).objective.density.mean > tailored("edm", 10.0).objective.density.mean


@pytest.mark.parametrize("override", [{"density": "log-uniform"}, {"weight": "min-snr"}, {"preconditioning": "v"}])
def test_one_choice_changes_alone(override):
    def choices(made):
        loss = {"density": made.objective.density, "weight": made.objective.weight}
        return {"preconditioning": made.preconditioning, "sampler": made.sampler, **loss}

    before, after = choices(tailored("edm", 40.0)), choices(tailored("edm", 40.0, **override))
    assert [name for name in before if before[name] != after[name]] == list(override)


def test_a_schedule_alone_brings_a_density_and_a_grid():
    class Square(ss.Schedule):
        t_min = 0.1

        def sigma(self, t):
            return 10 * t**2

    made = tailored("edm", 40.0, schedule=Square())
    assert_close(made.objective.density.quantile(double(0, 0.5, 1)), double(0.1, 3.025, 10))
    assert_close(made.sampler.changed(steps=3).sigmas, double(10, 3.025, 0.1, 0))


@dataclass(frozen=True)
class OwnNoise(ss.preconditioning.Preconditioning):
    def c_out(self, sigma):
        return -sigma


@pytest.mark.parametrize("recipe", ["edm", "vp", "flow"])
@pytest.mark.parametrize("name", [*(name for name in TYPES if name != "x0"), OwnNoise()], ids=str)
def test_no_noise_level_takes_over_the_loss_of_an_untrained_network(recipe, name):
    made = tailored(recipe, 30.0, preconditioning=name)
    skip = made.preconditioning.c_skip(SIGMAS)
    loss = made.objective.weight(SIGMAS) * ((1 - skip) ** 2 * 0.25 + (skip * SIGMAS) ** 2)
    assert loss.max() / loss.min() < 5


@pytest.mark.parametrize("options", [{}, {"schedule": "edm"}], ids=str)
@pytest.mark.parametrize("name", TYPES)
def test_the_networks_input_keeps_its_size(name, options):
    size = (
        tailored("edm", 30.0, preconditioning=name, **options).preconditioning.c_in(SIGMAS) * (SIGMAS**2 + 0.25).sqrt()
    )
    assert 0.4 < size.min() <= size.max() < 1.1


def test_x0_is_not_trained_at_the_lowest_noise_levels_alone():
    weight = tailored("edm", 30.0, preconditioning="x0").objective.weight(torch.tensor([0.002, 0.4]))
    assert weight[0] == weight[1]


@pytest.mark.parametrize("sigma_max", [30.0, 3000.0])
def test_epsilon_is_often_trained_where_the_class_is_decided(sigma_max):
    density = tailored("edm", sigma_max, preconditioning="epsilon").objective.density
    assert density.quantile(torch.tensor(0.5)) > 1.5
    assert density.quantile(torch.tensor([0.0, 1.0])).tolist() == pytest.approx([0.002, sigma_max], rel=0.01)


def test_what_was_chosen_is_kept():
    objective = tailored("edm", 30.0, preconditioning="epsilon", weight="edm", density="log-normal").objective
    assert (objective.weight, type(objective.density)) == (ss.weights.EDM(), ss.densities.LogNormal)
    assert tailored("ve", 30.0).preconditioning.c_in(SIGMAS).tolist() == [1] * len(SIGMAS)
