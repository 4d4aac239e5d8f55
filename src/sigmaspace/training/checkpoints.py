"""A run's checkpoints: the newest few, and the last one before its learning rate began to decay."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sigmaspace.errors import InputError, notify
from sigmaspace.files import copy_beside
from sigmaspace.store import tensorfile
from sigmaspace.store.posthoc_ema import CHECKPOINTS, by_step
from sigmaspace.training.settings import budget
from sigmaspace.training.step import Trainer
from sigmaspace.training.writer import Writer

KIND = "checkpoint"


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / CHECKPOINTS

    def __iter__(self) -> Iterator[Path]:
        """Newest first."""
        return reversed(by_step(self.folder))

    def save(self, trainer: Trainer, writer: Writer, seconds: float, decaying: bool, plateau: bool) -> None:
        """Older ones go only once this one is whole. `decaying` says whether any step had a lowered learning rate."""
        counters, tensors = trainer.state()
        path = self.folder / f"step-{trainer.steps:07}{'-plateau' if plateau else ''}.safetensors"
        made_for = budget(trainer.settings) if decaying else None
        content = {**counters, "seconds": seconds, "budget": made_for}
        writer.write(path, KIND, content, tensors, then=lambda: self._prune(trainer.settings["keep"]))

    def _prune(self, keep: int) -> None:
        ours = [file for file in self if tensorfile.is_ours(file)]
        plateaus = [file for file in ours if "plateau" in file.name]
        for old in {*ours[keep:], *plateaus[1:]} - {*plateaus[:1]}:
            # On Windows, one that is being read cannot be removed, and goes with the next.
            with suppress(PermissionError):
                old.unlink()

    def choose(self, budget: float) -> str | None:
        """The name of the newest sound checkpoint that this budget can go on from. Newer ones are put aside."""
        damaged, outgrown, found = [], [], None
        for path in self:
            try:
                with tensorfile.interpreting(path):
                    made_for = tensorfile.read(path, KIND)[0]["budget"]
            except tensorfile.Damaged:
                damaged.append(path)
                continue
            if made_for in (None, budget):
                found = path
                break
            outgrown.append(path)
        if found is None and (damaged or outgrown):
            cause = "from before its learning rate fell " if outgrown else ""
            raise InputError(f"{self.folder} has no sound checkpoint {cause}to go on from. --overwrite starts afresh.")
        for path in damaged:
            notify(f"{path} is damaged, so the run goes on from {found and found.name}.")
            copy_beside(path, path.with_suffix(".damaged").name)
            path.unlink()
        for path in outgrown:
            path.unlink()
        return found.name if found else None

    def stopped_early(self) -> bool:
        """Whether the newest ended its run before the budget did. A run that is going may remove it meanwhile."""
        with suppress(OSError, tensorfile.Damaged, StopIteration):
            return bool(tensorfile.describe(next(iter(self)), KIND).get("stopped_early"))
        return False

    def restore(self, trainer: Trainer, name: str) -> float:
        """Returns the seconds that were spent up to it."""
        counters, tensors = tensorfile.read(self.folder / name, KIND)
        trainer.restore(counters, tensors)
        return counters["seconds"]
