"""Distinguishing the images that a training run wrote from the data in the same folder."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from sigmaspace.arrays.pictures import SHEET_SIDE
from sigmaspace.files import RUN_FILE, Ledger

PREVIEW = re.compile(r"previews/step-\d{7,}\.png")
#: Any of these files marks a `preview.png` next to it as a run's, even if there is no `run.json`.
RUN_MARKERS = (".lock", ".sigmaspace.jsonl", "metrics.csv", "model.safetensors")
MAX_RECORD_BYTES = 2**26
SHEET_BORDER = 128
Opener = Callable[[], IO[bytes]]


def written_by_runs(files: Mapping[Path, Opener], images: Collection[Path], root: Path | None) -> set[Path]:
    """Return the images that belong to runs. Names are relative to `root`, which is None in a zip.

    A run folder inside the data is skipped entirely. If a run and its data share a folder, only the files that
    sigmaspace wrote are skipped.
    """
    records = {name.parent: _record(files[name]) for name in files if name.name == RUN_FILE}
    runs = {folder for folder, record in records.items() if record is not None}
    for name in images:
        if PREVIEW.fullmatch("/".join(name.parts[-2:])):
            runs.add(name.parent.parent)
        elif name.name == "preview.png" and any(name.with_name(marker) in files for marker in RUN_MARKERS):
            runs.add(name.parent)
    outputs = set()
    for run in sorted(runs):
        inside = [name for name in images if run in name.parents]
        if (record := records.get(run)) is None or not run.parts or _holds_its_data(run, record):
            ledgers = [name.parent for name in files if name.name == Ledger(run).file.name and run in name.parents]
            listed = (
                {folder / name for folder in ledgers for name in Ledger(root / folder).written()} if root else set()
            )
            inside = [name for name in inside if name in listed or _is_output(name.relative_to(run), files[name])]
        outputs.update(inside)
    return outputs


def _record(opener: Opener) -> dict[str, Any] | None:
    """Read a run's record, or return None for an unrelated file of the same name."""
    try:
        with opener() as file:
            document = json.loads(file.read(MAX_RECORD_BYTES))
        return dict(document["content"]) if document["format"] == "run" else None
    except Exception:  # the file may hold anything, and the zip may be damaged
        return None


def _holds_its_data(run: Path, record: Mapping[str, Any]) -> bool:
    """Compare only the last component of the path, since the folder may have moved."""
    sources = record.get("sources")
    return isinstance(sources, dict) and re.split(r"[/\\]", str(sources.get("data")))[-1] == run.name


def _is_output(name: Path, opener: Opener) -> bool:
    if name.as_posix() == "preview.png" or PREVIEW.fullmatch(name.as_posix()):
        return True
    return len(name.parts) == 1 and name.suffix.lower() == ".png" and _is_sheet(opener)


def _is_sheet(opener: Opener) -> bool:
    """Recognise a contact sheet of samples by its grey border, since it may have any name."""
    try:
        with opener() as file, Image.open(file, formats=["PNG"]) as image:
            if max(image.size) < SHEET_SIDE:
                return False
            pixels = np.asarray(image)
    except Exception:  # it is reported later, with the other damaged files
        return False
    return bool((pixels[[0, -1]] == SHEET_BORDER).all() and (pixels[:, [0, -1]] == SHEET_BORDER).all())
