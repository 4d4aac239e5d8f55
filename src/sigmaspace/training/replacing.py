"""Starting a run in a folder that already holds files, without losing any that is still needed.

A run that replaces another starts in a hidden folder. It takes the other's place at its first checkpoint,
in steps that the next launch finishes if a kill comes between them.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.files import atomic, move, names_a_path, not_ours, paths_among
from sigmaspace.files.inputs import Inputs
from sigmaspace.files.outputs import Output
from sigmaspace.options.inputs import inputs_of
from sigmaspace.options.training import TrainOptions
from sigmaspace.reading.for_training import relative_to
from sigmaspace.store.run_record import sources_of
from sigmaspace.training.reproducing import is_ours, write_config
from sigmaspace.training.run_folder import Run

STARTED, READY = ".sigmaspace-started", ".sigmaspace-ready"


def protected_inputs(run: Run, data: Any, options: Mapping[str, Any]) -> list[Path]:
    """All that a launch reads. It is refused if that includes the run, unless it only resumes the run."""
    inputs = inputs_of(TrainOptions, {**options, "init": None}, data, options.get("config"))
    init = options.get("init")
    for start in filter(names_a_path, paths_among(init)):
        if run.folder.is_dir() and run.folder.samefile(start) and not run.record.exists():
            raise InputError(
                f"{run.folder} holds the model to start from, which a run would hide. Give --out a new folder."
            )
        inputs += sources_of(start)
    inputs += getattr(init, "inputs", [])
    if run.wrote(run.record) and not _resumes(run, options):
        Output(run.folder, True, inputs, is_folder=True).refuse_protected([run.record, *run.files()])
        if _reads_own_config(run, options):
            raise InputError(
                f"{options['config']} is an input of this job, so it is never replaced. "
                "Give --config a copy of it, or choose another path with --out."
            )
    return inputs


def how_to_start_afresh(run: Run, options: Mapping[str, Any]) -> str:
    """The remedy for a run that cannot be resumed. It names `overwrite` only where that would be accepted."""
    if _reads_own_config(run, options):
        return "To start afresh, choose another place with --out."
    return "To start afresh, choose another place, or pass --overwrite."


def _reads_own_config(run: Run, options: Mapping[str, Any]) -> bool:
    """Whether the config file is one that a new run in this folder would write again."""
    rewritten = filter(is_ours, run.folder.glob("config*.toml"))
    return "config" in options and any(path.samefile(options["config"]) for path in rewritten)


def _resumes(run: Run, options: Mapping[str, Any]) -> bool:
    if options.get("overwrite"):
        return False
    if "init" not in options:
        return True
    samplers = getattr(options["init"], "samplers", None)
    if samplers and samplers.parent.resolve() == run.folder.resolve():  # a model that was loaded from this very run
        return False
    asked = run.stored()["asked"]
    was, now = ([os.path.realpath(path) for path in paths_among(one.get("init"))] for one in (asked, options))
    return "init" in asked and was == now


def recorded_inputs(run: Run, inputs: list[Path], stored: Mapping[str, Any] | None) -> list[str]:
    """For the record: where each input is, and the way to it from the run, which holds if both are moved."""
    if stored and not stored.get("inputs"):
        inputs = [*inputs, *sources_of(run.folder)]
    earlier = stored.get("inputs", []) if stored else []
    return list(dict.fromkeys([*earlier, *map(str, inputs), *relative_to(run.folder, inputs)]))


def require_room(run: Run, sources: Iterable[Path], overwrite: bool) -> None:
    """Refuse a new run where it would replace, hide or add to the user's files."""
    visible = any(run.folder.glob("[!.]*"))
    for source in sources:
        inside = Inputs([source]).enclose(run.folder) and visible and not run.wrote(run.record)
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
