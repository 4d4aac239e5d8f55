"""`--overwrite` removes only what a run wrote, and only once its replacement is finished."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from runs import PLAIN, VECTORS, assert_same_weights, stopping_at, train

import sigmaspace as ss
from sigmaspace.training import replacing
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.trainer import Trainer, UnreadMetrics

pytestmark = pytest.mark.usefixtures("blank_previews")

BRIEF = {**PLAIN, "steps": 2, "snapshots": 1}
MODEL = Path("model.safetensors")


class Killed(BaseException):
    pass


def contents(folder):
    """Each whole file, by its path within the folder."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".partial"]
    return {path.relative_to(folder): path.read_bytes() for path in files if path.name != ".lock"}


@contextmanager
def every_state_of(folder):
    """Collects a copy of the folder after each file that comes, moves or goes. A kill would leave one of those."""
    copies = []

    def copying(operation):
        def then_copy(*arguments, **keywords):
            operation(*arguments, **keywords)
            copy = folder.with_name(f"{folder.name}-{len(copies)}")
            copies.append(shutil.copytree(folder, copy, copy_function=shutil.copyfile))

        return then_copy

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        yield copies


@pytest.fixture(scope="module")
def earlier_runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("earlier")
    train(VECTORS, root / "finished", **BRIEF)
    shutil.copytree(root / "finished", root / "replacing")
    with stopping_at(1):
        train(VECTORS, root / "replacing", seed=1, overwrite=True, **BRIEF)
    shutil.copytree(root / "finished", root / "unsaved", ignore=shutil.ignore_patterns("*.safetensors"))
    return root


@pytest.fixture(params=["finished", "replacing"])
def earlier(request, earlier_runs, tmp_path):
    """The folder of a finished run, or of one that was stopped while it replaced that."""
    return shutil.copytree(earlier_runs / request.param, tmp_path / "run")


@pytest.mark.parametrize("failure", ["plan", "steps", "kill"])
def test_a_replacement_that_fails_leaves_the_earlier_run_as_it_was(earlier, monkeypatch, failure):
    before = contents(earlier)

    def step(trainer, *_):
        trainer.steps += 1
        trainer.unread.append(UnreadMetrics(["loss"], torch.tensor([torch.nan]), 0.0))
        if failure == "kill":
            raise Killed

    monkeypatch.setattr(Trainer, "step", step)
    net = "no-such-network" if failure == "plan" else PLAIN["net"]
    with pytest.raises((ss.InputError, Killed)):
        train(VECTORS, earlier, overwrite=True, **BRIEF | {"net": net})
    assert contents(earlier) == before


def test_all_that_is_replaced_is_kept_until_the_new_run_is_finished(earlier, tmp_path):
    before = contents(earlier)
    apart = train(VECTORS, tmp_path / "apart", seed=2, **BRIEF)
    with stopping_at(1) as stopped:
        train(VECTORS, earlier, seed=2, overwrite=True, **BRIEF)
    assert "The same command, without --overwrite," in str(stopped.value)
    assert set(contents(earlier).values()) > set(before.values())
    newest_aside = max(earlier.glob(".replaced-*"))
    assert (newest_aside / MODEL).read_bytes() == before[MODEL]
    ss.load(newest_aside)

    assert_same_weights(train(VECTORS, earlier), apart)
    assert contents(earlier).keys() == contents(tmp_path / "apart").keys()


@pytest.mark.slow
def test_a_kill_at_any_point_of_a_replacement_loses_nothing(earlier):
    before = contents(earlier)
    with every_state_of(earlier) as killed:
        new = train(VECTORS, earlier, seed=2, overwrite=True, **BRIEF)
    finished = contents(earlier)

    outcomes = []
    for folder in killed:
        ss.load(folder, device="cpu")
        found = contents(folder)
        assert set(found.values()) >= set(before.values()) or found.items() >= finished.items()
        if found[MODEL] == before[MODEL]:
            outcomes.append("old")
            replacing.put_back_if_unreplaced(RunFolder(folder))
            assert contents(folder) == before
        else:
            outcomes.append("new")
            assert_same_weights(train(VECTORS, folder), new)
            assert contents(folder).keys() == finished.keys()
            assert not list(folder.glob(".*/*"))
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes) == {"old", "new"}


def kill_before_its_first_model(folder, monkeypatch):
    """Start a replacement, which gets as far as a checkpoint."""

    def dying(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(RunFolder, "save_model", dying)
        patch.setattr(replacing, "put_back_if_unreplaced", lambda run: None)
        train(VECTORS, folder, seed=2, overwrite=True, **BRIEF)


def test_a_kill_at_any_point_of_putting_back_loses_nothing(earlier, monkeypatch):
    before = contents(earlier)
    kill_before_its_first_model(earlier, monkeypatch)
    with every_state_of(earlier) as killed:
        replacing.put_back_if_unreplaced(RunFolder(earlier))
    assert len(killed) >= 10
    for folder in killed:
        ss.load(folder, device="cpu")
        replacing.put_back_if_unreplaced(RunFolder(folder))
        assert contents(folder) == before


def test_the_next_launch_goes_on_with_the_earlier_run(earlier, monkeypatch, tmp_path):
    unharmed = train(VECTORS, shutil.copytree(earlier, tmp_path / "unharmed"))
    kill_before_its_first_model(earlier, monkeypatch)
    assert_same_weights(train(VECTORS, earlier), unharmed)
    assert not list(earlier.glob(".replaced*"))


def test_a_run_that_had_no_model_is_put_back_too(earlier_runs, monkeypatch, tmp_path):
    folder = shutil.copytree(earlier_runs / "unsaved", tmp_path / "run")
    before = contents(folder)
    kill_before_its_first_model(folder, monkeypatch)
    replacing.put_back_if_unreplaced(RunFolder(folder))
    assert contents(folder) == before


def test_putting_back_keeps_a_config_file_that_was_edited_since(earlier, monkeypatch):
    kill_before_its_first_model(earlier, monkeypatch)
    config = earlier / "config.toml"
    edited = config.read_text() + "micro_batch = 4\n"
    config.write_text(edited)
    replacing.put_back_if_unreplaced(RunFolder(earlier))
    assert config.read_text() == edited


def test_a_replacement_whose_model_was_taken_away_is_not_undone(earlier_runs, tmp_path):
    folder = shutil.copytree(earlier_runs / "replacing", tmp_path / "run")
    (folder / MODEL).unlink()
    before = contents(folder)
    replacing.put_back_if_unreplaced(RunFolder(folder))
    assert contents(folder) == before
