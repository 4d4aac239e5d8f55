"""Jobs under Windows' rules for open files, and on a file system that has no locks."""

import errno
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from runs import VECTORS, assert_same_weights, metrics, stopping_at, train
from windows import windows_rules

import sigmaspace as ss
from sigmaspace.files import locks, writes
from sigmaspace.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "mlp:width=32,blocks=1", "preconditioning": "edm", "batch": 16, "snapshots": 1}
WITHOUT_FLOCK = """
import errno, fcntl, os, socket, sys
from pathlib import Path
def missing(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = missing, lambda: "another-node"
from sigmaspace.files import locks
locks.LEASE_SECONDS = 0.6
with locks.lock(Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
    os._exit(9)
"""


@pytest.fixture
def windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(writes, "BUSY_SECONDS", 0.2)
    with windows_rules():
        yield


def test_the_emulation_refuses_what_windows_refuses(windows, tmp_path):
    np.save(path := tmp_path / "a.npy", VECTORS)
    with path.open(), pytest.raises(PermissionError):
        path.unlink()
    mapped = np.load(path, mmap_mode="r")
    with pytest.raises(PermissionError):
        path.replace("b.npy")
    del mapped
    path.replace("b.npy")


@pytest.mark.slow
def test_every_job_keeps_to_windows_rules(windows, run, tmp_path, pictures, monkeypatch):
    monkeypatch.setattr("sigmaspace.data.mapped.MAX_BYTES_IN_MEMORY", 0)
    (tmp_path / "photos").mkdir()
    for index, picture in enumerate(pictures[::4]):
        Image.fromarray(picture).save(f"photos/{index}.png")
    training = "train photos --out run --net unet:width=16 --batch 4 --save-every 1 --keep 1 --steps"
    for line in [
        f"{training} 3",
        f"{training} 5",
        f"{training} 2 --overwrite --size 6",
        "sample run --out made -n 2 --steps 2",
        "sample run --out made -n 2 --steps 3 --overwrite",
        "sample run --out made.npy -n 2 --steps 2",
        "edit run made.npy --strength 0.5 --evals 2 --out varied.npy",
        "tune run --evals 2 --teachers 4 --trials 1",
        "likelihood run photos --size 6 --max-draws 2 --out scores.csv",
        "export run --out small.safetensors",
        "export run --out small.safetensors --precision float16 --overwrite",
    ]:
        run(*line.split())
    assert np.load("varied.npy").shape == (2, 6, 6)
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir() if "plateau" not in path.name] == [
        "step-0000002.safetensors"
    ]
    assert not list(tmp_path.rglob("*.partial"))


def test_a_refused_run_gives_its_reason_on_windows_and_leaves_nothing(windows, tmp_path):
    with pytest.raises(ss.InputError, match="no recipe named"):
        train(VECTORS, "run", recipe="none")
    assert not list(tmp_path.iterdir())


def test_on_windows_a_run_waits_for_whoever_is_reading_its_files(windows, tmp_path, monkeypatch):
    whole = train(VECTORS, "whole", steps=12, **SMALL)
    with stopping_at(3):
        train(VECTORS, "run", steps=12, **SMALL)
    monkeypatch.setattr(writes, "BUSY_SECONDS", 60)
    step = Trainer.step

    def reading(trainer, *arguments):
        if trainer.steps == 5:
            threading.Timer(0.3, (tmp_path / "run/model.safetensors").open().close).start()
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", reading)
    with (tmp_path / "run/checkpoints/step-0000003.safetensors").open():
        assert_same_weights(train(VECTORS, "run", keep=1, save_every=1), whole)
    assert metrics(tmp_path / "run")[-1]["step"] == "12"


def test_without_flock_a_lock_holds_while_its_job_lives_and_no_longer(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    command = [sys.executable, "-c", WITHOUT_FLOCK, tmp_path / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"held\n"
        with pytest.raises(ss.InputError, match="Another job is writing"):
            train(VECTORS, tmp_path, steps=1, **SMALL)
    assert job.returncode == 9
    train(VECTORS, tmp_path, steps=1, **SMALL)
    assert metrics(tmp_path)[-1]["step"] == "1"
