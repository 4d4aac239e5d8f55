import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch):
    """The pilot only chooses among true bounds, and would be most of the work for so few dimensions."""
    monkeypatch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 2**10)


def score(model, data, method="elbo", **options):
    return ss.likelihood(model, data, method, quiet=True, **options)


def test_the_command_ranks_an_outlier_by_its_file_name(run, trained, pictures, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for index in range(28, 34):
        Image.fromarray(pictures[index]).save(folder / f"{index}.png")
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(folder / "=odd.png")
    printed = run("likelihood", trained, folder, "--json", "--error", 0.2, "--out", tmp_path / "scores.csv")
    result = json.loads(printed.splitlines()[0])
    with (tmp_path / "scores.csv").open() as file:
        scores = {row["example"]: float(row["bits_per_dim"]) for row in csv.DictReader(file)}
    assert max(scores, key=scores.get) == "'=odd.png"
    assert (result["method"], result["bits_per_dim"]) == ("elbo", pytest.approx(np.mean(list(scores.values()))))


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (np.zeros((2, 8, 9), np.uint8), "", "uint8 of shape (8, 9), but the model's are uint8 of shape (8, 8)"),
        (np.zeros((2, 8, 8), np.uint16), "", "uint16 of shape (8, 8), but the model's are uint8"),
        (np.zeros((2, 8, 8), np.uint8), "--method ode --steps 10", "no use for --steps"),
        (np.zeros((2, 8, 8), np.uint8), "--sigma-min 1e-6", "lie within 0.002"),
        (np.zeros((2, 8, 8), np.uint8), "--paper --decoder vdm", "its own steps, decoder and ends"),
        (np.zeros((2, 8, 8), np.uint8), "--seed -1", "--seed must be from 0"),
        (np.zeros((2, 8, 8), np.uint8), f"--seed {10**30}", "--seed must be from 0"),
        (np.zeros((2, 8, 8), np.uint8), "--steps 1000000000", "at most 1,000,000 steps"),
        (np.zeros((2, 8, 8), np.uint8), "--method ode --hutchinson-vectors 1000000000", "Lower --hutchinson-vectors"),
        (np.zeros((2, 8, 8), np.uint8), "--method ode --tolerance 1e-20", "Raise --tolerance"),
    ],
)
def test_what_cannot_be_scored_is_refused(refused, trained, tmp_path, data, flags, message):
    np.save(tmp_path / "data.npy", data)
    assert message in refused("likelihood", trained, tmp_path / "data.npy", *flags.split())


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.full(2, 2.0**63), "too large a number"),
        (np.full(2, 1e30), "too large a number"),
        (np.full(2, 2**63, np.uint64), "no class '9223372036854775808'"),
        (np.array(["9" * 5000] * 2), "no class '999"),
        (np.array([b"\xff"] * 2), "no class"),
        (np.zeros(2, complex), "names or whole numbers"),
        (np.arange(50_001), "past the limit of 50,000"),
    ],
)
def test_labels_that_name_no_class_are_refused(trained, labels, message):
    with pytest.raises(ss.InputError, match=message):
        score(ss.load(trained), np.zeros((len(labels), 8, 8), np.uint8), labels=labels)


def test_the_scores_never_replace_an_input(refused, trained, pictures, tmp_path):
    run, data, labels = shutil.copytree(trained, tmp_path / "run"), tmp_path / "data.npy", tmp_path / "labels.csv"
    np.save(data, pictures[:2])
    labels.write_text("dark\nbright\n")
    for out in (data, labels, run / "model.safetensors", run, data / "scores.csv"):
        before = out.is_file() and out.read_bytes()
        assert "--out" in refused("likelihood", run, data, "--labels", labels, "--out", out, "--overwrite")
        assert before == (out.is_file() and out.read_bytes())


def test_a_model_with_no_null_class_is_scored_only_with_labels(trained, pictures, tmp_path):
    model = ss.load(trained)
    model.has_null_condition = False
    with pytest.raises(ss.InputError, match="Give them with --labels"):
        score(model, pictures)
    assert ss.evaluate(model, pictures, features="values", evals=1, quiet=True).reference.shape == (32, 8, 8)
    with pytest.warns(ss.Notice, match="stand in"):
        assert len(ss.study(model, tmp_path, only=["loss"], n=4, quiet=True)["loss"]) == 32


def test_columns_with_a_point_mass_are_named():
    plain, wet = np.random.default_rng(0).normal(size=(2, 200))
    data = np.stack([plain, wet.clip(0), (plain > 0) + 0.5], axis=1)
    model = ss.Model(ss.GaussianMixture([[0.0] * 3], 0.5), ss.Codec.fit(data))
    assert "depends on --sigma-min. They are in: x1, x2." in str(score(model, data, max_draws=2))
