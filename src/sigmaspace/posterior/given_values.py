"""Completion by a model that was trained to be given any part of an example."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from sigmaspace.devices import send
from sigmaspace.maths.partial import PartialDenoising
from sigmaspace.maths.tensors import batched_sigma, per_example
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.inpainting import Completion
from sigmaspace.posterior.job import JobFactory
from sigmaspace.sampling.reporting import Report


def can_be_given_values(model: BaseModel, options: Mapping[str, Any]) -> bool:
    """Not on tiles, nor where the options ask for a method of posterior sampling."""
    has_learnt_to = isinstance(model.objective, PartialDenoising) and model.objective.given > 0
    return has_learnt_to and model.original is model and not options.keys() & {"method", "step_size"}


@dataclass(frozen=True)
class GivenValues(Completion):
    """The known values have a noise level of zero, so this is plain sampling, with no backward pass."""

    @classmethod
    def of(cls, model: BaseModel, options: Mapping[str, Any], job_for: JobFactory) -> Self:
        model.require("inpainting", "Inpainting")
        # Neither a tuned sampler nor a start below the highest noise level was fitted with any value given.
        start = {"sigma_max": model.sampler.sigma_max} if "grid" not in options else {}
        return cls(job_for({**start, "tuned": False, **options}))

    @torch.inference_mode(False)  # in which a reward could have no gradient
    @torch.no_grad()
    def states(self, rows: slice, y: Tensor, known: Tensor, report: Report) -> Tensor:
        x, denoiser, streams = self.job.start_batch(rows)
        known = send(known, x.device)
        y = send(y, x.device)

        def given_the_known(x: Tensor, sigma: Tensor, **inputs: Tensor) -> Tensor:
            sigmas = per_example(batched_sigma(sigma, x), x).where(~known, 0)
            return denoiser(x.where(~known, y), sigmas, **inputs).where(~known, y)

        return self.job.run_solver(given_the_known, x, streams, report=report)

    @property
    def settings(self) -> list[object]:
        return ["given values"]
