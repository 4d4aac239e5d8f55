"""Each study's numbers, against closed forms."""

import math

import pytest
from exact import seeded

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.studies import convergence, flows, processes, quality
from sigmaspace.studies.catalogue import STUDIES, choose_studies
from sigmaspace.studies.subject import Subject

GAUSSIAN = ss.GaussianMixture([[0.0, 0.0]], 0.5)


def column(rows, name, **where):
    return [row[name] for row in rows if where.items() <= row.items()]


def gaussian(count):
    """The exact model of Gaussian data, with `count` examples in each half."""
    model = ss.Model(GAUSSIAN, ss.Codec((2,)), objective=ss.DenoisingLoss())
    data = Dataset(GAUSSIAN.sample(2 * count, seeded(1)).numpy())
    return Subject.of("gaussian", ScoredData.of(model, data), count, seed=0)


def test_decay_has_the_errors_of_the_two_rules(monkeypatch):
    monkeypatch.setattr(convergence, "DECAY_BUDGETS", (8, 16, 128))
    for row in convergence.decay().rows:
        steps = row["evaluations"] // (2 if row["solver"] == "heun" else 1)
        factor = 1 - 2 / steps + (2 / steps**2 if row["solver"] == "heun" else 0)
        assert row["error"] == pytest.approx(abs(factor**steps - math.exp(-2)), rel=1e-6)


def test_the_solvers_errors_fall_at_their_orders(monkeypatch):
    monkeypatch.setattr(convergence, "names_without_options", lambda kind: ["euler", "heun"])
    rows = convergence.solvers(gaussian(16)).rows
    for solver, order in (("euler", 1), ("heun", 2)):
        coarse, fine = column(rows, "error", solver=solver)[-2:]
        assert math.log2(coarse / fine) == pytest.approx(order, abs=0.25)


def test_the_ideal_loss_on_gaussian_data_is_one_and_the_density_is_edms():
    rows = quality.loss([gaussian(2048)]).rows
    assert column(rows, "loss") == pytest.approx([1] * len(rows), abs=0.07)
    for row in rows:
        expected = math.exp(-((math.log(row["sigma"]) + 1.2) ** 2) / (2 * 1.2**2)) / (1.2 * math.sqrt(2 * math.pi))
        assert row["training_density"] == pytest.approx(expected, abs=0.003)


def test_the_odes_paths_follow_the_marginals_spread():
    rows = processes.paths(gaussian(16)).rows
    path = [row for row in rows if row["panel"] == "ODE, vp" and row["path"] == 0]
    standardised = [row["x"] * math.sqrt((1 + row["sigma"] ** 2) / (0.25 + row["sigma"] ** 2)) for row in path]
    assert standardised == pytest.approx([standardised[0]] * len(path), rel=0.01)


def test_an_exact_denoiser_hardly_drifts_but_for_extra_noise(monkeypatch):
    monkeypatch.setattr(quality, "ROUNDS_PER_MEASUREMENT", quality.DRIFT_ROUNDS)
    rows = quality.drift(gaussian(2048)).rows
    plain, louder = (column(rows, "relative_spread", noise=f"S_noise {s}")[-1] for s in (1, 1.007))
    assert plain == pytest.approx(1, abs=0.03)
    assert louder / plain == pytest.approx(1.007, abs=0.001)


def test_several_models_get_only_the_studies_that_compare():
    model = gaussian(4).model
    assert choose_studies(None, [model], has_data=False) == list(STUDIES)
    comparing = ["schedules", "loss", "terms", "steps", "quality", "flows"]
    assert choose_studies(None, [model, model], has_data=True) == comparing
    with pytest.raises(ss.InputError, match="takes one model"):
        choose_studies(["drift"], [model, model], has_data=True)


def test_one_euler_step_collapses_a_gaussian_and_more_converge_at_first_order():
    errors = column(flows.flows([gaussian(512)]).rows, "error")
    # One step gives the mean, so its error is the mean length of a sample over the root of its two dimensions.
    assert errors[0] == pytest.approx(0.5 * math.sqrt(math.pi) / 2, rel=0.07)
    assert errors[-2] / errors[-1] == pytest.approx(2, rel=0.1)


def test_a_coupled_model_has_no_studies_that_add_noise():
    model = ss.Model(GAUSSIAN, ss.Codec((2,)), coupling="optimal-transport")
    assert set(STUDIES) - set(choose_studies(None, [model], has_data=False)) == {"churn", "drift"}
    with pytest.raises(ss.InputError, match="independent of the data"):
        choose_studies(["churn"], [model], has_data=False)
