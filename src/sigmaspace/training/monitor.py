"""What a run shows of itself: metrics, the validation loss, and previews."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.evaluator import Evaluator
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.errors import require_extra
from sigmaspace.maths.objectives import Draws, Objective
from sigmaspace.training.batches import encoded, for_denoiser
from sigmaspace.training.previews import preview, preview_count
from sigmaspace.training.run_folder import Run
from sigmaspace.training.step import Trainer

VALIDATION_ELEMENTS, FEWEST_VALIDATED, MOST_VALIDATED = 2**17, 8, 2048
#: Choosing between weights takes this many times the draws that plotting their loss does.
DRAWS_TO_CHOOSE_BY = 4


class Monitor:
    """Collects the figures of steps, and writes their means as one row. `origin` is the run's time at its start."""

    def __init__(
        self, trainer: Trainer, training: Source, held_out: Source | None, tensorboard: Path | None, origin: float
    ) -> None:
        self.trainer, self.training, self.held_out = trainer, training, held_out
        self.window: list[dict[str, float] | None] = []
        self.logged, self.waited = origin, 0.0
        self.board: Any = None
        if tensorboard:
            writer = require_extra("torch.utils.tensorboard", "tensorboard").SummaryWriter
            self.board = writer(tensorboard, purge_step=trainer.steps + 1)

    def log(self, run: Run, now: float, progress: float, validate: bool) -> dict[str, float]:
        """Write a row, and return the figures that it has."""
        trainer, taken, lapse = self.trainer, [figures for figures in self.window if figures], now - self.logged
        held_out, batch = self.held_out if validate else None, trainer.settings["batch"]

        def loss(source: Source) -> float:
            return float(validation_losses(trainer, source, progress).mean())

        row: dict[str, Any] = {
            "step": trainer.steps,
            "examples": trainer.steps * batch,
            "seconds": now,
            **{name: fmean(figures[name] for figures in taken) for name in taken[0]},
            "held_out_loss": None if held_out is None else loss(held_out),
            "seen_loss": None if held_out is None else loss(self.training),
            "examples_per_second": len(self.window) * batch / lapse,
            "waiting_for_data": self.waited / lapse,
            "skipped": len(self.window) - len(taken),
        }
        run.log.append(row)
        self.window, self.logged, self.waited = [], now, 0.0
        figures = {name: value for name, value in row.items() if value is not None}
        for name in figures.keys() - {"step"} if self.board else ():
            self.board.add_scalar(name, figures[name], trainer.steps)
        return figures

    def draw_preview(self, run: Run) -> None:
        trainer, model, conditions = self.trainer, self.trainer.result, {}
        if names := [name for name in model.conditioners.from_data if name != LABEL or not model.classes]:
            source = self.training if self.held_out is None else self.held_out
            found = source.head(preview_count(model.codec.format)).condition
            conditions = {name: found[name] for name in names if name in found}
        picture = preview(model, trainer.settings["precision"], conditions)
        run.save_preview(picture, trainer.steps)
        if self.board:
            self.board.add_image("preview", np.asarray(picture.convert("RGB")), trainer.steps, dataformats="HWC")

    def close(self) -> None:
        if self.board:
            self.board.close()


@torch.no_grad()
def validation_losses(trainer: Trainer, source: Source, progress: float) -> Tensor:
    """The EMA model's loss for each example, with the same random numbers each time and for both sets of examples."""
    model = trainer.ema.average
    count = min(max(VALIDATION_ELEMENTS // math.prod(model.codec.shape), FEWEST_VALIDATED), MOST_VALIDATED)
    repeats = 1
    if trainer.best and isinstance(source, ArraySource):
        rows = min(len(source.rows), count)
        count = rows * (repeats := DRAWS_TO_CHOOSE_BY * count // rows)
    examples = source.head(count // repeats)
    examples = examples.rows(np.tile(np.arange(count // repeats), repeats)) if repeats > 1 else examples
    batch = encoded(examples, model.codec, model.conditioners, trainer.device)
    generator = torch.Generator(trainer.device).manual_seed(0)
    batch = for_denoiser(batch._replace(y=model.codec.dequantise(batch.y, generator)), model.conditioners)
    draws, state = Draws.like(batch.y, generator), trainer.training_state(progress)

    def losses(rows: slice) -> Tensor:
        terms = cast(Objective, model.objective)(model.denoiser, batch.rows(rows), draws.rows(rows), state)
        return terms.get("plain_loss", terms["loss"])

    return Evaluator.of(model, trainer.settings["precision"]).map(losses, len(batch.y)).view(repeats, -1).mean(0)
