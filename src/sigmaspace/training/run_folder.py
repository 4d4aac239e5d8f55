"""A run's folder: its record, checkpoints, snapshots, model, metrics and previews."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from PIL import Image

from sigmaspace import files
from sigmaspace.api.loading import MODEL_FILE
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, atomic
from sigmaspace.model.description import describe_for_training
from sigmaspace.store import tensorfile
from sigmaspace.store.posthoc_ema import SNAPSHOTS, STEP_FILE, by_step, step_of
from sigmaspace.training.checkpoints import Checkpoints
from sigmaspace.training.log import HEADER, Log
from sigmaspace.training.reproducing import write_config
from sigmaspace.training.settings import OPTIONS, budget
from sigmaspace.training.step import Trainer
from sigmaspace.training.writer import Writer

#: How each kind of file begins, when a run wrote it.
SIGNATURES = {".json": b'{"format": "run"', ".csv": HEADER, ".png": b"\x89PNG"}
PARTS = ("data", "sources", "asked", "settings", "model")
REQUIRED_SETTINGS = {"seed", "batch", "optimizer", "lr", "precision", "compile", "holdout"}
KEPT_FILE = re.compile(r"(model|metrics)-.+\.(safetensors|csv)|config(-\d+)?\.toml")


STANDARD_NAMES = {alias: name for name, option in OPTIONS.items() for alias in option.aliases}


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.checkpoints, self.snapshots = folder, Checkpoints(folder), folder / SNAPSHOTS
        self.record, self.model, self.log = folder / RUN_FILE, folder / MODEL_FILE, Log(folder / "metrics.csv")
        self.preview, self.previews = folder / "preview.png", folder / "previews"
        #: The model of a run that --overwrite replaced, until its successor is finished.
        self.replaced_model = self.checkpoints.folder / "replaced-model.safetensors"

    def lock(self, stack: ExitStack) -> None:
        """Hold the folder until the stack closes. The lock dies with this process."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, and a run needs a folder. Choose another place.")
        lock = self.folder / ".lock"
        made = [path for path in (lock, self.folder) if not path.exists()]
        self.folder.mkdir(parents=True, exist_ok=True)
        held = ExitStack()
        try:
            held.enter_context(files.lock(lock, wait=False))
        except TimeoutError as error:
            raise InputError(
                f"Another job is writing to {self.folder}. Wait for it, or choose another place."
            ) from error

        @stack.callback
        def release_and_leave_no_trace_if_refused() -> None:
            held.close()
            for path in [] if self.record.exists() else made:
                with suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()

    def files(self) -> Iterator[Path]:
        """All that has the name of a file that a run writes, whoever wrote it. The record comes last."""
        steps = (*by_step(self.snapshots), *by_step(self.previews, "png"), *self.checkpoints)
        named = (self.log.path, self.preview, self.replaced_model, self.model, self.record)
        return (path for path in (*steps, *named) if path.exists())

    def wrote(self, path: Path) -> bool:
        """Whether one of `files` is this run's own, going by how it begins. Without a record, none is."""
        if not path.is_file() or (path != self.record and not self.wrote(self.record)):
            return False
        if path.suffix == ".safetensors":
            return tensorfile.is_ours(path)
        with path.open("rb") as file:
            start = file.read(len(signature := SIGNATURES[path.suffix]))
        return start == signature or (not start and path != self.record)

    def stored(self) -> dict[str, Any]:
        """What the first launch recorded."""
        with tensorfile.interpreting(self.record):
            tensorfile.check_header(self.record, document := json.loads(self.record.read_bytes()), "run")
            content = {**document["content"], **{part: dict(document["content"][part]) for part in PARTS}}
            for part in ("sources", "asked", "settings"):  # format version 1 has the earlier names of options
                content[part] = {STANDARD_NAMES.get(name, name): one for name, one in content[part].items()}
            if document["version"] == 1:
                content["settings"]["most_held_out"] = 1000
                if len(content["data"]["shape"]) > 1 or content["sources"].get("condition"):
                    content["asked"]["resample"] = "lanczos"  # which was the only method
            may_be_a_table = content["data"].get("columns") or document["version"] == 1 == len(content["data"]["shape"])
            if may_be_a_table and content["model"]["codec"].get("name") != "table" and "init" not in content["asked"]:
                content["asked"].setdefault("codec", "affine")  # which is no longer a table's default
            settings = content["settings"] = {name: one for name, one in content["settings"].items() if one is not None}
            if "init" in content["asked"]:
                settings.pop("recipe", None)
            if not (
                budget(settings) > 0
                and settings.keys() >= REQUIRED_SETTINGS
                and content["asked"].keys() <= OPTIONS.keys()
            ):
                raise ValueError("its settings are incomplete or unknown")
        return content | {"version": document["version"]}

    def write_record(self, content: Mapping[str, Any]) -> None:
        with atomic(self.record) as record:
            record.write(json.dumps({"format": "run", "version": tensorfile.VERSION, "content": content}).encode())
        write_config(self.folder, content)

    def go_back(self, budget: float) -> str | None:
        """Choose the checkpoint to go on from, and drop what was written after it."""
        name = self.checkpoints.choose(budget)
        if name is None and self.model.exists():
            raise InputError(f"{self.folder} has a model but no checkpoint to go on from. --overwrite starts afresh.")
        steps = step_of(Path(name)) if name else 0
        for file in (*by_step(self.snapshots), *by_step(self.previews, "png")):
            if step_of(file) > steps and self.wrote(file):
                file.unlink()
        self.log.cut_after(steps)
        return name

    def remove_partials(self) -> None:
        named = {path.name for path in (self.record, self.model, self.log.path, self.preview, self.replaced_model)}
        for folder in (self.folder, self.checkpoints.folder, self.snapshots, self.previews):
            files.remove_partials(folder, lambda name: name in named or STEP_FILE.match(name) or KEPT_FILE.match(name))

    def save_model(self, trainer: Trainer, writer: Writer) -> None:
        if self.model.exists() and not self.wrote(self.model):
            raise files.not_ours(self.model)
        writer.write(self.model, "model", describe_for_training(trainer.result), trainer.result.state_dict())

    def save_snapshot(self, trainer: Trainer, writer: Writer) -> None:
        content = {"updates": trainer.ema.steps, "exponents": [average.exponent for average in trainer.averages]}
        path = self.snapshots / f"step-{trainer.steps:07}.safetensors"
        writer.write(path, "snapshot", content, trainer.averaged_weights())

    def save_preview(self, picture: Image.Image, steps: int) -> None:
        for path in (self.previews / f"step-{steps:07}.png", self.preview):
            # On Windows a viewer may hold the last preview open, which is no reason to stop.
            with suppress(PermissionError), atomic(path) as file:
                picture.save(file, "PNG")
