"""A run's folder: its settings, checkpoint, model, metrics and previews."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.files import atomic
from sigmaspace.models import tensorfile
from sigmaspace.models.loading import MODEL_FILE, RUN_FILE
from sigmaspace.training.previews import preview
from sigmaspace.training.trainer import Trainer


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record, self.model = folder / RUN_FILE, folder / MODEL_FILE
        self.checkpoint, self.metrics = folder / "checkpoint.safetensors", folder / "metrics.csv"
        self.preview, self.previews = folder / "preview.png", folder / "previews"

    def stored(self, overwrite: bool) -> dict[str, Any] | None:
        """What the first launch recorded, or None if training is to start afresh."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, and a run needs a folder. Choose another place.")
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
        if self.model.exists() and not self.checkpoint.exists():
            raise InputError(f"{self.folder} has a model but no checkpoint to go on from. --overwrite starts afresh.")
        return content

    def start(self, content: Mapping[str, Any]) -> None:
        """Replace any earlier run here. Files that a run does not write are left alone."""
        for file in (self.model, self.checkpoint, self.metrics, self.preview, *self.previews.glob("step-*.png")):
            file.unlink(missing_ok=True)
        with atomic(self.record) as record:
            record.write(json.dumps({"format": "run", "version": tensorfile.VERSION, "content": content}).encode())

    def save(self, trainer: Trainer, seconds: float) -> None:
        """The checkpoint goes first: the model can be written again from it."""
        counters, tensors = trainer.state()
        tensorfile.write(self.checkpoint, "checkpoint", {**counters, "seconds": seconds}, tensors)
        trainer.ema.average.save(self.model, overwrite=True)

    def restore(self, trainer: Trainer) -> float:
        """Go back to the checkpoint, if there is one, and return the seconds spent up to it."""
        seconds = 0.0
        if self.checkpoint.exists():
            counters, tensors = tensorfile.read(self.checkpoint, "checkpoint")
            trainer.restore(counters, tensors)
            seconds = counters["seconds"]
        if self.metrics.exists():
            header, *rows = self.metrics.read_bytes().splitlines(keepends=True) or [b""]
            kept = [row for row in rows if row.endswith(b"\n") and int(row.partition(b",")[0]) <= trainer.steps]
            if kept != rows:
                with atomic(self.metrics) as file:
                    file.writelines([header, *kept])
        return seconds

    def log(self, row: Mapping[str, float]) -> None:
        with self.metrics.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow(row)
            writer.writerow(value if isinstance(value, int) else f"{value:.6g}" for value in row.values())

    def draw_preview(self, trainer: Trainer) -> None:
        picture = preview(trainer.ema.average, trainer.settings.precision)
        for path in (self.previews / f"step-{trainer.steps:07}.png", self.preview):
            with atomic(path) as file:
                picture.save(file, "PNG")
