"""`--overwrite` removes only what a run wrote, and only once its replacement is safe."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from runs import VECTORS, assert_same_weights, metrics, stopping_at, train

import sigmaspace as ss
from sigmaspace.training.step import Trainer

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "mlp:width=32,blocks=1", "batch": 16}


class Killed(BaseException):
    pass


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
    train(VECTORS, folder := tmp_path_factory.mktemp("finished"), steps=8, **SMALL)
    return folder


@pytest.fixture
def earlier(finished):
    """A finished run in the folder `run`, and its model."""
    return ss.load(shutil.copytree(finished, "run"), device="cpu")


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
    short = train(VECTORS, "mine", steps=4, overwrite=True, keep=1, **SMALL)
    train(VECTORS, "mine", steps=8, keep=1)
    assert_same_weights(ss.load("mine/model-4-steps-2.safetensors", device="cpu"), short)
    train(VECTORS, "mine", steps=2, overwrite=True, **SMALL)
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
    for flags in ([], ["--overwrite"]):
        assert "1 examples" in run("train", "photos", "--out", "photos/run", "--steps", 1, "--batch", 2, *flags)


@pytest.mark.parametrize("failure", ["plan", "steps", "kill"])
def test_a_replacement_that_fails_leaves_the_earlier_run_as_it_was(earlier, monkeypatch, failure):
    before = contents("run")

    def step(trainer, *_):
        trainer.steps += 1
        trainer.unread.append((["loss"], torch.tensor([torch.nan]), 0.0))
        if failure == "kill":
            raise Killed

    monkeypatch.setattr(Trainer, "step", step)
    with pytest.raises((ss.InputError, Killed)):
        train(VECTORS, "run", steps=40, overwrite=True, optimiser="none" if failure == "plan" else None)
    assert contents("run") == before


def test_the_replaced_model_is_kept_until_the_new_run_is_finished(earlier):
    apart = train(VECTORS, "apart", steps=6, **SMALL)
    with stopping_at(3):
        train(VECTORS, "run", steps=6, overwrite=True, **SMALL)
    assert_same_weights(ss.load("run/checkpoints/replaced-model.safetensors", device="cpu"), earlier)
    assert_same_weights(train(VECTORS, "run"), apart)
    assert [path.name for path in sorted(contents("run"))] == [path.name for path in sorted(contents("apart"))]


@pytest.mark.slow
def test_a_kill_at_any_point_of_a_replacement_leaves_one_whole_run(finished, monkeypatch):
    old, options = ss.load(finished, device="cpu"), {"steps": 1, "seed": 1, "snapshots": 1, **SMALL}
    monkeypatch.setattr("sigmaspace.training.monitor.preview", lambda *_: Image.new("L", (1, 1)))
    new, replace, outcomes = train(VECTORS, "new", **options), os.replace, []
    while "finished" not in outcomes:
        run, left = shutil.copytree(finished, f"run-{len(outcomes)}"), iter(range(len(outcomes)))

        def dying(source, target, left=left):
            if next(left, None) is None:
                raise Killed
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            try:
                train(VECTORS, run, overwrite=True, **options)
                outcomes.append("finished")
                continue
            except Killed:
                ss.load(run)
        resumed = train(VECTORS, run)
        outcomes.append({"8": "old", "1": "new"}[metrics(Path(run))[-1]["step"]])
        assert_same_weights(resumed, old if outcomes[-1] == "old" else new)
        assert not list(Path(run).glob(".sigmaspace*"))
    assert outcomes == sorted(outcomes, reverse=True)
    assert {"old", "new"} < set(outcomes)


def test_what_killed_jobs_left_is_removed_and_what_live_ones_are_writing_is_not(earlier, run):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    left = [f"run/.model.safetensors.{dead.pid}.partial", f"run/snapshots/.step-0000003.safetensors.{dead.pid}.partial"]
    for name in [*left, f".small.safetensors.{dead.pid}.partial", live := f".small.safetensors.{os.getppid()}.partial"]:
        put(name)
    train(VECTORS, "run")
    run("export", "run", "--out", "small.safetensors")
    assert [str(path) for path in Path().rglob("*.partial")] == [live] * (os.name == "posix")


def test_damaged_lines_of_the_log_are_set_aside(earlier, run):
    log, rows = Path("run/metrics.csv"), metrics(Path("run"))
    log.write_bytes(damaged := log.read_bytes() + b"\0" * 50 + b"\n\xff,1\n")
    run("report", "run")
    with pytest.warns(ss.Notice, match="metrics-damaged.csv has them all"):
        train(VECTORS, "run")
    assert metrics(Path("run")) == rows
    assert Path("run/metrics-damaged.csv").read_bytes() == damaged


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
    train("vectors.npy", "run", steps=1, **SMALL)
    Path("link.npy").hardlink_to("vectors.npy")
    assert "never replaced" in refused(*line.split(), "--overwrite")
    assert np.array_equal(np.load("vectors.npy"), VECTORS)


def test_training_data_that_moved_with_its_run_is_not_replaced(refused):
    Path("project").mkdir()
    train(Path("vectors.npy").rename("project/vectors.npy"), "project/runs/first", steps=1, **SMALL)
    Path("project").rename("moved")
    assert "never replaced" in refused("sample", "moved/runs/first", "--out", "moved/vectors.npy", "--overwrite")
    assert np.array_equal(np.load("moved/vectors.npy"), VECTORS)


def test_a_report_does_not_replace_a_users_page(earlier, refused):
    put("run/report.html")
    assert "is in the way" in refused("report", "run", "--overwrite")


def test_a_run_in_which_no_step_is_finite_is_an_error(monkeypatch):
    monkeypatch.setattr(
        ss.networks.MLP, "forward", lambda self, x, *_, **maps: self.passthrough.gain.bias * x * math.nan
    )
    monkeypatch.setattr("sigmaspace.training.monitor.preview", lambda *_: Image.new("L", (1, 1)))
    with pytest.raises(ss.InputError, match="nothing was learnt"):
        train(VECTORS, "run", steps=3, **SMALL)
