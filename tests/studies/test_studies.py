"""Each study's numbers, against closed forms."""

import math

import pytest
from exact import seeded

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.studies import convergence, processes, quality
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
    assert choose_studies(None, [model, model], has_data=True) == ["schedules", "loss", "terms", "steps", "quality"]
    with pytest.raises(ss.InputError, match="takes one model"):
        choose_studies(["drift"], [model, model], has_data=True)
