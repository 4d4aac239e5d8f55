"""Samples for programs: floats on the model's device, with a gradient through the sampler if it is wanted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sigmaspace.devices import cuda_kernels, evaluating, send
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.model.base import BaseModel
from sigmaspace.options.sampling import JobOptions
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.noise import SeededNoise
from sigmaspace.sampling.reporting import Report, part_of


class TrackedInputs(NamedTuple):
    """The option `noise`, and each condition by its name, if it was given as a tensor that requires a gradient."""

    noise: Tensor | None
    conditions: Mapping[str, Tensor]


@torch.no_grad()
def floats_of(job: SamplingJob) -> Tensor:
    """All of a job's samples, in the data's own units and layout."""
    batches = []
    for rows, report in _batches(job):
        states = job.final_states(rows, report=report)
        job.require_finite(states, rows)
        batches.append(job.model.codec.to_data(states))
    return torch.cat(batches)


class DifferentiableJob(SamplingJob):
    """The very steps of a `SamplingJob`, recorded for a backward pass.

    Each function evaluation keeps only its input, and is run again on the way back (Chen et al. 2016, arXiv
    1604.06174). So memory holds the activations of one evaluation, and a few states for each step.

    Args:
        tracked: the inputs that require a gradient, which the options hold only as arrays.
    """

    def __init__(self, model: BaseModel, n: int | None, tracked: TrackedInputs, **options: Unpack[JobOptions]) -> None:
        if options.get("compile") or options.get("cuda_graphs"):
            raise InputError("A gradient through the sampler can use neither compile nor cuda_graphs. Remove that.")
        options["compile"] = options["cuda_graphs"] = False
        super().__init__(model, n, gradients=True, **options)
        if self.guidance.needs_gradients:
            raise InputError(
                "This guidance takes a gradient of its own, which cannot be differentiated again. Remove grad, or pass "
                "guidance=1."
            )
        self.tracked_noise = tracked.noise
        given: dict[str, Any] = dict(self.conditioning.given)
        for name in given.keys() & tracked.conditions.keys():
            if model.conditioners[name].format is None:
                raise InputError(f"The conditioner of '{name}' takes NumPy arrays, and so loses a gradient. Detach it.")
            given[name] = tracked.conditions[name].reshape(given[name].shape)
        self.conditioning = replace(self.conditioning, given=given)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def floats(self) -> Tensor:
        batches = []
        for rows, report in _batches(self):
            x, denoiser, streams = self.start_batch(rows)
            states = self.run_solver(self._recomputed(denoiser), x, streams, report=report)
            self.require_finite(states, rows)
            batches.append(self._recomputed(self.model.codec.to_data)(states))
        return torch.cat(batches)

    def _recomputed(self, function: Denoise) -> Denoise:
        def in_job_modes(*arguments: Tensor, **keywords: Tensor) -> Tensor:
            with self.running():  # again in the backward pass, when the model may be in training mode
                return function(*arguments, **keywords)

        def recomputed(*arguments: Tensor, **keywords: Tensor) -> Tensor:
            return checkpoint(
                partial(in_job_modes, **keywords), *arguments, use_reentrant=False, preserve_rng_state=False
            )

        return recomputed

    @contextmanager
    def running(self) -> Iterator[None]:
        """The weights are not frozen meanwhile."""
        with evaluating(self.model, *self.guidance.models), cuda_kernels(self.model.device, tf32=self.tf32):
            yield

    def _unit_noise(self, rows: slice, streams: SeededNoise) -> Tensor:
        noise = super()._unit_noise(rows, streams)
        if self.tracked_noise is None:
            return noise
        return send(self.tracked_noise[rows].float(), noise.device)


def _batches(job: SamplingJob) -> Iterator[tuple[slice, Report]]:
    for rows in job.batches():
        yield rows, part_of(job.report, rows.start, rows.stop - rows.start, len(job.seeds))
