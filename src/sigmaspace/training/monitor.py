"""What a run shows of itself: metrics, the validation loss, and previews."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.errors import require_extra
from sigmaspace.maths.ema import constants
from sigmaspace.maths.objectives import Draws, Objective
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.training.batches import encoded, for_denoiser
from sigmaspace.training.previews import preview, preview_count
from sigmaspace.training.run_folder import Run
from sigmaspace.training.step import Trainer
from sigmaspace.training.writer import Writer

VALIDATION_ELEMENTS, MIN_VALIDATED, MAX_VALIDATED = 2**17, 8, 2048
#: Choosing between weights takes this many times the draws that plotting their loss does.
DRAWS_TO_CHOOSE_BY = 4


class Validation(NamedTuple):
    held_out_loss: float | None
    seen_loss: float | None
    preview: Image.Image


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

    def validate(self, progress: float) -> Validation:
        """Every rank takes a share of this work, so that none waits for another to do it all."""
        trainer, model, conditions = self.trainer, self.trainer.result, {}
        held_out_loss, seen_loss = (
            None if self.held_out is None else float(validation_losses(trainer, source, progress).mean())
            for source in (self.examples, self.training)
        )
        if names := [name for name in model.conditioners.from_data if name != LABEL or not model.classes]:
            found = self.examples.head(preview_count(model.codec.format)).condition
            conditions = {name: found[name] for name in names if name in found}
        _agree_on_buffers(model)
        return Validation(held_out_loss, seen_loss, preview(model, trainer.settings["precision"], conditions))

    @property
    def examples(self) -> Source:
        return self.training if self.held_out is None else self.held_out

    def log(self, run: Run, now: float, validation: Validation | None) -> dict[str, float]:
        """Write a row, and return the figures that it has."""
        trainer, taken, lapse = self.trainer, [figures for figures in self.window if figures], now - self.logged
        batch = trainer.settings["batch"]
        row: dict[str, Any] = {
            "step": trainer.steps,
            "examples": trainer.steps * batch,
            "seconds": now,
            **{name: fmean(figures[name] for figures in taken) for name in taken[0]},
            "held_out_loss": validation.held_out_loss if validation else None,
            "seen_loss": validation.seen_loss if validation else None,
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

    def save_preview(self, run: Run, writer: Writer, picture: Image.Image) -> None:
        writer.submit(partial(run.save_preview, picture, steps := self.trainer.steps))
        if self.board:
            self.board.add_image("preview", np.asarray(picture.convert("RGB")), steps, dataformats="HWC")

    def close(self) -> None:
        if self.board:
            self.board.close()


@torch.no_grad()
def validation_losses(trainer: Trainer, source: Source, progress: float) -> Tensor:
    """The EMA model's loss for each example, with the same random numbers each time and for both sets of examples.

    Every rank must call this, and computes a share of them.
    """
    _agree_on_buffers(model := trainer.ema.average)
    count = min(max(VALIDATION_ELEMENTS // math.prod(model.codec.shape), MIN_VALIDATED), MAX_VALIDATED)
    repeats = 1
    if trainer.best and isinstance(source, ArraySource):
        rows = min(len(source.rows), count)
        count = rows * (repeats := DRAWS_TO_CHOOSE_BY * count // rows)
    examples = source.head(count // repeats)
    examples = examples.rows(np.tile(np.arange(count // repeats), repeats)) if repeats > 1 else examples
    count, state = len(examples.y), trainer.training_state(progress)

    def of_share(share: range) -> Tensor:
        mine, generator = slice(share.start, share.stop), torch.Generator(trainer.device).manual_seed(0)
        batch = encoded(examples.rows(mine), model.codec, model.conditioners, trainer.device)
        whole = batch.y.new_zeros(count, *batch.y.shape[1:])  # so that no example's draws depend on the shares
        whole[mine] = batch.y
        batch = for_denoiser(batch._replace(y=model.codec.dequantise(whole, generator)[mine]), model.conditioners)
        draws = Draws.like(whole, generator).rows(mine)

        def losses(rows: slice) -> Tensor:
            terms = cast(Objective, model.objective)(model.denoiser, batch.rows(rows), draws.rows(rows), state)
            return terms.get("plain_loss", terms["loss"])

        return Evaluator.of(model, trainer.settings["precision"]).map(losses, len(share))

    return cluster.in_shares(count, of_share).view(repeats, -1).mean(0)


def _agree_on_buffers(model: Model) -> None:
    """Each rank has its own statistics of a batch norm, say, and rank zero's are those that are saved."""
    fixed = constants(model)
    for name, buffer in model.named_buffers():
        if name not in fixed:
            cluster.copy_from_rank_zero(buffer)
