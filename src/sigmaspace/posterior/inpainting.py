"""Sampling the unknown part of examples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.format import Format
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.maths.measurement import Measurement
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.effort import preferring_particles
from sigmaspace.posterior.job import JobFactory, PosteriorJob
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.per_example import job_for_each
from sigmaspace.sampling.reporting import Report


@dataclass(frozen=True)
class Completion:
    """A way to make the samples of a `job` agree with known values. A subclass defines `states`."""

    job: SamplingJob

    def __call__(self, rows: slice, examples: np.ndarray, unknown: np.ndarray, report: Report) -> Tensor:
        """These samples of the job: `examples`, with new values where `unknown`. The rest are exactly as given."""
        codec = self.job.model.codec
        y, known = codec.encode_known(examples, codec.format.channels_first(torch.tensor(~unknown)))
        states = self.states(rows, y.where(known, 0), known, report)
        sampled = self.job.decode(states, rows).numpy()
        kept = np.where(unknown, 0, examples).astype(_result_type(codec.format, examples))
        return torch.from_numpy(np.where(unknown, sampled, kept))

    def states(self, rows: slice, y: Tensor, known: Tensor, report: Report) -> Tensor:
        """Samples in the model's space, given the values of y that are `known`."""
        raise NotImplementedError

    @property
    def settings(self) -> list[object] | None:
        """What decides a sample, beside the job's own settings."""
        return None


@dataclass(frozen=True)
class Inpainting(Completion):
    """Completion for any denoiser. The known values are a measurement with all but no noise."""

    posterior: PosteriorJob

    @classmethod
    def of(cls, model: BaseModel, options: Mapping[str, Any], job_for: JobFactory) -> Self:
        model.require("inpainting", "Inpainting")
        most_measured = math.prod(model.codec.shape) - 1
        posterior = PosteriorJob(model, preferring_particles(options, most_measured), job_for)
        return cls(posterior.job, posterior)

    def states(self, rows: slice, y: Tensor, known: Tensor, report: Report) -> Tensor:
        model = self.job.model

        def measure() -> Measurement:
            # These are copies, since tensors that were made in inference mode cannot be differentiated through.
            return Measurement(
                values=y.to(model.device, copy=True),
                std=torch.tensor(MIN_NOISE).to(model.device),
                operator=model.visible,
                linear=model.visible,
                known=known.to(model.device, copy=True),
                on_grid=True,
                symmetric=True,
            )

        return self.posterior.states(rows, measure, report)

    @property
    def settings(self) -> list[object]:
        return self.posterior.settings


def complete_each(
    method: Callable[[BaseModel, Mapping[str, Any], JobFactory], Completion],
    model: BaseModel,
    examples: np.ndarray,
    unknown: np.ndarray,
    options: Mapping[str, Any],
) -> PendingSamples:
    """`n` completions of the first example, then `n` of the second, and so on."""
    n = options.get("n") or 1
    completion = method(model, options, lambda chosen: job_for_each(model, len(examples), chosen))

    def make(rows: slice, report: Report) -> Tensor:
        sources = np.arange(rows.start, rows.stop) // n
        return completion(rows, examples[sources], unknown[sources], report)

    samples = completion.job.lazy_samples(make, "inpaint", examples, unknown, n, completion.settings)
    return with_result_type(samples, examples)


def with_result_type(samples: PendingSamples, examples: np.ndarray) -> PendingSamples:
    """Completions of these examples, in a format of the type that `Completion` gives them."""
    dtype = _result_type(samples.format, examples)
    if dtype == samples.format.dtype:
        return samples
    return replace(samples, format=replace(samples.format, dtype=dtype.name))


def _result_type(format: Format, examples: np.ndarray) -> np.dtype:
    """Floats keep their own width, so that no known value is rounded."""
    if format.bounds is None:
        return np.result_type(format.dtype, examples.dtype)
    return np.dtype(format.dtype)
