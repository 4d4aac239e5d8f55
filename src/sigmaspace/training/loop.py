"""The training loop, which steps until the budget is spent, and logs and saves on the way."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch

from sigmaspace import cluster
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.errors import InputError, Unfinished
from sigmaspace.maths.batch import Batch
from sigmaspace.mixture.calibration import Calibration, Calibrator
from sigmaspace.progress import Progress
from sigmaspace.tables.training.frequencies import fit_frequencies
from sigmaspace.training import replacing
from sigmaspace.training.batches import training_batches
from sigmaspace.training.early_stopping import stop_early
from sigmaspace.training.monitor import Monitor, Validation
from sigmaspace.training.run_folder import Run
from sigmaspace.training.settings import closing_share, is_decaying, spent
from sigmaspace.training.signals import Stop
from sigmaspace.training.step import Trainer
from sigmaspace.training.streaming import count_classes
from sigmaspace.training.writer import MAX_PENDING, Writer

LOG_STEPS, LOG_SECONDS = 20, 5
VALIDATIONS, VALIDATION_SECONDS = 16, 6
CHECKPOINTS, CHECKPOINT_SECONDS, MIN_SECONDS_BETWEEN_CHECKPOINTS = 8, 120, 20
MAX_SKIPS_IN_A_ROW = 20
#: A step costs about this many forward passes of its batch.
PASSES_IN_A_STEP = 3
#: A round of fitting the frequencies is taken to last this share of the run so far, until one has been timed.
FIRST_ROUND_SHARE = 0.1


@dataclass
class Loop:
    """Every process steps and validates. Only rank zero writes. `origin` is the time at which the run's budget began.

    A run that is to take the place of a `replaced` one does so once it has saved something that it learnt.
    One that `keeps_one_checkpoint` saves seldom, and a larger budget goes on from its end.
    """

    trainer: Trainer
    training: Source
    held_out: Source | None
    folder: Run
    progress: Progress
    stop: Stop
    origin: float
    replaced: Run | None = None
    keeps_one_checkpoint: bool = False

    def run(self, seconds: float) -> None:
        """Step until the budget is gone. `seconds` of it were spent before this launch."""
        trainer, settings, first = self.trainer, self.trainer.settings, cluster.rank() == 0
        now, _ = self._agreed()
        self.writer, self.skips = Writer(background=trainer.runs_ahead or cluster.world_size() > 1), 0
        board = (self.replaced or self.folder).folder / "tensorboard" if settings["tensorboard"] and first else None
        self.monitor = Monitor(trainer, self.training, self.held_out, board, now)
        self.saved = self.validated = now
        self.began = before = spent(settings, trainer.steps, seconds)
        # Even a budget that setting up has used takes one step.
        done = min(spent(settings, trainer.steps, now), max(before, 0.99))
        self.stop.deferred = True
        self.saved_steps, decayed = trainer.steps, False
        upcoming = training_batches(self.training, trainer.model, settings, trainer.steps)
        with closing(self.monitor), closing(self.writer), trainer.in_parallel():
            if first and not trainer.steps and is_decaying(done) and not self.keeps_one_checkpoint:
                self._save(0.0, decaying=False, plateau=True)
            while True:
                trainer.step(self._next_batch(upcoming, now, decayed), done)
                count_classes(trainer.result, self.training, trainer.steps - 1)
                if not trainer.runs_ahead or trainer.steps % LOG_STEPS == 0:  # when every process reads alike
                    self._read()
                    self._require_finite_steps()
                decayed, (now, stopping) = is_decaying(done), self._agreed()
                done = stop_early(trainer, self.training, self.held_out, spent(settings, trainer.steps, now))
                if done >= 1:
                    self._read()
                    self._calibrate(now, decayed)
                    now = self._fit_frequencies(now)
                validation = self._validate(now, before, done)
                if first:
                    self._write(now, before, done, decayed, stopping, validation)
                if done >= 1 and not trainer.has_learnt:
                    raise InputError(
                        "No step was finite, so nothing was learnt. Lower --lr, or use --precision float32."
                    )
                if done >= 1:
                    return
                if stopping:
                    cluster.barrier()  # a launcher kills the rest once one process has gone
                    command = "The same command" + ", without --overwrite," * settings["overwrite"]
                    raise Unfinished(f"Saved at step {trainer.steps:,}. {command} goes on from there.")
                before = done

    def _next_batch(self, upcoming: Iterator[Batch], now: float, decaying: bool) -> Batch:
        """Data that fails, as a download may, costs no training."""
        asked = time.monotonic()
        try:
            batch = next(upcoming)
        except Exception:
            if cluster.rank() == 0 and self.trainer.steps > self.saved_steps:
                self._save_if_sound(now, decaying)
            raise
        self.monitor.waited += time.monotonic() - asked
        return batch

    def _save_if_sound(self, now: float, decaying: bool) -> None:
        self._read()
        if not self.skips:
            self._save(now, decaying, plateau=False)
            with self._saving():
                self.writer.check(most_pending=0)
            self.progress.say(f"Saved at step {self.trainer.steps:,}.")

    def _agreed(self) -> tuple[float, bool]:
        """Rank zero's time, and whether any process was asked to stop."""
        mine = [(time.monotonic() - self.origin) * (cluster.rank() == 0), self.stop.asked]
        now, asked = cluster.all_reduce(torch.tensor(mine, dtype=torch.float64)).tolist()
        return now, asked > 0

    def _validate(self, now: float, before: float, done: float) -> Validation | None:
        """The validation losses and a preview, if they are due."""
        if done < 1 and not (_passed(VALIDATIONS, before, done) and now - self.validated > VALIDATION_SECONDS):
            return None
        validation = self.monitor.validate(done)
        self.validated = now + 10 * (self._agreed()[0] - now)  # so that it takes a tenth at most
        return validation

    def _fit_frequencies(self, now: float) -> float:
        """Spend what early stopping has left of a budget in minutes. Returns the time after that."""
        trainer, minutes = self.trainer, self.trainer.settings.get("minutes")
        if "init" in trainer.settings:  # the model knows only the frequencies of its first table
            return now
        if not (minutes and trainer.has_stopped_early and isinstance(source := self.training, ArraySource)):
            return now

        def has_time(rounds: int) -> bool:
            spent = time.monotonic() - self.origin
            each = (spent - now) / rounds if rounds else FIRST_ROUND_SHARE * now
            return spent + each < 60 * minutes and not self.stop.asked

        fit_frequencies(trainer.result, len(source.data), trainer.settings["precision"], has_time)
        return self._agreed()[0]

    def _calibrate(self, now: float, decaying: bool) -> None:
        trainer, settings = self.trainer, self.trainer.settings
        if settings.get("calibrates") and trainer.has_learnt:
            # One process does this alone. A budget in steps gives one result for any count of them.
            examples = trainer.steps * (len(trainer.share) if settings.get("minutes") else settings["batch"])
            passes, boost = closing_share(settings) * PASSES_IN_A_STEP * examples, settings.get("boost")
            calibrator = Calibrator(trainer.result, settings["precision"], passes, "init" in settings)
            try:
                found = cluster.on_rank_zero(lambda: calibrator.calibration(self.training, self.held_out, boost))
            except BaseException:
                if cluster.rank() == 0:  # the model is sound without it
                    self._save(now, decaying, plateau=False)
                raise
            trainer.adopt(Calibration(*found))

    def _read(self) -> None:
        found = self.trainer.read()
        self.monitor.window += found if cluster.rank() == 0 else []
        for step, figures in enumerate(found, self.trainer.steps - len(found) + 1):
            self.skips = 0 if figures else self.skips + 1
            if self.skips:
                self.progress.say(f"Step {step:,} was skipped: its loss or gradient is not finite.")

    def _require_finite_steps(self) -> None:
        if self.skips >= MAX_SKIPS_IN_A_ROW:
            raise InputError(
                f"{self.skips} steps in a row were not finite, so training stopped. Any checkpoint that was kept "
                "is from before that. Start a new run with a lower --lr, or with --precision float32."
            )

    def _write(
        self, now: float, before: float, done: float, decayed: bool, stopping: bool, validation: Validation | None
    ) -> None:
        """Whatever is due after a step. The checkpoint goes last, so that nothing before it can be missing."""
        trainer, settings, monitor, finished = self.trainer, self.trainer.settings, self.monitor, done >= 1
        due = validation or stopping or trainer.steps % LOG_STEPS == 0 or now - monitor.logged > LOG_SECONDS
        plateau = not decayed and is_decaying(done) and not self.keeps_one_checkpoint
        periodic = self._is_checkpoint_due(now, before, done)
        if due or plateau or periodic:
            self._read()
        if figures := due and any(monitor.window) and monitor.log(self.folder, now, validation):
            status = "step {step:,}  loss {loss:.4f}  {examples_per_second:,.0f} examples/s".format(**figures)
            self.progress.update(done, status, since=self.began)
        if validation:
            monitor.save_preview(self.folder, self.writer, validation.preview)
        if _passed(settings["snapshots"], before, done):
            self.folder.save_snapshot(trainer, self.writer)
        if saved := finished or stopping or plateau or (periodic and not self.skips):
            self._save(now, decayed, plateau)
        with self._saving():
            self.writer.check(most_pending=0 if finished or stopping else MAX_PENDING)
        if figures and (callback := settings.get("callback")):
            try:
                callback(figures)
            except BaseException:
                if not self.skips and not saved:  # a logger that fails, or that stops the run, costs no training
                    self._save(now, decayed, plateau=False)
                raise

    def _is_checkpoint_due(self, now: float, before: float, done: float) -> bool:
        settings, since = self.trainer.settings, now - self.saved
        if every := settings.get("save_every"):
            return self.trainer.steps % every == 0
        if since > CHECKPOINT_SECONDS:
            return True
        is_spaced = not settings.get("minutes") or since > MIN_SECONDS_BETWEEN_CHECKPOINTS
        return is_spaced and _passed(CHECKPOINTS, before, done) and not self.keeps_one_checkpoint

    def _save(self, now: float, decaying: bool, plateau: bool) -> None:
        if self.keeps_one_checkpoint:  # each then replaces the last, as the one that any budget can go on from
            decaying, plateau = False, True
        with self._saving():
            self.folder.checkpoints.save(self.trainer, self.writer, now, decaying, plateau)
            self.folder.save_model(self.trainer, self.writer)
            if self.replaced and self.trainer.has_learnt:
                self.writer.check(most_pending=0)
                replacing.take_over(self.replaced)
                self.folder, self.replaced = self.replaced, None
        self.saved, self.saved_steps = now, self.trainer.steps

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else error  # `NoRoom` wraps the system's
            raise InputError(
                f"Step {self.trainer.steps:,} could not be saved in {self.folder.folder}: {cause.strerror}. "
                "Earlier checkpoints are sound. Once that is put right, the same command goes on from the last one."
            ) from error


def _passed(marks: int, before: float, done: float) -> bool:
    """Whether the share of the budget that is spent has passed one of so many evenly spaced marks."""
    return math.floor(min(done, 1) * marks) > math.floor(before * marks)
