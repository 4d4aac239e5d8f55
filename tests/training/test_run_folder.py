"""One job at a time holds a run's folder, and clears up after any that was killed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runs import PLAIN, VECTORS, metrics, train

import sigmaspace as ss
from sigmaspace.training.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("blank_previews")


@pytest.fixture(autouse=True)
def finished(tmp_path, monkeypatch):
    """A run in the folder `run`."""
    monkeypatch.chdir(tmp_path)
    train(VECTORS, "run", steps=1, **PLAIN)


def put(name, content=b"mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def test_what_killed_jobs_left_is_removed_and_what_live_ones_are_writing_is_not(run):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    left = [f"run/.model.safetensors.{dead.pid}.partial", f"run/snapshots/.step-0000003.safetensors.{dead.pid}.partial"]
    for name in [*left, f".small.safetensors.{dead.pid}.partial", live := f".small.safetensors.{os.getppid()}.partial"]:
        put(name)
    train(VECTORS, "run")
    run("export", "run", "--out", "small.safetensors")
    assert [str(path) for path in Path().rglob("*.partial")] == [live] * (os.name == "posix")


def test_a_folder_that_another_job_holds_is_refused():
    with RunFolder(Path("run")).locked(), pytest.raises(ss.InputError, match="Another job is writing"):
        train(VECTORS, "run")


def test_a_model_with_no_checkpoint_is_not_trained_over():
    shutil.rmtree("run/checkpoints")
    with pytest.raises(ss.InputError, match="has a model but no checkpoint"):
        train(VECTORS, "run")


def test_a_run_with_a_damaged_log_is_reported_on_and_goes_on(run):
    log, rows = Path("run/metrics.csv"), metrics(Path("run"))
    log.write_bytes(log.read_bytes() + b"\0" * 50 + b"\n\xff,1\n")
    run("report", "run")
    with pytest.warns(ss.Notice, match="lines that cannot be read"):
        train(VECTORS, "run")
    assert metrics(Path("run")) == rows
