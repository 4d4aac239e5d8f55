"""Telling the images that a training run wrote from the data in the same folder."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import IO

from sigmaspace.files import RUN_FILE, Ledger
from sigmaspace.files.png_mark import is_marked_png
from sigmaspace.store.run_record import data_path_in

#: The names of a run's previews, within its folder.
PREVIEW = re.compile(r"preview\.png|previews/step-\d{7,}\.png")
MAX_RECORD_BYTES = 2**26

Opener = Callable[[], IO[bytes]]


def written_by_runs(files: Mapping[Path, Opener], images: Collection[Path], root: Path | None) -> set[Path]:
    """The images, among some files, that belong to runs. Names are relative to `root`, which is None in a zip.

    A run's folder is known by its record, or else by a preview that has our mark. One that lies inside the data is
    skipped entirely. If it may also hold data, only what sigmaspace wrote is skipped.
    """
    data_paths = _recorded_data_paths(files)
    outputs = set()
    for run in data_paths.keys() | _folders_with_marked_previews(files, images):
        inside = [name for name in images if run in name.parents]
        has_record = run in data_paths
        if has_record and not _holds_its_data(run, data_paths[run]):
            outputs.update(inside)
            continue
        if root:
            outputs.update(_in_ledgers(root, run, files).intersection(inside))
        previews = {name for name in inside if PREVIEW.fullmatch(name.relative_to(run).as_posix())}
        if has_record:
            outputs.update(previews)
        # A contact sheet of samples may have any name. Images in sub-folders are too many to open.
        candidates = previews.union(name for name in inside if name.parent == run)
        outputs.update(name for name in candidates if _has_mark(name, files[name]))
    return outputs


def _recorded_data_paths(files: Mapping[Path, Opener]) -> dict[Path, str]:
    """Each folder that has a run's record, with the path of the data that the run was trained on."""
    data_paths = {}
    for name in files:
        if name.name != RUN_FILE:
            continue
        try:
            with files[name]() as file:
                content = file.read(MAX_RECORD_BYTES)
        except Exception:  # a zip may be damaged in many ways
            continue
        data_path = data_path_in(content)
        if data_path is not None:  # or else it is an unrelated file of the same name
            data_paths[name.parent] = data_path
    return data_paths


def _folders_with_marked_previews(files: Mapping[Path, Opener], images: Collection[Path]) -> set[Path]:
    folders = set()
    for name in images:
        for depth in (1, 2):
            if PREVIEW.fullmatch("/".join(name.parts[-depth:])) and _has_mark(name, files[name]):
                folders.add(Path(*name.parts[:-depth]))
    return folders


def _holds_its_data(run: Path, data_path: str) -> bool:
    """Compare only the last component of the path, since the folder may have moved, even from Windows."""
    return run == Path() or PureWindowsPath(data_path).name == run.name


def _in_ledgers(root: Path, run: Path, files: Collection[Path]) -> set[Path]:
    """The files that a ledger in a run's folder, or below it, says that sigmaspace wrote."""
    ledger_name = Ledger(root).file.name
    folders = [name.parent for name in files if name.name == ledger_name and run in name.parents]
    return {folder / written for folder in folders for written in Ledger(root / folder).written()}


def _has_mark(name: Path, opener: Opener) -> bool:
    if name.suffix.lower() != ".png":
        return False
    try:
        with opener() as file:
            return is_marked_png(file)
    except Exception:  # it is reported later, with the other damaged files
        return False
