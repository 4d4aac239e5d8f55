"""Previews: a few quick samples of the model in training, which its kind of data draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image

from sigmaspace import cluster
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import Source, checked
from sigmaspace.maths.grids import Geometric, Listed
from sigmaspace.maths.solvers import DPMpp2M
from sigmaspace.model.base import BaseModel
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob

Preview: TypeAlias = Image.Image

PREVIEW_STEPS = 14


@dataclass(frozen=True)
class Previewer:
    """`draw` turns `count` samples, in the data's own units, into a preview."""

    count: int
    draw: Callable[[np.ndarray], Preview]

    def preview(self, model: BaseModel, examples: Source, precision: str) -> Preview:
        """Unguided samples from the same seeds each time, so that previews differ only by what was learnt."""
        samples = self._job(model, self._conditioning(model, examples), precision).samples()
        # Each rank samples and decodes a share, so that none waits for another to do it all.
        made = cluster.in_shares(self.count, lambda share: torch.cat(list(samples.make_batches(share))))
        return self.draw(made.numpy())

    def _conditioning(self, model: BaseModel, examples: Source) -> Conditioning:
        """Classes are drawn, and any other condition is taken from the examples."""
        names = [name for name in model.conditioners.from_data if name != LABEL or not model.classes]
        if not names:
            return Conditioning(model, {})
        conditions = checked(examples.head(self.count)).condition
        return Conditioning(model, {name: conditions[name] for name in names if name in conditions})

    def _job(self, model: BaseModel, conditioning: Conditioning, precision: str) -> SamplingJob:
        if not model.can("denoising"):  # so only its own sampler works
            return SamplingJob(model, self.count, conditioning, evals=1, precision=precision)
        sampler = model.sampler
        if sampler.solver.passes_inputs or not model.can("fresh noise"):  # its own solver is part of its design
            return SamplingJob(model, self.count, conditioning, guidance=1, precision=precision)
        if not isinstance(sampler.solver, DPMpp2M) or isinstance(sampler.grid, Listed):
            sampler = sampler.changed(solver=DPMpp2M(eta=1.0), grid=Geometric())
        sampler = sampler.changed(steps=PREVIEW_STEPS)
        return SamplingJob(model, self.count, conditioning, sampler=sampler, guidance=1, precision=precision)
