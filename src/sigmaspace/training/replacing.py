"""Replacing a run: the old one is moved aside first, and is removed only once the new one is finished.

Its model also stays in place until the new run saves one, so the folder always has a model to load. If the new run
never gets that far, the old one is put back: at once, or after a kill by the next launch. The record is the last file
to be moved aside and the first to come back, so a folder that lacks it is only part of a run, whose rest is in place.
"""

import filecmp
import shutil
from pathlib import Path

from sigmaspace.files import atomic, move
from sigmaspace.training.reproducing import own_config_files
from sigmaspace.training.run_folder import RunFolder

#: A run that is replaced before it finishes may itself have replaced one, so these folders are numbered.
ASIDE = ".replaced-"
DISCARDED = ".sigmaspace-discarded"


def set_aside(run: RunFolder) -> None:
    aside = RunFolder(run.folder / f"{ASIDE}{len(_set_aside(run)) + 1}")
    if run.model.exists():
        with run.model.open("rb") as original, atomic(aside.model) as copy:
            shutil.copyfileobj(original, copy)
    _move(_all_but_the_model(run), run, aside)


def put_back_if_unreplaced(run: RunFolder) -> None:
    """Undo `set_aside`, unless the new run has saved a model of its own."""
    replaced = _set_aside(run)
    if not replaced:
        return
    old = replaced[-1]
    if old.record.exists():
        if not _still_has_the_model_of(run, old):
            return
        for path in _all_but_the_model(run):
            path.unlink()
        move(old.record, run.record)
    # A config file that is still in place has been edited, and the next launch writes the run's own again.
    configs = [path for path in own_config_files(old.folder) if not (run.folder / path.name).exists()]
    _move([*old.files(), *configs], old, run)
    shutil.rmtree(old.folder)


def remove_replaced(run: RunFolder) -> None:
    """Each is renamed first, since what a kill left of it would be taken for a move that was cut short."""
    discarded = run.folder / DISCARDED
    shutil.rmtree(discarded, ignore_errors=True)
    for old in reversed(_set_aside(run)):
        move(old.folder, discarded)
        shutil.rmtree(discarded)


def _set_aside(run: RunFolder) -> list[RunFolder]:
    """The oldest comes first."""
    replaced: list[RunFolder] = []
    while (folder := run.folder / f"{ASIDE}{len(replaced) + 1}").is_dir():
        replaced.append(RunFolder(folder))
    return replaced


def _still_has_the_model_of(run: RunFolder, old: RunFolder) -> bool:
    """A model that has gone was taken by the user, and may well have been the new run's."""
    if not old.model.exists():
        return not run.model.exists()
    return run.model.exists() and filecmp.cmp(run.model, old.model, shallow=False)


def _all_but_the_model(run: RunFolder) -> list[Path]:
    """The run's own files, with its record last."""
    written = [path for path in run.files() if path != run.model and run.wrote(path)]
    return [*own_config_files(run.folder), *written]


def _move(paths: list[Path], source: RunFolder, target: RunFolder) -> None:
    for path in paths:
        destination = target.folder / path.relative_to(source.folder)
        destination.parent.mkdir(parents=True, exist_ok=True)
        move(path, destination)
