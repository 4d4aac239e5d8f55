"""A run saves in proportion to its length, says how much, and is refused at once if that does not fit."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from runs import Planned, assert_same_state, metrics, stopping_at, train
from tiny import MLP, TABLE

import sigmaspace as ss
from sigmaspace.devices import CPU
from sigmaspace.store import tensorfile
from sigmaspace.training import disk

pytestmark = pytest.mark.usefixtures("blank_previews")
BRIEF = {"net": MLP, "batch": 8, "steps": 20, "preconditioning": "edm"}


@pytest.fixture
def large(monkeypatch):
    """Makes any model count as a large one."""
    monkeypatch.setattr(disk, "SMALL_SNAPSHOTS_BYTES", 0)
    monkeypatch.setattr(disk, "SMALL_CHECKPOINT_BYTES", 0)


def saved(run):
    return sorted(path.relative_to(run).as_posix() for path in run.rglob("*.safetensors"))


def with_free_bytes(monkeypatch, count):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=count))


@pytest.fixture(scope="module")
def plan():
    return Planned(TABLE, **BRIEF).plan


@pytest.mark.parametrize(
    ("parameters", "steps", "count"),
    [(10**5, 20, 16), (10**7, 20, 6), (36 * 10**6, 20, 0), (36 * 10**6, 2000, 5), (10**9, 10**5, 16)],
)
def test_snapshots_follow_the_size_and_the_length(plan, parameters, steps, count):
    model = torch.nn.Linear(parameters, 1, device="meta")
    assert disk.affordable_snapshots(model, replace(plan, steps=steps), CPU) == count


def test_a_short_run_of_a_large_model_writes_one_checkpoint(large, monkeypatch, tmp_path):
    write, kinds = tensorfile.write, []
    monkeypatch.setattr(tensorfile, "write", lambda path, kind, *rest: (kinds.append(kind), write(path, kind, *rest)))
    train(TABLE, tmp_path, **BRIEF)
    assert kinds == ["checkpoint", "model"]
    with pytest.raises(ss.InputError, match=r"no snapshots.*--snapshots"):
        ss.load(tmp_path, ema=0.1)


def test_such_a_run_resumes_exactly_and_can_be_extended(large, monkeypatch, tmp_path):
    train(TABLE, tmp_path / "whole", **BRIEF)
    with stopping_at(15):
        train(TABLE, run := tmp_path / "broken", **BRIEF)
    train(TABLE, run, **BRIEF)
    assert_same_state(run, tmp_path / "whole")
    assert saved(run) == ["checkpoints/step-0000020-plateau.safetensors", "model.safetensors"]
    monkeypatch.setattr(disk, "SHORT_STEPS", 21)
    for steps in (25, 30):
        train(TABLE, run, **BRIEF | {"steps": steps})
        assert int(metrics(run)[-1]["step"]) == steps


def test_what_is_asked_for_is_kept(large, tmp_path):
    train(TABLE, tmp_path, snapshots=2, keep=2, **BRIEF)
    assert [len(list((tmp_path / name).iterdir())) for name in ("snapshots", "checkpoints")] == [2, 3]


@pytest.mark.parametrize("flags", [[], ["--optimizer", "adam", "--snapshots", 0, "--keep", 99, "--save-every", 7]])
def test_the_announced_size_is_what_the_run_takes(flags, run, tmp_path):
    np.save(data := tmp_path / "data.npy", TABLE)
    printed = run(
        "train", data, "--out", tmp_path / "run", "--steps", 20, "--net", "mlp:width=128,blocks=1", "--batch", 8, *flags
    )
    announced = 1e6 * float(re.search(r"disk +up to ([\d.]+) MB", printed)[1])
    taken = sum(path.stat().st_size for path in (tmp_path / "run").rglob("*.safetensors"))
    assert taken == pytest.approx(announced, rel=0.05)


def test_a_run_that_does_not_fit_is_refused_before_it_starts(monkeypatch, tmp_path):
    with_free_bytes(monkeypatch, 10**6)
    with pytest.raises(ss.InputError, match=r"needs [\d.]+ MB on the disk of .*1 MB free.*--snapshots 0 and --keep 1"):
        train(TABLE, tmp_path / "run", **BRIEF)
    assert not (tmp_path / "run").exists()
    train(TABLE, tmp_path / "run", snapshots=0, keep=1, **BRIEF)
    with_free_bytes(monkeypatch, 0)
    train(TABLE, tmp_path / "run", **BRIEF)  # which is finished
