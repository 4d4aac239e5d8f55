"""A run's folder: its record, checkpoints, snapshots, model, metrics and previews."""

import csv
import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, atomic
from sigmaspace.models import tensorfile
from sigmaspace.models.averaging import SNAPSHOTS, by_step, step_of
from sigmaspace.models.loading import MODEL_FILE
from sigmaspace.training.checkpoints import Checkpoints
from sigmaspace.training.trainer import Trainer


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.checkpoints, self.snapshots = folder, Checkpoints(folder), folder / SNAPSHOTS
        self.record, self.model, self.metrics = folder / RUN_FILE, folder / MODEL_FILE, folder / "metrics.csv"
        self.preview, self.previews = folder / "preview.png", folder / "previews"

    def lock(self, stack: ExitStack) -> None:
        """Hold the folder until the stack closes. The system lets go if this process dies."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, and a run needs a folder. Choose another place.")
        lock, made = self.folder / ".lock", not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout as error:
            raise InputError(
                f"Another job is writing to {self.folder}. Wait for it, or choose another place."
            ) from error

        @stack.callback
        def leave_no_trace_if_refused() -> None:
            if not self.record.exists():
                lock.unlink(missing_ok=True)
                if made and not any(self.folder.iterdir()):
                    self.folder.rmdir()

    def stored(self, overwrite: bool = False) -> dict[str, Any] | None:
        """What the first launch recorded, or None if training is to start afresh."""
        if overwrite or not any(self.folder.glob("[!.]*")):
            return None
        try:
            document = json.loads(self.record.read_bytes())
            content = document["content"]
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.folder} holds files, and is not a run. Choose another place, or pass --overwrite."
            ) from error
        tensorfile.check_header(self.record, document, "run")
        return content

    def write_record(self, content: Mapping[str, Any]) -> None:
        with atomic(self.record) as record:
            record.write(json.dumps({"format": "run", "version": tensorfile.VERSION, "content": content}).encode())

    def clear(self) -> None:
        """Remove any earlier run. Files that a run does not write are left alone."""
        for file in (self.model, *self.checkpoints, self.metrics, self.preview):
            file.unlink(missing_ok=True)

    def go_back(self, budget: float) -> str | None:
        """Choose the checkpoint to go on from, and drop what was written after it."""
        name = self.checkpoints.choose(budget)
        if name is None and self.model.exists():
            raise InputError(f"{self.folder} has a model but no checkpoint to go on from. --overwrite starts afresh.")
        steps = step_of(Path(name)) if name else 0
        later = [file for file in (*by_step(self.snapshots), *by_step(self.previews, "png")) if step_of(file) > steps]
        for file in (*later, *self.folder.glob(".*.partial"), *self.folder.glob("*/.step-*.partial")):
            file.unlink()
        if self.metrics.exists():
            header, *rows = self.metrics.read_bytes().splitlines(keepends=True) or [b""]
            kept = [row for row in rows if row.endswith(b"\n") and int(row.partition(b",")[0]) <= steps]
            if kept != rows or not kept:
                with atomic(self.metrics) as metrics:
                    metrics.writelines([header, *kept] if kept else [])
        return name

    def keep_model_as(self, name: str) -> None:
        if self.model.exists() and not (self.folder / name).exists():
            with atomic(self.folder / name) as file:
                file.write(self.model.read_bytes())

    def save_snapshot(self, trainer: Trainer) -> None:
        content = {"updates": trainer.ema.steps, "exponents": [average.exponent for average in trainer.averages]}
        path = self.snapshots / f"step-{trainer.steps:07}.safetensors"
        tensorfile.write(path, "snapshot", content, trainer.averaged_weights())

    def save_preview(self, picture: Image.Image, steps: int) -> None:
        for path in (self.previews / f"step-{steps:07}.png", self.preview):
            with atomic(path) as file:
                picture.save(file, "PNG")

    def logged(self) -> list[dict[str, Any]]:
        """The rows so far. One that is still being written is left out."""
        lines = self.metrics.read_text().split("\n")[:-1] if self.metrics.exists() else []
        return [{name: float(cell) if cell else None for name, cell in row.items()} for row in csv.DictReader(lines)]

    def log(self, row: Mapping[str, float | None]) -> None:
        with self.metrics.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow(row)
            writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in row.values())
