"""A run's folder: its record, checkpoints, snapshots, model, metrics and previews."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sigmaspace import files
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, atomic, copy_beside
from sigmaspace.files.png_mark import write_marked_png
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_for_training
from sigmaspace.store import tensorfile
from sigmaspace.store.posthoc_ema import SNAPSHOTS, STEP_FILE, by_step, step_of
from sigmaspace.store.run_record import MODEL_FILE, RunRecord
from sigmaspace.training.checkpoints import Checkpoints
from sigmaspace.training.log import HEADER, Log
from sigmaspace.training.plan import RunBudget
from sigmaspace.training.previews import Preview
from sigmaspace.training.reproducing import write_config
from sigmaspace.training.settings import OPTIONS
from sigmaspace.training.trainer import Trainer
from sigmaspace.training.writer import Writer

#: How each kind of file begins, when a run wrote it.
SIGNATURES = {".json": b'{"format": "run"', ".csv": HEADER, ".png": b"\x89PNG"}
#: The files that a run writes once, and then leaves alone.
KEPT_FILE = re.compile(r"(model|metrics)-.+\.(safetensors|csv)|config(-\d+)?\.toml")


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = folder / RUN_FILE
        self.model = folder / MODEL_FILE
        self.log = Log(folder / "metrics.csv")
        self.checkpoints = Checkpoints(folder)
        self.snapshots = folder / SNAPSHOTS
        self.preview = folder / "preview.png"
        self.previews = folder / "previews"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder, which is made if it is missing. The lock dies with this process."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, and a run needs a folder. Choose another place.")
        lock = self.folder / ".lock"
        had_folder = self.folder.exists()
        had_lock = lock.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        held = ExitStack()
        try:
            held.enter_context(files.lock(lock, wait=False))
        except TimeoutError as error:
            raise InputError(
                f"Another job is writing to {self.folder}. Wait for it, or choose another place."
            ) from error
        try:
            with held:
                yield
        finally:
            if not self.record.exists() and not had_lock:  # a run that was refused leaves no trace
                with suppress(OSError):
                    lock.unlink(missing_ok=True)
                    if not had_folder:
                        self.folder.rmdir()

    @property
    def exists(self) -> bool:
        return self.wrote(self.record)

    def files(self) -> list[Path]:
        """All that has the name of a file that a run writes, whoever wrote it. The record comes last."""
        named = [self.log.path, self.preview, self.model, self.record]
        return [path for path in (*self._step_files(), *self.checkpoints, *named) if path.exists()]

    def _step_files(self) -> list[Path]:
        return [*by_step(self.snapshots), *by_step(self.previews, "png")]

    def wrote(self, path: Path) -> bool:
        """Whether one of `files` is this run's own, going by how it begins. Without a record, none is."""
        is_record = path == self.record
        if not path.is_file() or not (is_record or self.exists):
            return False
        if path.suffix == ".safetensors":
            return tensorfile.is_ours(path)
        signature = SIGNATURES[path.suffix]
        with path.open("rb") as file:
            start = file.read(len(signature))
        is_empty = not start  # as a power cut may leave it
        return start == signature or (is_empty and not is_record)

    def read_record(self) -> RunRecord:
        return RunRecord.read(self.folder, known_options=OPTIONS)

    def write_record(self, record: RunRecord) -> None:
        record.write(self.folder)
        write_config(self.folder, record)

    def go_back(self, earlier: RunBudget, budget: RunBudget) -> str | None:
        """The name of the checkpoint from which `budget` goes on. What was written after that is dropped."""
        if budget != earlier and self.model.exists():
            copy_beside(self.model, f"model-{earlier.amount:g}-{earlier.unit}.safetensors")
        name = self.checkpoints.choose(budget.amount)
        if name is None and self.model.exists():
            raise InputError(f"{self.folder} has a model but no checkpoint to go on from. --overwrite starts afresh.")
        steps = step_of(Path(name)) if name else 0
        for file in self._step_files():
            if step_of(file) > steps and self.wrote(file):
                file.unlink()
        self.log.cut_after(steps)
        return name

    def remove_partials(self) -> None:
        """Remove what killed launches had begun to write."""
        named = {path.name for path in (self.record, self.model, self.log.path, self.preview)}

        def is_ours(name: str) -> bool:
            return name in named or bool(STEP_FILE.match(name) or KEPT_FILE.match(name))

        for folder in (self.folder, self.checkpoints.folder, self.snapshots, self.previews):
            files.remove_partials(folder, is_ours)

    def save_model(self, model: BaseModel, writer: Writer) -> None:
        if self.model.exists() and not self.wrote(self.model):
            raise files.not_ours(self.model)
        writer.write(self.model, "model", describe_for_training(model), model.state_dict())

    def save_snapshot(self, trainer: Trainer, writer: Writer) -> None:
        content = {"updates": trainer.ema.steps, "exponents": [average.exponent for average in trainer.averages]}
        path = self.snapshots / f"step-{trainer.steps:07}.safetensors"
        writer.write(path, "snapshot", content, trainer.averaged_weights())

    def save_preview(self, preview: Preview, steps: int) -> None:
        for path in (self.previews / f"step-{steps:07}.png", self.preview):
            # On Windows a viewer may hold the last preview open, which is no reason to stop.
            with suppress(PermissionError), atomic(path) as file:
                write_marked_png(preview, file)
