import csv

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.studies import convergence, quality
from sigmaspace.studies.catalogue import STUDIES

pytestmark = pytest.mark.usefixtures("brief_validation")
GAUSSIAN = ss.GaussianMixture([[0.0, 0.0]], 0.5)


def column(rows, name, **where):
    return [row[name] for row in rows if where.items() <= row.items()]


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are filled, but not laid out or rendered, which is most of their cost."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.mark.slow
def test_every_study_of_a_trained_model_writes_its_numbers_beside_its_figure(trained, tmp_path, monkeypatch):
    # Each line has only its ends.
    monkeypatch.setattr(convergence, "DECAY_BUDGETS", (8, 16))
    monkeypatch.setattr(convergence, "BUDGETS", (5, 65))
    monkeypatch.setattr(convergence, "RHOS", (1, 30))
    monkeypatch.setattr(quality, "CHURNS", (0, 7))
    monkeypatch.setattr(quality, "DRIFT_ROUNDS", quality.ROUNDS_PER_MEASUREMENT)
    monkeypatch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 2**8)
    with pytest.warns(ss.Notice, match="own samples stand in"):
        results = ss.study(ss.load(trained), tmp_path, n=8, quiet=True)
    for name in STUDIES:
        with (tmp_path / f"{name}.csv").open() as file:
            written = list(csv.DictReader(file))
        last = list(written[0])[-1]
        assert [float(row[last]) for row in written] == pytest.approx(column(results[name], last), rel=1e-6)
        with Image.open(tmp_path / f"{name}.png") as figure:
            assert len(figure.getcolors(2**24)) > 100
    errors = column(results["solvers"], "error", solver="unipc")
    assert errors[-1] < errors[0] / 10


@pytest.mark.slow
def test_models_are_compared_on_data(run, refused, trained, pictures, tmp_path, unrendered, monkeypatch):
    monkeypatch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 2**8)
    np.save(tmp_path / "data.npy", pictures)
    untrained = tmp_path / "$\\untrained$"
    ss.train(pictures, untrained, steps=1, net="unet:width=16", preconditioning="edm", quiet=True)
    assert "--data" in refused("study", trained, untrained, "--out", tmp_path / "study")
    run("study", trained, untrained, "--data", tmp_path / "data.npy", "--out", tmp_path / "study")
    with (tmp_path / "study/quality.csv").open() as file:
        distances = {row["model"]: float(row["distance"]) for row in csv.DictReader(file)}
    assert distances[str(trained)] < distances[str(untrained)] / 1.5


def test_only_what_a_study_wrote_is_replaced(run, refused, tmp_path, unrendered, monkeypatch):
    monkeypatch.setattr(convergence, "DECAY_BUDGETS", (8, 16))
    study = ["study", "--only", "decay", "--out", tmp_path]
    run(*study)
    assert "pass --overwrite" in refused(*study)
    run(*study, "--overwrite")
    (tmp_path / "decay.csv").write_text("mine")
    assert "not even --overwrite" in refused(*study, "--overwrite")
    assert (tmp_path / "decay.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 10**9}, "Lower -n"),
        ({"n": 1}, "Raise -n"),
        ({"seed": -1}, "seed must be from 0"),
        ({"data": np.full((8, 2), 1e200)}, "standard deviations from"),
    ],
)
def test_what_cannot_be_studied_is_refused(tmp_path, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.study(GAUSSIAN, tmp_path, only=["paths"], quiet=True, **options)
