"""Neither a run nor a job on its model replaces the user's files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import PLAIN, VECTORS, assert_same_weights, train

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def put(name, content=b"mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


@pytest.fixture(autouse=True)
def in_a_folder_with_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("vectors.npy", VECTORS)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(VECTORS, folder, steps=1, **PLAIN)
    return folder


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=["plain", "overwrite"])
@pytest.mark.parametrize(
    "name", ["metrics.csv", "model.safetensors", "preview.png", "run.json", "checkpoints/step-0000002.safetensors"]
)
def test_a_users_file_with_the_name_of_a_runs_is_never_replaced(refused, name, flags):
    put(f"mine/{name}")
    printed = refused("train", "vectors.npy", "--out", "mine", "--steps", 2, *flags)
    assert f"{Path('mine', name)} is in the way" in printed
    assert contents("mine") == {Path("mine", name): b"mine"}


def test_one_of_our_models_that_a_user_keeps_outside_a_run_is_theirs(finished):
    put("mine/model.safetensors", kept := (finished / "model.safetensors").read_bytes())
    with pytest.raises(ss.InputError, match="is in the way"):
        train(VECTORS, "mine", steps=2, overwrite=True)
    assert contents("mine") == {Path("mine/model.safetensors"): kept}


def test_a_users_other_files_outlive_starting_extending_and_replacing():
    names = ["checkpoints/step-500.safetensors", "snapshots/step-9.safetensors", "previews/step-9.png"]
    for name in [*names, ".download.partial", ".notes.123.partial", "model-4-steps.safetensors"]:
        put(f"mine/{name}")
    before = contents("mine")
    short = train(VECTORS, "mine", steps=4, overwrite=True, keep=1, **PLAIN)
    train(VECTORS, "mine", steps=8, keep=1)
    assert_same_weights(ss.load("mine/model-4-steps-2.safetensors", device="cpu"), short)
    train(VECTORS, "mine", steps=2, overwrite=True, **PLAIN)
    assert contents("mine").items() >= before.items()


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=["plain", "overwrite"])
@pytest.mark.parametrize(
    ("data", "out"), [("mine/metrics.csv", "mine"), ("photos", "photos"), ("photos", "photos/cats"), ("link", "photos")]
)
def test_a_run_is_never_mixed_with_its_data(refused, pictures, data, out, flags):
    put("mine/metrics.csv", b"a,b\n1,2\n3,5\n")
    Path("photos/cats").mkdir(parents=True)
    Image.fromarray(pictures[0]).save("photos/cats/a.png")
    Path("link").symlink_to("photos")
    before = contents(".")
    printed = refused("train", data, "--out", out, "--steps", 2, *flags)
    assert "mix its own files with the data" in printed
    assert "--overwrite" not in printed
    assert contents(".") == before


def test_a_run_inside_its_folder_of_images_is_no_part_of_them(run, pictures):
    Path("photos").mkdir()
    Image.fromarray(pictures[0]).save("photos/a.png")
    command = ["train", "photos", "--out", "photos/run", "--steps", 1, "--batch", 2, "--net", PLAIN["net"]]
    for flags in ([], ["--overwrite"]):
        assert "1 examples" in run(*command, *flags)


@pytest.mark.parametrize(
    "line",
    [
        "sample run --out vectors.npy",
        "sample run/model.safetensors --out link.npy",
        "edit run vectors.npy --strength 0.5 --out vectors.npy",
        "report run --out vectors.npy",
        "likelihood run link.npy --out vectors.npy",
        "tune run --evals 2 --out vectors.npy",
    ],
)
def test_no_job_replaces_a_runs_training_data(refused, line):
    train("vectors.npy", "run", steps=1, **PLAIN)
    Path("link.npy").hardlink_to("vectors.npy")
    assert "never replaced" in refused(*line.split(), "--overwrite")
    assert np.array_equal(np.load("vectors.npy"), VECTORS)


def test_training_data_that_moved_with_its_run_is_not_replaced(refused):
    Path("project").mkdir()
    train(Path("vectors.npy").rename("project/vectors.npy"), "project/runs/first", steps=1, **PLAIN)
    Path("project").rename("moved")
    assert "never replaced" in refused("sample", "moved/runs/first", "--out", "moved/vectors.npy", "--overwrite")
    assert np.array_equal(np.load("moved/vectors.npy"), VECTORS)


def test_a_report_does_not_replace_a_users_page(finished, refused):
    shutil.copytree(finished, "run")
    put("run/report.html")
    assert "is in the way" in refused("report", "run", "--overwrite")
