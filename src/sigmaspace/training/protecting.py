"""Refusing a run that would replace, hide or add to the user's files, or to its own inputs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.files import names_a_path, not_ours, paths_among
from sigmaspace.files.inputs import Inputs
from sigmaspace.files.outputs import Output
from sigmaspace.model.base import BaseModel
from sigmaspace.store.run_record import sources_of
from sigmaspace.training.reproducing import own_config_files
from sigmaspace.training.run_folder import RunFolder


def require_inputs_kept(run: RunFolder, inputs: list[Path], options: Mapping[str, Any]) -> None:
    """Refuse a launch that would replace a run whose files are among its `inputs`."""
    if not run.exists or _resumes(run, options):
        return
    Output(run.folder, True, inputs, is_folder=True).refuse_protected([run.record, *run.files()])
    if _reads_own_config(run, options):
        raise InputError(
            f"{options['config']} is an input of this job, so it is never replaced. "
            "Give --config a copy of it, or choose another path with --out."
        )


def inputs_of_start(run: RunFolder, init: object) -> list[Path]:
    """The files behind the model that a run starts from, which the run must not hide."""
    if isinstance(init, BaseModel):
        return init.inputs
    inputs = []
    for start in filter(names_a_path, paths_among(init)):
        if run.folder.is_dir() and run.folder.samefile(start) and not run.record.exists():
            raise InputError(
                f"{run.folder} holds the model to start from, which a run would hide. Give --out a new folder."
            )
        inputs += sources_of(start)
    return inputs


def _resumes(run: RunFolder, options: Mapping[str, Any]) -> bool:
    if options.get("overwrite"):
        return False
    if "init" not in options:
        return True
    init = options["init"]
    if _was_loaded_from(run, init):
        return False
    asked = run.read_record().asked
    return "init" in asked and _real_paths(asked["init"]) == _real_paths(init)


def _was_loaded_from(run: RunFolder, init: object) -> bool:
    if not isinstance(init, BaseModel) or init.samplers_folder is None:
        return False
    return init.samplers_folder.parent.resolve() == run.folder.resolve()


def _real_paths(source: Any) -> list[str]:
    return [os.path.realpath(path) for path in paths_among(source)]


def how_to_start_afresh(run: RunFolder, options: Mapping[str, Any]) -> str:
    """The remedy for a run that cannot be resumed. It names `overwrite` only where that would be accepted."""
    if _reads_own_config(run, options):
        return "To start afresh, choose another place with --out."
    return "To start afresh, choose another place, or pass --overwrite."


def _reads_own_config(run: RunFolder, options: Mapping[str, Any]) -> bool:
    """Whether the config file is one that a new run in this folder would write again."""
    return "config" in options and any(path.samefile(options["config"]) for path in own_config_files(run.folder))


def require_free(run: RunFolder, data_paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse to start a new run in a folder that holds the data, or files that are in the run's way."""
    has_visible_files = any(run.folder.glob("[!.]*"))
    is_users_folder = has_visible_files and not run.exists
    for path in data_paths:
        is_inside_the_data = is_users_folder and Inputs([path]).enclose(run.folder)
        if is_inside_the_data or _is_a_part_of(run, path):
            raise InputError(
                f"A run in {run.folder} would mix its own files with the data, {path}. Give --out a new folder."
            )
    for path in run.files():
        if not run.wrote(path):
            raise not_ours(path)
    if has_visible_files and not overwrite:
        raise InputError(
            f"{run.folder} holds files, and is not a run. Choose another place, or pass --overwrite to start a run "
            "beside them."
        )


def _is_a_part_of(run: RunFolder, path: Path) -> bool:
    parts = (*run.files(), run.previews, run.folder)
    return path.exists() and any(part.exists() and part.samefile(path) for part in parts)


def relative_to(run: Path, paths: Iterable[Path]) -> list[str]:
    """The way from a run to each path, which holds when both are moved together. Windows has none between drives."""
    start = run.resolve()
    places = [path.resolve() for path in paths]
    return [Path(os.path.relpath(place, start)).as_posix() for place in places if place.drive == start.drive]
