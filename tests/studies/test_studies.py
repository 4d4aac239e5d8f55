import csv
import math

import numpy as np
import pytest
import torch
from exact import normal
from matplotlib.figure import Figure
from PIL import Image

import sigmaspace as ss
from sigmaspace.scoring.wasserstein import distance
from sigmaspace.studies.figures import Lines, Result
from sigmaspace.studies.study import STUDIES

pytestmark = pytest.mark.usefixtures("brief_validation")

GAUSSIAN = ss.GaussianMixture([[0.0, 0.0]], 0.5)


def column(rows, name, **where):
    return [row[name] for row in rows if where.items() <= row.items()]


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, ss.study(GAUSSIAN, folder, n=2048, quiet=True)


@pytest.fixture
def rows(studied):
    return studied[1]


def test_each_study_writes_its_numbers_beside_its_figure(studied):
    folder, results = studied
    for name in STUDIES:
        with (folder / f"{name}.csv").open() as file:
            written = list(csv.DictReader(file))
        last = list(written[0])[-1]
        assert [float(row[last]) for row in written] == pytest.approx(column(results[name], last), rel=1e-6)
        assert len(Image.open(folder / f"{name}.png").getcolors(2**24)) > 100


def test_decay_has_the_errors_of_the_two_rules(rows):
    for row in rows["decay"]:
        steps = row["evaluations"] // (2 if row["solver"] == "heun" else 1)
        factor = 1 - 2 / steps + (2 / steps**2 if row["solver"] == "heun" else 0)
        assert row["error"] == pytest.approx(abs(factor**steps - math.exp(-2)), rel=1e-6)


def test_the_solvers_errors_fall_at_their_orders(rows):
    for solver, order in (("euler", 1), ("heun", 2)):
        coarse, fine = column(rows["solvers"], "error", solver=solver)[-2:]
        assert math.log2(coarse / fine) == pytest.approx(order, abs=0.25)


def test_the_ideal_loss_on_gaussian_data_is_one_and_the_density_is_edms(rows):
    assert column(rows["loss"], "loss") == pytest.approx([1] * len(rows["loss"]), abs=0.07)
    for row in rows["loss"]:
        expected = math.exp(-((math.log(row["sigma"]) + 1.2) ** 2) / (2 * 1.2**2)) / (1.2 * math.sqrt(2 * math.pi))
        assert row["training_density"] == pytest.approx(expected, abs=0.003)


def test_the_odes_paths_follow_the_marginals_spread(rows):
    path = [row for row in rows["paths"] if row["panel"] == "ODE, vp" and row["path"] == 0]
    standardised = [row["x"] * math.sqrt((1 + row["sigma"] ** 2) / (0.25 + row["sigma"] ** 2)) for row in path]
    assert standardised == pytest.approx([standardised[0]] * len(path), rel=0.01)


def test_an_exact_denoiser_hardly_drifts_but_for_extra_noise(rows):
    plain, louder = (column(rows["drift"], "relative_spread", noise=f"S_noise {s}")[-1] for s in (1, 1.007))
    assert plain == pytest.approx(1, abs=0.03)
    assert louder / plain == pytest.approx(1.007, abs=0.001)


def test_the_distance_of_a_shift_is_its_mean_projection():
    x = normal(100, 2)
    assert distance(x, x + torch.tensor([3.0, 4.0])) == pytest.approx(5 * 2 / math.pi, rel=0.06)


def test_the_distance_sees_texture():
    a, b = normal(2, 64, 1, 12, 12)
    blocky = b[..., :6, :6].repeat_interleave(2, 2).repeat_interleave(2, 3)
    assert distance(a, blocky) > 4 * distance(a, b)


@pytest.mark.slow
def test_models_are_compared_on_data(run, refused, trained, pictures, tmp_path):
    np.save(tmp_path / "data.npy", pictures)
    untrained = tmp_path / "$\\untrained$"
    ss.train(pictures, untrained, steps=1, net="unet:width=16", preconditioning="edm", quiet=True)
    assert "--data" in refused("study", trained, untrained, "--out", tmp_path / "study")
    run("study", trained, untrained, "--data", tmp_path / "data.npy", "--out", tmp_path / "study")
    with (tmp_path / "study/quality.csv").open() as file:
        distances = {row["model"]: float(row["distance"]) for row in csv.DictReader(file)}
    assert distances[str(trained)] < distances[str(untrained)] / 1.5


@pytest.mark.slow
def test_every_study_takes_a_trained_model_without_data(trained, tmp_path):
    results = ss.study(ss.load(trained), tmp_path, n=8, quiet=True)
    errors = column(results["solvers"], "error", solver="unipc")
    assert errors[-1] < errors[0] / 10


def test_only_what_a_study_wrote_is_replaced(run, refused, tmp_path):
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
        ({"seed": -1}, "--seed"),
        ({"data": np.full((8, 2), 1e200)}, "standard deviations from"),
    ],
)
def test_what_cannot_be_studied_is_refused(tmp_path, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.study(GAUSSIAN, tmp_path, only=["paths"], quiet=True, **options)


def test_errors_that_are_all_zero_can_be_drawn():
    result = Result([{"by": "a", "x": x, "y": 0.0} for x in (1, 2)], Lines("", "by", "x", ["y"], log=["x", "y"]))
    result.draw(figure := Figure(), result.rows)
    assert (figure.axes[0].get_xscale(), figure.axes[0].get_yscale()) == ("log", "linear")
