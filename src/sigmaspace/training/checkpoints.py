"""A run's checkpoints: the newest few, and the last one before its learning rate began to decay."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sigmaspace.errors import InputError, notify
from sigmaspace.files import copy_beside
from sigmaspace.store import tensorfile
from sigmaspace.store.document import Damaged, interpreting
from sigmaspace.store.posthoc_ema import CHECKPOINTS, by_step
from sigmaspace.training.hooks import State
from sigmaspace.training.trainer import Trainer
from sigmaspace.training.writer import Writer

KIND = "checkpoint"
PLATEAU = "-plateau"


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / CHECKPOINTS

    def __iter__(self) -> Iterator[Path]:
        """Newest first."""
        return reversed(by_step(self.folder))

    def save(self, trainer: Trainer, writer: Writer, seconds: float, has_decayed: bool, is_plateau: bool) -> None:
        """Once the learning rate `has_decayed`, the weights serve only the budget that it decayed for."""
        state = trainer.state_dict()
        only_budget = trainer.plan.budget.amount if has_decayed else None
        content = {**state.values, "seconds": seconds, "budget": only_budget}
        suffix = PLATEAU if is_plateau else ""
        path = self.folder / f"step-{trainer.steps:07}{suffix}.safetensors"
        writer.write(path, KIND, content, state.tensors, then=lambda: self._prune(trainer.plan.keep))

    def _prune(self, keep: int) -> None:
        """Keep the newest few, and of the plateau's only the newest."""
        ours = [path for path in self if tensorfile.is_ours(path)]
        plateaus = [path for path in ours if PLATEAU in path.name]
        kept = {path for path in ours[:keep] if path not in plateaus} | set(plateaus[:1])
        for path in set(ours) - kept:
            # On Windows, one that is being read cannot be removed, and goes with the next.
            with suppress(PermissionError):
                path.unlink()

    def choose(self, budget: float) -> str | None:
        """The name of the newest sound checkpoint that this budget can go on from. Newer ones are put aside."""
        damaged: list[Path] = []
        outgrown: list[Path] = []
        for path in self:
            try:
                with interpreting(path):
                    content, _ = tensorfile.read(path, KIND)
                    suits_the_budget = content["budget"] in (None, budget)
            except Damaged:
                damaged.append(path)
                continue
            if suits_the_budget:
                _put_aside(damaged, outgrown, path)
                return path.name
            outgrown.append(path)
        if damaged or outgrown:
            cause = "from before its learning rate fell " if outgrown else ""
            raise InputError(f"{self.folder} has no sound checkpoint {cause}to go on from. --overwrite starts afresh.")
        return None

    def restore(self, trainer: Trainer, name: str) -> float:
        """Load a checkpoint into a trainer, and return the seconds that were spent up to it."""
        content, tensors = tensorfile.read(self.folder / name, KIND)
        trainer.load_state_dict(State(content, tensors))
        return content["seconds"]

    def stopped_early(self) -> bool:
        """Whether the newest ended its run before the budget did. A run that is going may remove it meanwhile."""
        with suppress(OSError, Damaged, StopIteration):
            newest = next(iter(self))
            return tensorfile.describe(newest, KIND)["stopped_early"]
        return False


def _put_aside(damaged: list[Path], outgrown: list[Path], chosen: Path) -> None:
    for path in damaged:
        notify(f"{path} is damaged, so the run goes on from {chosen.name}.")
        copy_beside(path, path.with_suffix(".damaged").name)
    for path in (*damaged, *outgrown):
        path.unlink()
