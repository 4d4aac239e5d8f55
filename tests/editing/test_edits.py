import csv

import numpy as np
import pytest
import torch
from exact import MIXTURE
from PIL import Image
from runs import train

import sigmaspace as ss

COVARIANCE = np.array([[1, 0.8, -0.5], [0.8, 1, -0.3], [-0.5, -0.3, 1]])


def conditional(known):
    """The mean and the standard deviations of the other columns, given the first."""
    rest = COVARIANCE[1:, 1:] - np.outer(COVARIANCE[0, 1:], COVARIANCE[0, 1:])
    return known * COVARIANCE[0, 1:], np.sqrt(rest.diagonal())


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 20_000)
    np.savetxt(path := tmp_path_factory.mktemp("table") / "data.csv", rows, "%.5f", ",", header="a,b,c", comments="")
    return path


@pytest.fixture(scope="module")
def gaussian(table):
    """Its network has all but not moved, so the model is the Gaussian that was fitted to the table."""
    train(table, table.parent / "run", steps=1, lr=1e-9, net="mlp:width=8,blocks=1", preconditioning="mixture")
    return table.parent / "run"


def test_filling_in_gives_the_true_conditional(gaussian):
    filled, (mean, std) = ss.load(gaussian).inpaint([[1.5, np.nan, np.nan]], n=600).numpy(), conditional(1.5)
    assert (filled[:, 0] == 1.5).all()
    assert filled[:, 1:].mean(0) == pytest.approx(mean, rel=0.1)
    assert filled[:, 1:].std(0) == pytest.approx(std, rel=0.1)


def test_filling_in_gives_each_mode_its_share():
    mixture = ss.GaussianMixture([[0.5, -1.0], [0.1, 1.0]], [0.25, 0.1], [0.7, 0.3])
    upper = ss.Model(mixture, ss.Codec((2,))).inpaint([[0.1, np.nan]], n=500)[:, 1] > 0
    densities = np.array([0.7 / 0.25 * np.exp(-((0.4 / 0.25) ** 2) / 2), 0.3 / 0.1])
    assert float(upper.double().mean()) == pytest.approx(densities[1] / densities.sum(), abs=0.06)


def test_a_table_comes_back_with_its_other_columns_and_its_known_cells(gaussian, run, tmp_path):
    (tmp_path / "gaps.csv").write_text("who;C;b;a\n=ann;0,123456789012;;1\nbo;NA;2;-0,5\n")
    run("edit", gaussian, tmp_path / "gaps.csv", "--out", tmp_path / "out.csv", "-n", 2, "--evals", 40)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines(), delimiter=";")
    assert header == ["who", "C", "b", "a"]
    assert [(row[0], row[3]) for row in rows] == [("=ann", "1")] * 2 + [("bo", "-0,5")] * 2
    assert rows[0][1] == "0,123456789012"
    assert float(rows[0][2].replace(",", ".")) != float(rows[1][2].replace(",", "."))


def test_a_masked_half_is_filled_in_to_match_the_other(trained, pictures, run, tmp_path):
    (tmp_path / "in").mkdir()
    for name, picture in {"a.png": pictures[0], "b.png": pictures[-1]}.items():
        Image.fromarray(np.hstack([picture[:, :4], 255 - picture[:, 4:]])).save(tmp_path / "in" / name)
    Image.fromarray(np.tile(np.arange(16) >= 8, (16, 1))).save(tmp_path / "mask.png")
    run("edit", trained, tmp_path / "in", "--mask", tmp_path / "mask.png", "--evals", 60, "--out", tmp_path / "s.npy")
    filled = np.load(tmp_path / "s.npy")
    assert np.array_equal(filled[..., :4], pictures[[0, -1], :, :4])
    assert filled[..., 4:].mean((1, 2)) == pytest.approx([60, 190], abs=15)


def test_variations_stray_further_as_the_strength_rises(trained, pictures):
    model = ss.load(trained)
    changes = [
        np.abs(model.sdedit(pictures[:1], s, n=16).numpy() - pictures[0].astype(int)).mean() for s in (0.05, 0.4, 1)
    ]
    assert changes[0] < 4 < changes[1] < 20 < changes[2]


def test_an_interpolation_runs_from_one_input_to_the_other():
    ends = np.array([[-0.6, 0.3], [0.3, 0.7]], np.float32)
    model = ss.Model(MIXTURE, ss.Codec((2,)))
    path = model.interpolate(ends[:1], ends[1:], n=6, steps=64)
    assert path[[0, -1]].numpy() == pytest.approx(ends, abs=0.02)
    noise = model.invert(path, steps=64)
    turns = torch.cosine_similarity(noise[1:], noise[:-1]).acos()
    assert (turns > 0.05).all()
    assert float(turns.sum()) == pytest.approx(float(torch.cosine_similarity(noise[0], noise[-1], 0).acos()), rel=0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("", "nothing to inpaint"), ("--strength 2", "at most 1"), ("--strength 0.5 --mask m.npy", "only one of")],
)
def test_an_unclear_edit_is_refused(gaussian, table, refused, tmp_path, flags, message):
    assert message in refused("edit", gaussian, table, "--out", tmp_path / "s.csv", *flags.split())


@pytest.mark.slow
def test_given_columns_are_a_condition_for_sampling_tuning_and_scoring(table, tmp_path):
    model = train(table, tmp_path, condition_columns=["a"], steps=500, net="mlp:width=32,blocks=2")
    samples, (mean, std) = model.sample(2000, condition=[[1.5]]).numpy(), conditional(1.5)
    assert samples.mean(0) == pytest.approx(mean, rel=0.1)
    assert samples.std(0) == pytest.approx(std, rel=0.1)
    assert model.sample(500, condition=[[1.5]], guidance=2)[:, 0].mean() > 1.15 * mean[0]
    report = ss.tune(model, 4, condition=[[1.5], [0.0], [-1.0]], teachers=64, trials=2, quiet=True).report
    assert report["tuned"]["error"] < report["untuned"]["error"]
    (few := tmp_path / "few.csv").write_text("\n".join(table.read_text().splitlines()[:1001]))
    entropy = np.log2((2 * np.pi * np.e) ** 2 * np.linalg.det(COVARIANCE)) / 4
    assert ss.likelihood(model, few, method="ode", quiet=True).bits_per_dim == pytest.approx(entropy, abs=0.08)


@pytest.mark.slow
def test_paired_images_are_matched_by_name_and_enlarged(tmp_path, pictures, run, refused):
    for folder in ("large", "small"):
        (tmp_path / folder).mkdir()
    for index, picture in enumerate(pictures[::4]):
        Image.fromarray(picture).save(tmp_path / f"large/{index:02}.png")
        Image.fromarray(picture[::2, ::2]).save(tmp_path / f"small/{index:02}.tif")
    command = ["train", tmp_path / "large", "--condition", tmp_path / "small", "--steps", 100, "--net", "unet:width=16"]
    run(*command, "--batch", 16, "--out", tmp_path / "run")
    with pytest.warns(ss.Notice, match="resized"):
        samples = ss.load(tmp_path / "run").sample(condition=tmp_path / "small")
    assert torch.equal(samples.double().mean((1, 2)) > 125, torch.arange(16) >= 8)
    assert "--condition" in refused("sample", tmp_path / "run", "--out", tmp_path / "s.npy")
    (tmp_path / "small/03.tif").rename(tmp_path / "small/three.tif")
    assert "1 examples have no partner: 03. 1 conditions have no partner: three." in refused(
        *command, "--out", tmp_path / "other"
    )


def test_inpainting_takes_its_labels_as_an_array(trained, pictures):
    model, labels = ss.load(trained), ["dark", "bright"]
    results = [model.inpaint(pictures[:2], np.eye(8), label=kind(labels), evals=4) for kind in (list, np.array)]
    assert torch.equal(*results)
