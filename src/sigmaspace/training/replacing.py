"""Starting a run in a folder that already holds files, without losing any that is still needed.

A run that replaces another starts in a hidden folder. It takes the other's place at its first checkpoint,
in steps that the next launch finishes if a kill comes between them.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from sigmaspace.errors import InputError
from sigmaspace.files import atomic, is_part_of, move, not_ours
from sigmaspace.training.reproducing import write_config
from sigmaspace.training.run_folder import Run

STARTED, READY = ".sigmaspace-started", ".sigmaspace-ready"


def require_room(run: Run, sources: Iterable[Path], overwrite: bool) -> None:
    """Refuse a new run where it would replace, hide or add to the user's files."""
    visible = any(run.folder.glob("[!.]*"))
    for source in sources:
        inside = is_part_of(run.folder, source) and visible and not run.wrote(run.record)
        places = (*run.files(), run.previews, run.folder)
        if inside or any(place.exists() and source.exists() and place.samefile(source) for place in places):
            raise InputError(
                f"A run in {run.folder} would mix its own files with the data, {source}. Give --out a new folder."
            )
    if foreign := [path for path in run.files() if not run.wrote(path)]:
        raise not_ours(foreign[0])
    if visible and not overwrite:
        raise InputError(
            f"{run.folder} holds files, and is not a run. Choose another place, or pass --overwrite to start a run "
            "beside them."
        )


def successor(run: Run) -> Run:
    """Where a run that replaces this one writes until `take_over`."""
    return Run(run.folder / STARTED)


def take_over(run: Run) -> None:
    """Put the successor, which has a checkpoint and a model, in this run's place."""
    move(run.folder / STARTED, run.folder / READY)
    recover(run)


def recover(run: Run) -> None:
    """Finish any taking over, and remove a successor that never reached a checkpoint."""
    ready = Run(run.folder / READY)
    if ready.record.exists():
        if run.model.exists() and not run.replaced_model.exists():
            with atomic(run.replaced_model) as file:
                file.write(run.model.read_bytes())
        for path in list(run.files()):
            if path not in (run.record, run.model, run.replaced_model) and run.wrote(path):
                path.unlink()
        write_config(run.folder, ready.stored())
        move(ready.record, run.record)
    for path in list(ready.files()):
        (target := run.folder / path.relative_to(ready.folder)).parent.mkdir(exist_ok=True)
        move(path, target)
    for folder in (ready.folder, run.folder / STARTED):
        shutil.rmtree(folder, ignore_errors=True)
