import math

import pytest
import torch
from exact import double
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.recipes.design import design

SIGMA = ss.schedules.IDDPM().sigmas[499]
VP_TIME = (math.sqrt(0.1**2 + 2 * 19.9 * math.log(1 + SIGMA**2)) - 0.1) / 19.9
VP_SCALE, EDM_SCALE = (1 + SIGMA**2) ** -0.5, (0.25 + SIGMA**2) ** -0.5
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


@pytest.mark.parametrize("name", TABLE_1)
def test_a_recipe_is_its_column_of_table_1(name):
    made = design(name, None)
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
    sampler = design(name, None).paper_sampler
    assert type(sampler.solver).__name__ == solver
    assert sampler.sigmas[[-2, 0]].tolist() == pytest.approx(span, rel=1e-4)


def test_edms_density_is_the_papers_unless_fitted_to_the_data():
    assert design("edm", None).objective.density == ss.densities.LogNormal(-1.2, 1.2)
    assert design("edm", 400.0).objective.density.mean > design("edm", 10.0).objective.density.mean


@pytest.mark.parametrize("override", [{"density": "log-uniform"}, {"weight": "min-snr"}, {"preconditioning": "v"}])
def test_one_choice_changes_alone(override):
    def choices(made):
        loss = {"density": made.objective.density, "weight": made.objective.weight}
        return {"preconditioning": made.preconditioning, "sampler": made.sampler, **loss}

    before, after = choices(design("edm", 40.0)), choices(design("edm", 40.0, **override))
    assert [name for name in before if before[name] != after[name]] == list(override)


def test_a_schedule_alone_brings_a_density_and_a_grid():
    class Square(ss.Schedule):
        t_min = 0.1

        def sigma(self, t):
            return 10 * t**2

    made = design("edm", 40.0, schedule=Square())
    assert_close(made.objective.density.quantile(double(0, 0.5, 1)), double(0.1, 3.025, 10))
    assert_close(made.sampler.changed(steps=3).sigmas, double(10, 3.025, 0.1, 0))
