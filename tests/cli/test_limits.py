"""Sizes that cannot work, and files that are not what they claim, get a message and take no memory."""

import json
import shlex

import numpy as np
import pytest
import torch
from marks import slow_except
from PIL import Image
from safetensors.torch import save_file

import sigmaspace as ss
from sigmaspace.store import tensorfile

pytestmark = pytest.mark.usefixtures("blank_previews")

BILLION = 10**9


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pictures):
    folder = tmp_path_factory.mktemp("limits")
    np.save(folder / "rows.npy", np.random.default_rng(0).normal(size=(64, 2)))
    np.save(folder / "pictures.npy", pictures)
    ss.train(folder / "rows.npy", folder / "run", steps=2, batch=4, quiet=True)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 2**34}))


TRAIN, SAMPLE = "train rows.npy --steps 1", "sample run"
MANY_LAYERS = f"{TRAIN} --net mlp:blocks=1000000"
REFUSALS = {
    f"{TRAIN} --net mlp:width=100000": "too large to train",
    MANY_LAYERS: "too large to train",
    f"{TRAIN} --net mlp:width={'[' * 5000}": "Cannot read the option",
    f"{TRAIN} --net {'[' * 5000}": "no network named",
    f"{TRAIN} --net mlp:shape=[5]": "loss cannot be computed",
    f"{TRAIN} --net mlp:noise_span=[1]": "loss cannot be computed",
    f"{TRAIN} --preconditioning edm:sigma_data=1e300": "cannot be",
    f"{TRAIN} --weight min-snr:gamma=1e300": "cannot be",
    f"{TRAIN} --recipe vp --schedule cosine:offset=-1": "offset",
    f"{TRAIN} --batch {BILLION}": "Lower --batch",
    f"{TRAIN} --recipe vdm --timesteps {10**30}": "timesteps can be at most",
    f"{TRAIN} --lr 1e300": "lr can be at most",
    f"{TRAIN} --std 1e-25": "standardised data overflows",
    f"{TRAIN} --mean 1e40": "standardised data overflows",
    f"{TRAIN} --seed -1": "seed must be from 0",
    "train pictures.npy --steps 1 --net unet:dropout=1.5": "dropout must be",
    f"{SAMPLE} --steps {BILLION}": "at most 1,000,000",
    f"{SAMPLE} --evals {BILLION}": "at most 1,000,000",
    f"{SAMPLE} -n {BILLION}": "Lower -n",
    f"{SAMPLE} -n {BILLION // 10} --batch {BILLION}": "Lower --batch",
    f"{SAMPLE} --seed -1": "seed must be from 0",
    f"{SAMPLE} --solver heun --s-churn 1 --s-tmin nan": "s_tmin",
    f"edit run rows.npy --strength 0.5 -n {BILLION}": "Lower -n",
    f"tune run --evals 3 --teachers {BILLION}": "Lower --teachers",
    f"study run -n {BILLION}": "Lower -n",
    "study run --seed -1": "seed must be",
    "sample runs/lr--3": "runs/lr--3 is not a path",
}


@pytest.mark.parametrize("line", slow_except(REFUSALS, *REFUSALS.keys() - {MANY_LAYERS}), ids=lambda line: line[:70])
def test_what_cannot_work_gets_one_short_message(line, refused, tmp_path):
    printed = refused(*shlex.split(line), "--out", tmp_path / "out.npy")
    assert REFUSALS[line] in printed
    assert printed.count("\n") == 1 and len(printed) < 400
    assert not any(tmp_path.iterdir())


def test_half_of_a_launchers_environment_is_named(refused, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "but not RANK" in refused("sample", "run", "--out", "samples.npy")


@pytest.mark.parametrize("command", ["evaluate", "likelihood"])
def test_scoring_refuses_a_negative_seed(command, refused):
    assert "seed must be" in refused(command, "run", "rows.npy", "--seed", -1)


def test_a_limit_that_is_never_reached_changes_nothing(run, tmp_path):
    run("train", "rows.npy", "--out", tmp_path / "run", "--steps", 2, "--batch", 4, "--micro-batch", 10**400)
    assert torch.equal(ss.load(tmp_path / "run").sample(2), ss.load("run").sample(2))


def test_an_average_of_no_length_is_the_weights(tmp_path):
    model = ss.train("rows.npy", tmp_path, steps=3, batch=4, ema=1e-300, quiet=True)
    torch.testing.assert_close(model.state_dict(), ss.load(tmp_path, ema=0).state_dict())


@pytest.mark.parametrize(
    "metadata", ["[]", "null", "{}", '{"format": "model", "version": "1", "content": 1}', "[" * 5000]
)
def test_metadata_of_another_form_is_refused(metadata, refused, tmp_path):
    save_file({"x": torch.zeros(1)}, tmp_path / "model.safetensors", {"sigmaspace": metadata})
    assert "not a sigmaspace model" in refused("sample", tmp_path / "model.safetensors", "--out", tmp_path / "out.npy")


@pytest.mark.parametrize("change", [{"width": 50_000}, {"blocks": 900_000}, {"classes": 999_999, "width": 4096}])
def test_a_file_cannot_ask_for_a_network_far_larger_than_its_weights(change, folder, tmp_path):
    description, weights = tensorfile.read(folder / "run/model.safetensors", "model")
    description["network"]["options"] |= change
    tensorfile.write(tmp_path / "model.safetensors", "model", description, weights)
    with pytest.raises(ss.InputError, match="far larger than its weights"):
        ss.load(tmp_path / "model.safetensors")


def test_control_characters_in_names_never_reach_the_terminal(run, refused, tmp_path, pictures):
    name, model = "a\x1b[2J", tmp_path / "run\x1b[2J"
    for index, picture in enumerate(pictures[:8]):
        (place := tmp_path / "data" / (name if index % 2 else "b")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(place / f"{name}{index}.png")
    outputs = [
        run("train", tmp_path / "data", "--out", model, "--steps", 1, "--batch", 2),
        run("sample", model, "--out", tmp_path / name, "-n", 1, "--steps", 1),
        run("export", model, "--out", tmp_path / f"{name}.safetensors"),
        refused("sample", model, "--out", tmp_path / "out", "--class", "c"),
    ]
    assert all("\\x1b[2J" in printed and "\x1b" not in printed for printed in outputs)


def test_a_record_of_another_form_is_named(refused, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": "run", "version": 1, "content": []}))
    assert "run.json is damaged" in refused("train", "rows.npy", "--out", tmp_path)
