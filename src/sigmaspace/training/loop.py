"""Spending a run's budget."""

import math
import time
from dataclasses import dataclass

import torch

from sigmaspace import cluster
from sigmaspace.data.dataset import Dataset
from sigmaspace.errors import InputError, Unfinished
from sigmaspace.progress import Progress
from sigmaspace.training import replacing
from sigmaspace.training.batches import batches, split
from sigmaspace.training.monitor import Monitor
from sigmaspace.training.options import Options
from sigmaspace.training.run_folder import Run
from sigmaspace.training.settings import is_falling
from sigmaspace.training.signals import Stop
from sigmaspace.training.step import Trainer

LOG_STEPS, LOG_SECONDS = 20, 5
LOOKS, LOOK_SECONDS = 16, 6
CHECKPOINTS, CHECKPOINT_SECONDS = 8, 120
MOST_SKIPS_IN_A_ROW = 20


@dataclass
class Loop:
    """Every process steps, and only the first one writes. `origin` is the clock's reading at the run's time zero.

    A run that is to take the place of a `replaced` one does so once it has saved something that it learnt.
    """

    trainer: Trainer
    data: Dataset
    run: Run
    options: Options
    progress: Progress
    stop: Stop
    origin: float
    replaced: Run | None = None

    def spend(self, seconds: float) -> None:
        """Step until the budget is gone. `seconds` of it were spent before this launch."""
        trainer, settings, first = self.trainer, self.trainer.settings, cluster.rank() == 0
        rows, (now, _) = split(self.data, settings), self._agreed()
        board = (self.replaced or self.run).folder / "tensorboard" if self.options.tensorboard and first else None
        self.monitor = Monitor(trainer, self.data, rows, board, now)
        self.saved = self.looked = now
        self.began = before = settings.spent(trainer.steps, seconds)
        # Even a budget that setting up has used takes one step.
        spent, skips = min(settings.spent(trainer.steps, now), max(before, 0.99)), 0
        self.stop.deferred = True
        if first and not trainer.steps and is_falling(spent):
            self._save(0.0, falling=False, plateau=True)
        upcoming = batches(self.data, rows.training, trainer.model, settings, trainer.steps, self.options.workers or 1)
        try:
            while True:
                asked = time.monotonic()
                batch, condition = next(upcoming)
                self.monitor.waited += time.monotonic() - asked
                self.monitor.window.append(figures := trainer.step(batch, condition, spent))
                if skips := 0 if figures else skips + 1:
                    self._skipped(skips)
                fell, (now, stopping) = is_falling(spent), self._agreed()
                spent = settings.spent(trainer.steps, now)
                if first:
                    self._write(now, before, spent, fell, stopping, sound=not skips)
                if spent >= 1 and not trainer.ema.steps:
                    raise InputError(
                        "No step was finite, so nothing was learnt. Lower --lr, or use --precision float32."
                    )
                if spent >= 1:
                    return
                if stopping:
                    cluster.barrier()  # a launcher kills the rest once one process has gone
                    command = "The same command" + ", without --overwrite," * self.options.overwrite
                    raise Unfinished(f"Saved at step {trainer.steps:,}. {command} goes on from there.")
                before = spent
        finally:
            self.monitor.close()

    def _agreed(self) -> tuple[float, bool]:
        """The first process's clock, and whether any process was asked to stop."""
        mine = [(time.monotonic() - self.origin) * (cluster.rank() == 0), self.stop.asked]
        now, asked = cluster.all_reduce(torch.tensor(mine, dtype=torch.float64)).tolist()
        return now, asked > 0

    def _skipped(self, in_a_row: int) -> None:
        self.progress.say(f"Step {self.trainer.steps:,} was skipped: its loss or gradient is not finite.")
        if in_a_row == MOST_SKIPS_IN_A_ROW:
            raise InputError(
                f"{in_a_row} steps in a row were not finite, so training stopped. Any checkpoint that was kept "
                "is from before that. Start a new run with a lower --lr, or with --precision float32."
            )

    def _write(self, now: float, before: float, spent: float, fell: bool, stopping: bool, sound: bool) -> None:
        """Whatever is due after a step. The checkpoint goes last, so that nothing before it can be missing."""
        trainer, monitor, done = self.trainer, self.monitor, spent >= 1

        def passed(marks: int) -> bool:
            return math.floor(min(spent, 1) * marks) > math.floor(before * marks)

        look = done or (passed(LOOKS) and now - self.looked > LOOK_SECONDS)
        due = look or stopping or len(monitor.window) >= LOG_STEPS or now - monitor.logged > LOG_SECONDS
        if due and any(monitor.window):
            self.progress.update(spent, monitor.log(self.run, now, look), since=self.began)
        if look:
            monitor.draw_preview(self.run)
            self.looked = now + 10 * (time.monotonic() - self.origin - now)  # looking takes a tenth at most
        if passed(trainer.settings.snapshots):
            self.run.save_snapshot(trainer)
        plateau = not fell and is_falling(spent)
        every = self.options.save_every
        periodic = trainer.steps % every == 0 if every else passed(CHECKPOINTS) or now - self.saved > CHECKPOINT_SECONDS
        if done or stopping or plateau or (periodic and sound):
            self._save(now, fell, plateau)

    def _save(self, now: float, falling: bool, plateau: bool) -> None:
        try:
            self.run.checkpoints.save(self.trainer, now, falling, self.options.keep or 3, plateau)
            self.run.save_model(self.trainer)
            if self.replaced and self.trainer.ema.steps:
                replacing.take_over(self.replaced)
                self.run, self.replaced = self.replaced, None
        except OSError as error:
            raise InputError(
                f"Step {self.trainer.steps:,} could not be saved in {self.run.folder}: {error.strerror}. "
                "Earlier checkpoints are sound. Once that is put right, the same command goes on from the last one."
            ) from error
        self.saved = now
