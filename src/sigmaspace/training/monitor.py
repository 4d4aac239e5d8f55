"""What a run shows of itself: metrics, the held-out loss, and previews."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from sigmaspace.data.dataset import Dataset
from sigmaspace.devices import autocast, batch_size
from sigmaspace.errors import require_extra
from sigmaspace.maths.objectives import Draws
from sigmaspace.training.batches import Split, gather, standardised
from sigmaspace.training.previews import preview
from sigmaspace.training.run_folder import Run
from sigmaspace.training.step import Trainer

PROBE_ELEMENTS, FEWEST_PROBES, MOST_PROBES = 2**17, 8, 2048


class Monitor:
    """Collects the figures of steps, and writes their means as one row. `origin` is the run's time at its start."""

    def __init__(self, trainer: Trainer, data: Dataset, split: Split, tensorboard: Path | None, origin: float) -> None:
        self.trainer, self.data, self.split = trainer, data, split
        self.window: list[dict[str, float] | None] = []
        self.logged, self.waited = origin, 0.0
        self.board: Any = None
        if tensorboard:
            writer = require_extra("torch.utils.tensorboard", "tensorboard").SummaryWriter
            self.board = writer(tensorboard, purge_step=trainer.steps + 1)

    def log(self, run: Run, now: float, look: bool) -> str:
        """Write a row, and return it in words. To `look` is to measure the held-out loss too."""
        trainer, taken, lapse = self.trainer, [figures for figures in self.window if figures], now - self.logged
        look = look and len(self.split.held_out) > 0
        row: dict[str, Any] = {
            "step": trainer.steps,
            "examples": trainer.steps * trainer.settings.batch,
            "seconds": now,
            **{name: fmean(figures[name] for figures in taken) for name in taken[0]},
            "held_out_loss": self._loss(self.split.held_out) if look else None,
            "seen_loss": self._loss(self.split.training) if look else None,
            "examples_per_second": len(self.window) * trainer.settings.batch / lapse,
            "waiting_for_data": self.waited / lapse,
            "skipped": len(self.window) - len(taken),
        }
        run.log.append(row)
        self.window, self.logged, self.waited = [], now, 0.0
        for name, value in row.items() if self.board else ():
            if value is not None and name != "step":
                self.board.add_scalar(name, value, trainer.steps)
        return f"step {trainer.steps:,}  loss {row['loss']:.4f}  {row['examples_per_second']:,.0f} examples/s"

    def draw_preview(self, run: Run) -> None:
        trainer, rows = self.trainer, np.concatenate([self.split.held_out, self.split.training[:512]])[:512]
        given = self.data.given.examples[rows] if self.data.given else None
        picture = preview(trainer.ema.average, trainer.settings.precision, given)
        run.save_preview(picture, trainer.steps)
        if self.board:
            self.board.add_image("preview", np.asarray(picture.convert("RGB")), trainer.steps, dataformats="HWC")

    def close(self) -> None:
        if self.board:
            self.board.close()

    @torch.no_grad()
    def _loss(self, rows: Any) -> float:
        """The averaged model's loss, with the same draws at every look and for both sets of examples."""
        trainer, model = self.trainer, self.trainer.ema.average
        count = min(max(PROBE_ELEMENTS // math.prod(model.codec.shape), FEWEST_PROBES), MOST_PROBES)
        random, generator = np.random.default_rng(0), torch.Generator(trainer.device).manual_seed(0)
        uniform = random.random((count, self.data.examples.ndim - 1))
        y, condition = standardised(
            gather(self.data, model, np.resize(random.permutation(rows), count), uniform), model, trainer.device
        )
        y, draws, losses = model.codec.spread(y, generator), Draws.like(y, generator), []
        for part in torch.arange(count, device=trainer.device).split(batch_size(trainer.device, model.codec.shape)):
            given = {name: value[part] for name, value in condition.items()}
            with autocast(trainer.device, trainer.settings.precision):
                terms = model.objective(model.denoiser, y[part], Draws(*(d[part] for d in draws)), **given)
            losses.append(terms.get("plain_loss", terms["loss"]))
        return float(torch.cat(losses).mean())
