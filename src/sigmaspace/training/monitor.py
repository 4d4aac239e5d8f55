"""What a run shows of itself: rows of metrics, validation losses and previews."""

from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from sigmaspace import cluster
from sigmaspace.data.source import Source
from sigmaspace.errors import require_extra
from sigmaspace.training.checkups import Checkup
from sigmaspace.training.previews import Preview, Previewer
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.trainer import Metrics, Trainer
from sigmaspace.training.validation import copy_buffers_from_rank_zero, validation_losses

Row = dict[str, float | None]


class Validation(NamedTuple):
    """The EMA model's mean loss on held-out examples and on as many that it has seen, if any are held out."""

    held_out_loss: float | None = None
    seen_loss: float | None = None
    preview: Preview | None = None


class Monitor:
    """Collects the metrics of steps, and logs their means as one row.

    Attributes:
        unlogged: the metrics of each step since the last row, with None for a step that was skipped.
        logged_at: the run's seconds at the last row.
        seconds_waited: how long those steps waited for their batches.
    """

    def __init__(self, trainer: Trainer, training: Source, held_out: Source | None, preview_count: int = 0) -> None:
        self.trainer = trainer
        checkup = cluster.on_rank_zero(lambda: Checkup.of(trainer.model, trainer.plan, trainer.device, preview_count))
        self.checkup = Checkup(*checkup)
        self.training = training
        self.held_out = held_out
        self.unlogged: list[Metrics | None] = []
        self.logged_at = 0.0
        self.seconds_waited = 0.0

    def start(self, seconds: float) -> None:
        self.logged_at = seconds

    @property
    def has_steps(self) -> bool:
        return any(self.unlogged)

    def validate(self, progress: float) -> Validation:
        """Every rank takes a share of this work, so that none waits for another to do it all."""
        if self.held_out is None:
            return Validation()
        count = self.checkup.validated
        held_out_loss = float(validation_losses(self.trainer, self.held_out, progress, count).mean())
        seen_loss = float(validation_losses(self.trainer, self.training, progress, count).mean())
        return Validation(held_out_loss, seen_loss)

    def log(self, seconds: float, validation: Validation | None) -> Metrics:
        """Record a row, and return the values that it has."""
        row = self._row(seconds, validation)
        self._record(row)
        self.unlogged = []
        self.logged_at = seconds
        self.seconds_waited = 0.0
        return {name: value for name, value in row.items() if value is not None}

    def _record(self, row: Row) -> None:
        """Keep a row. With no folder, only the progress bar and any callback see it."""

    def _row(self, seconds: float, validation: Validation | None) -> Row:
        steps = self.trainer.steps
        batch_size = self.trainer.plan.batch
        interval = seconds - self.logged_at
        taken = [metrics for metrics in self.unlogged if metrics]
        means = {name: fmean(metrics[name] for metrics in taken) for name in taken[0]}
        return {
            "step": steps,
            "examples": steps * batch_size,
            "seconds": seconds,
            **means,
            "held_out_loss": validation.held_out_loss if validation else None,
            "seen_loss": validation.seen_loss if validation else None,
            "examples_per_second": len(self.unlogged) * batch_size / interval,
            "waiting_for_data": self.seconds_waited / interval,
            "skipped": len(self.unlogged) - len(taken),
        }

    def close(self) -> None:
        """End any log that is open."""


class RunMonitor(Monitor):
    """Also draws previews, and writes its rows in a run's folder."""

    def __init__(
        self, trainer: Trainer, training: Source, held_out: Source | None, run: RunFolder, previewer: Previewer
    ) -> None:
        super().__init__(trainer, training, held_out, previewer.count)
        self.run = run
        self.previewer = replace(previewer, count=self.checkup.previewed)
        self.tensorboard: Any = None

    def start(self, seconds: float) -> None:
        super().start(seconds)
        if self.trainer.plan.tensorboard and cluster.rank() == 0:
            library = require_extra("torch.utils.tensorboard", "tensorboard")
            self.tensorboard = library.SummaryWriter(self.run.folder / "tensorboard", purge_step=self.trainer.steps + 1)

    def validate(self, progress: float) -> Validation:
        trainer = self.trainer
        losses = super().validate(progress)
        copy_buffers_from_rank_zero(trainer.result)
        examples = self.training if self.held_out is None else self.held_out
        preview = self.previewer.preview(trainer.result, examples, trainer.plan.precision)
        if self.tensorboard:
            self.tensorboard.add_image("preview", np.asarray(preview.convert("RGB")), trainer.steps, dataformats="HWC")
        return losses._replace(preview=preview)

    def _record(self, row: Row) -> None:
        self.run.log.append(row)
        if not self.tensorboard:
            return
        for name, value in row.items():
            if name != "step" and value is not None:
                self.tensorboard.add_scalar(name, value, self.trainer.steps)

    def close(self) -> None:
        if self.tensorboard:
            self.tensorboard.close()
