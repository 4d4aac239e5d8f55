"""When a run saves, and what a failure to save leaves."""

import errno
import os
from dataclasses import replace

import pytest
from runs import PLAIN, VECTORS, Planned, assert_same_weights, stopping_at, train

import sigmaspace as ss
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.saving import RunSaver

pytestmark = pytest.mark.usefixtures("blank_previews")


@pytest.fixture(scope="module")
def planned():
    return Planned(VECTORS, steps=80, **PLAIN)


@pytest.mark.parametrize(
    ("changes", "seconds", "progress", "is_due"),
    [
        ({}, 1, 0.12, False),
        ({}, 1, 0.13, True),
        ({}, 121, 0.12, True),
        ({"save_every": 7}, 121, 0.13, False),
        ({"steps": None, "minutes": 1}, 8, 0.13, False),
        ({"steps": None, "minutes": 3}, 24, 0.13, True),
    ],
)
def test_a_checkpoint_is_due_at_each_eighth_and_after_two_minutes(
    planned, tmp_path, changes, seconds, progress, is_due
):
    trainer = planned.trainer()
    trainer.plan = replace(trainer.plan, **changes)
    trainer.steps = 10
    assert RunSaver(trainer, RunFolder(tmp_path)).is_checkpoint_due(seconds, 0.11, progress) == is_due


def test_first_weights_that_must_stand_for_the_plateau_are_no_model(planned, tmp_path):
    run = RunFolder(tmp_path)
    RunSaver(planned.trainer(), run).start(50.0, starts_in_decay=True)
    assert [path.stem for path in run.files()] == ["step-0000000-plateau"]


@pytest.mark.parametrize("snapshots", [0, 6], ids=["checkpoint", "snapshot"])
def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, monkeypatch, snapshots):
    options = {**PLAIN, "steps": 6, "snapshots": snapshots}
    run = RunFolder(tmp_path / "broken")
    with stopping_at(4):
        train(VECTORS, run.folder, **options)
    before = list(run.checkpoints)

    def filling(descriptor):
        if os.fstat(descriptor).st_size > 20_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        with pytest.raises(ss.InputError, match=r"Step 5 could not be saved .* No space left"):
            train(VECTORS, run.folder, keep=1)
    assert list(run.checkpoints) == before
    assert_same_weights(train(VECTORS, run.folder), Planned(VECTORS, **options).trained().result)
