"""The training loop, which steps until the budget is spent, and validates, logs and saves on the way."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sigmaspace import cluster
from sigmaspace.devices import cuda_kernels
from sigmaspace.errors import InputError, Unfinished
from sigmaspace.maths.batch import Batch
from sigmaspace.progress import Progress
from sigmaspace.training.hooks import Clock
from sigmaspace.training.monitor import Monitor, Validation
from sigmaspace.training.plan import is_decaying
from sigmaspace.training.saving import Saver, passed_a_mark
from sigmaspace.training.trainer import Metrics, Trainer

#: A row of metrics is logged after so many steps, or so many seconds.
LOG_STEPS = 20
LOG_SECONDS = 5
#: A run validates this many times, if so many seconds lie between them.
VALIDATIONS = 16
VALIDATION_SECONDS = 6
#: Before each validation, training goes on for at least this many times as long as one takes.
VALIDATION_SPACING = 25
MAX_SKIPS_IN_A_ROW = 20


def require_learnt(trainer: Trainer) -> None:
    if not trainer.has_learnt:
        raise InputError("No step was finite, so nothing was learnt. Lower --lr, or use --precision float32.")


class Loop:
    """Every rank steps and validates. Only rank zero logs and saves.

    Attributes:
        progress: the fraction of the budget that is spent, and `previous_progress` what it was a step ago.
        now: the clock's reading after the last step.
        skips: how many of the latest steps in a row were not finite.
    """

    def __init__(
        self, trainer: Trainer, batches: Iterator[Batch], monitor: Monitor, saver: Saver, clock: Clock, bar: Progress
    ) -> None:
        self.trainer = trainer
        self.plan = trainer.plan
        self.batches = batches
        self.monitor = monitor
        self.saver = saver
        self.clock = clock
        self.bar = bar
        self.is_rank_zero = cluster.rank() == 0
        self.skips = 0
        self.progress = 0.0

    def run(self, earlier_seconds: float) -> None:
        """Step until the budget is spent. Earlier launches of the run took `earlier_seconds` of it."""
        with self._running(earlier_seconds):
            while True:
                self._step()
                is_finished = self.progress >= 1
                if is_finished:
                    self._finish()
                validation = self._validate() if self._is_validation_due() else None
                if self.is_rank_zero:
                    self._log_and_save(validation)
                if is_finished:
                    break
                if self.now.is_stopping:
                    self._stop()
                self.previous_progress = self.progress
        require_learnt(self.trainer)

    @contextmanager
    def _running(self, earlier_seconds: float) -> Iterator[None]:
        trainer = self.trainer
        self.now = self.clock.tick()
        self.first_progress = self.previous_progress = self.plan.progress(trainer.steps, earlier_seconds)
        # Even a budget that setting up has used takes one step.
        self.progress = min(self.plan.progress(trainer.steps, self.now.seconds), max(self.first_progress, 0.99))
        self.next_validation = self.now.seconds + VALIDATION_SPACING * self.monitor.checkup.seconds + VALIDATION_SECONDS
        self.monitor.start(self.now.seconds)
        self.clock.stop.deferred = True
        # Only a budget in minutes lets a timing choose cuDNN's kernels.
        kernels = cuda_kernels(trainer.device, tf32=self.plan.allows_tf32, search=bool(self.plan.minutes))
        with kernels, closing(self.monitor), closing(self.saver), trainer.gradients.overlapping_communication():
            if self.is_rank_zero:
                self.saver.start(self.now.seconds, starts_in_decay=is_decaying(self.progress))
            yield

    def _step(self) -> None:
        trainer = self.trainer
        trainer.step(self._next_batch(), self.progress)
        self.saver.has_decayed = is_decaying(self.progress)
        if not trainer.runs_ahead or trainer.steps % LOG_STEPS == 0:  # steps at which every rank reads
            self._read_metrics()
            self._require_finite_steps()

        self.now = self.clock.tick()
        self.progress = self.plan.progress(trainer.steps, self.now.seconds)
        for hook in trainer.hooks:
            hook.after_step(self.progress)
        if trainer.has_stopped_early:
            self.progress = 1.0

    def _next_batch(self) -> Batch:
        """If the data fails, as a download may, the steps so far are saved first."""
        started = time.monotonic()
        try:
            batch = next(self.batches)
        except Exception:
            if self._save_unsaved_steps():
                self.bar.say(f"Saved at step {self.trainer.steps:,}.")
            raise
        self.monitor.seconds_waited += time.monotonic() - started
        return batch

    def _finish(self) -> None:
        self._read_metrics()
        with self._saving_on_failure():  # the model is sound without a hook's last touches
            for hook in self.trainer.hooks:
                hook.finish(self.clock)
        finished = self.clock.tick()
        self.monitor.logged_at += finished.seconds - self.now.seconds  # so that the last row has the speed of its steps
        self.now = finished

    def _stop(self) -> None:
        cluster.barrier()  # a launcher kills the other ranks once one has gone
        command = "The same command, without --overwrite," if self.plan.overwrite else "The same command"
        raise Unfinished(f"Saved at step {self.trainer.steps:,}. {command} goes on from there.")

    def _is_validation_due(self) -> bool:
        if self.progress >= 1:
            return True
        is_at_a_mark = passed_a_mark(VALIDATIONS, self.previous_progress, self.progress)
        return is_at_a_mark and self.now.seconds > self.next_validation

    def _validate(self) -> Validation:
        validation = self.monitor.validate(self.progress)
        seconds_taken = self.clock.tick().seconds - self.now.seconds
        self.next_validation = self.now.seconds + VALIDATION_SPACING * seconds_taken + VALIDATION_SECONDS
        return validation

    def _log_and_save(self, validation: Validation | None) -> None:
        """Whatever is due after a step. The checkpoint goes last, so that nothing before it can be missing."""
        is_ending = self.progress >= 1 or self.now.is_stopping
        is_log_due = is_ending or validation is not None or self._is_periodic_log_due()
        is_checkpoint_due = self.saver.is_checkpoint_due(self.now.seconds, self.previous_progress, self.progress)
        ends_plateau = self.saver.ends_plateau(is_decaying(self.progress))
        if is_log_due or is_checkpoint_due or ends_plateau:
            self._read_metrics()

        metrics = None
        if is_log_due and self.monitor.has_steps:
            metrics = self._log(validation)
        if validation and validation.preview:
            self.saver.save_preview(validation.preview)
        if passed_a_mark(self.plan.snapshots, self.previous_progress, self.progress):
            self.saver.save_snapshot()
        if is_ending or ends_plateau or (is_checkpoint_due and not self.skips):
            self.saver.save_checkpoint(self.now.seconds, ends_plateau)
        self.saver.check_writes(wait=is_ending)

        if metrics and self.plan.callback:
            with self._saving_on_failure():  # a callback that fails, or that stops the run, costs no training
                self.plan.callback(metrics)

    def _is_periodic_log_due(self) -> bool:
        return self.trainer.steps % LOG_STEPS == 0 or self.now.seconds - self.monitor.logged_at > LOG_SECONDS

    def _log(self, validation: Validation | None) -> Metrics:
        metrics = self.monitor.log(self.now.seconds, validation)
        status = "step {step:,}  loss {loss:.4f}  {examples_per_second:,.0f} examples/s".format(**metrics)
        self.bar.update(self.progress, status, since=self.first_progress)
        return metrics

    def _read_metrics(self) -> None:
        steps = self.trainer.read_metrics()
        if self.is_rank_zero:
            self.monitor.unlogged += steps
        for step, metrics in enumerate(steps, self.trainer.steps - len(steps) + 1):
            if metrics:
                self.skips = 0
            else:
                self.skips += 1
                self.bar.say(f"The gradient of step {step:,} was discarded, since it or the loss is not finite.")

    def _require_finite_steps(self) -> None:
        if self.skips >= MAX_SKIPS_IN_A_ROW:
            raise InputError(
                f"{self.skips} steps in a row were not finite, so training stopped. Any checkpoint that was kept "
                "is from before that. Start a new run with a lower --lr, or with --precision float32."
            )

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._save_unsaved_steps()
            raise

    def _save_unsaved_steps(self) -> bool:
        """Save a checkpoint, unless there is nothing new or the latest step was not finite. Says whether it did."""
        if not self.is_rank_zero or not self.saver.has_unsaved_steps():
            return False
        self._read_metrics()
        if self.skips:
            return False
        self.saver.save_checkpoint(self.now.seconds)
        self.saver.check_writes(wait=True)
        return True
