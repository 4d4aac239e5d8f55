"""When a run saves its checkpoints, and writing them, its model, its snapshots and its previews."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from sigmaspace import cluster
from sigmaspace.errors import InputError
from sigmaspace.training.previews import Preview
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.trainer import Trainer
from sigmaspace.training.writer import MAX_PENDING, Writer

#: A run saves this many evenly spaced checkpoints, and more if so many seconds would pass without one.
CHECKPOINTS = 8
CHECKPOINT_SECONDS = 120
#: With a budget in minutes, evenly spaced checkpoints are at least this far apart.
MIN_SECONDS_BETWEEN_CHECKPOINTS = 20


class Saver:
    """What a loop asks about saving, and tells. This one saves nothing, for training with no folder."""

    #: Whether the last step had a decayed learning rate.
    has_decayed = False

    def has_unsaved_steps(self) -> bool:
        return False

    def start(self, seconds: float, starts_in_decay: bool) -> None:
        pass

    def ends_plateau(self, next_step_decays: bool) -> bool:
        return False

    def is_checkpoint_due(self, seconds: float, previous_progress: float, progress: float) -> bool:
        return False

    def save_checkpoint(self, seconds: float, ends_plateau: bool = False) -> None:
        pass

    def save_snapshot(self) -> None:
        pass

    def save_preview(self, preview: Preview) -> None:
        pass

    def check_writes(self, wait: bool) -> None:
        pass

    def close(self) -> None:
        pass


class RunSaver(Saver):
    """Saves a trainer's files in its run.

    A larger budget cannot go on from weights whose learning rate has decayed. So the last checkpoint of the
    "plateau", where the rate is constant, is always kept. A run that `keeps_one_checkpoint` has no room for that, and
    a larger budget goes on from its end.

    Attributes:
        saved_steps: the step of the last checkpoint.
    """

    def __init__(self, trainer: Trainer, run: RunFolder, keeps_one_checkpoint: bool = False) -> None:
        self.trainer = trainer
        self.run = run
        self.keeps_one_checkpoint = keeps_one_checkpoint
        self.writer = Writer(background=trainer.runs_ahead or cluster.world_size() > 1)
        self.saved_steps = trainer.steps
        self.saved_at = 0.0

    def has_unsaved_steps(self) -> bool:
        return self.trainer.steps != self.saved_steps

    def start(self, seconds: float, starts_in_decay: bool) -> None:
        """If setting up took the whole plateau, the first weights are its last checkpoint."""
        if self.trainer.steps == 0 and self.ends_plateau(starts_in_decay):
            self.save_checkpoint(0.0, ends_plateau=True)
        else:
            self.saved_at = seconds

    def ends_plateau(self, next_step_decays: bool) -> bool:
        return next_step_decays and not self.has_decayed and not self.keeps_one_checkpoint

    def is_checkpoint_due(self, seconds: float, previous_progress: float, progress: float) -> bool:
        plan = self.trainer.plan
        if plan.save_every:
            return self.trainer.steps % plan.save_every == 0
        seconds_since = seconds - self.saved_at
        if seconds_since > CHECKPOINT_SECONDS:
            return True
        is_too_soon = bool(plan.minutes) and seconds_since <= MIN_SECONDS_BETWEEN_CHECKPOINTS
        if is_too_soon or self.keeps_one_checkpoint:
            return False
        return passed_a_mark(CHECKPOINTS, previous_progress, progress)

    def save_checkpoint(self, seconds: float, ends_plateau: bool = False) -> None:
        """Save a checkpoint, and then the model if it has learnt anything."""
        trainer = self.trainer
        # A lone checkpoint replaces the last, as the one that any budget can go on from.
        is_plateau = ends_plateau or self.keeps_one_checkpoint
        has_decayed = self.has_decayed and not self.keeps_one_checkpoint
        with self._explaining_failure():
            self.run.checkpoints.save(trainer, self.writer, seconds, has_decayed, is_plateau)
            if trainer.has_learnt:
                self.run.save_model(trainer.result, self.writer)
        self.saved_at = seconds
        self.saved_steps = trainer.steps

    def save_snapshot(self) -> None:
        with self._explaining_failure():
            self.run.save_snapshot(self.trainer, self.writer)

    def save_preview(self, preview: Preview) -> None:
        self.writer.submit(partial(self.run.save_preview, preview, self.trainer.steps))

    def check_writes(self, wait: bool) -> None:
        """Raise the error of any file that could not be written. With `wait`, all are written first."""
        with self._explaining_failure():
            self.writer.check(max_pending=0 if wait else MAX_PENDING)

    def close(self) -> None:
        self.writer.close()

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else error  # `NoRoom` wraps the system's
            raise InputError(
                f"Step {self.trainer.steps:,} could not be saved in {self.run.folder}: {cause.strerror}. "
                "Earlier checkpoints are sound. Once that is put right, the same command goes on from the last one."
            ) from error


def passed_a_mark(marks: int, previous_progress: float, progress: float) -> bool:
    """Whether the last step passed one of so many marks, which are evenly spaced over the budget."""
    return math.floor(min(progress, 1) * marks) > math.floor(previous_progress * marks)
