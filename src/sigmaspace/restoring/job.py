"""The job that restores measurements of one size."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset, VolumeDataset
from sigmaspace.data.codec import Codec
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.editing.inputs import job_for_examples
from sigmaspace.editing.sizes import in_turn, read_whole_for, with_conditions
from sigmaspace.errors import notify
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.effort import preferring_particles
from sigmaspace.posterior.job import PosteriorJob
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.reading.for_model import conditions_for
from sigmaspace.reading.for_sampling import condition_sources
from sigmaspace.restoring.denoising import EstimatedPosteriorJob
from sigmaspace.restoring.direct_mean import direct_mean
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.noise_sources import estimated_noises
from sigmaspace.restoring.observations import Observations, sized_for
from sigmaspace.text.prompts import require_text_to_decode

DEFAULT_COUNT = 8

Report = Callable[[float], object]
#: It makes the states of some rows of a job, given the index of each one's measurement.
Solve = Callable[[slice, np.ndarray, Report], Tensor]


def restoring_jobs(model: BaseModel, source: Any, options: Mapping[str, Any]) -> list["RestoringJob"]:
    """A job for each run of measurements that share a size. All that is wrong with any of them is refused here."""
    model.require("denoising", "Restoring")
    model.require("restoring", "Restoring")
    require_text_to_decode(model, options, source)
    options, format = {"n": DEFAULT_COUNT, **options}, model.codec.format
    forward, runs = ForwardModel.of(options, format), []
    for data in read_whole_for(model, source, options, converts=not forward.function):
        for note in data.plain_notes:
            notify(f"{note}.")
        runs.append(with_conditions(sized_for(model, data, forward, options.get("size")), options, data))
    return [RestoringJob(run.model, run.data, forward, run.options, source) for run in in_turn(runs, options["n"])]


class RestoringJob:
    """It makes `n` samples for each measurement in turn, as states in the model's space.

    Attributes:
        posteriors: the jobs that sample them, by their noise level. Each measurement has the one that suits its noise.
        posterior: the one of those that takes the smallest batches.
    """

    def __init__(
        self, model: BaseModel, data: Any, forward: ForwardModel, options: Mapping[str, Any], source: Any
    ) -> None:
        self.model, self.options, self.n = model, options, options["n"]
        conditions = conditions_for(model, data, condition_sources(model, options), encoding=options.get("encoding"))
        self.data: ArrayDataset = replace(data, conditions=conditions)
        self.observations = Observations(model, self.data, forward, options, partial(estimated_noises, source=source))
        self._levels = self._shared_levels()
        measured = max(one.size - int(one.sum()) for one in self.observations.unknown)
        self.posteriors = {
            level: self._posterior(options if level else preferring_particles(options, measured), level)
            for level in dict.fromkeys(self._levels)
        }
        self.posterior = min(self.posteriors.values(), key=lambda posterior: posterior.job.batch)

    def _shared_levels(self) -> list[float]:
        """Estimated levels are raised to a power of two, so that measurements of about one level share batches."""
        levels, high = self.observations.noise_levels.tolist(), sigma_range_of(self.model.denoiser)[1]
        if not self.observations.is_estimated or "sigma_min" in self.options:
            return levels
        raised = [min(2.0 ** math.floor(math.log2(max(level, MIN_NOISE)) + 1), high) for level in levels]
        return [shared * (0 < level <= high) for level, shared in zip(levels, raised, strict=True)]

    def _posterior(self, options: Mapping[str, Any], level: float) -> PosteriorJob:
        kind = EstimatedPosteriorJob if self.observations.is_estimated else PosteriorJob
        return kind(self.model, options, lambda chosen: job_for_examples(self.model, self.data, chosen), level)

    def identity(self) -> str | None:
        """A hash of its settings and its measurements. It does not cover what a user's operator computes."""
        return self._states().identity()

    def states(self) -> PendingSamples:
        states = replace(self._states(), format=Codec(self.model.codec.shape))
        # Nothing says what a user's function computes, so its samples are always made again.
        return replace(states, identity=lambda: None) if self.observations.forward.function else states

    def _states(self) -> PendingSamples:
        observations, forward = self.observations, self.observations.forward
        noises = list(map(repr, observations.noises)) if observations.is_estimated else observations.noise_std[0]
        measured = self.data.examples, observations.unknown, noises
        operators = forward.kernel, forward.factor, forward.fourier
        make = partial(self._in_runs, self._samples, self.n)
        return self.posterior.job.lazy_samples(make, "restore", *measured, *operators, self.n, self.posterior.settings)

    def _in_runs(self, solve: Solve, each: int, rows: slice, report: Report) -> Tensor:
        """The states of these rows, of which each measurement has so many, on the CPU."""
        sources, states = np.arange(rows.start, rows.stop) // each, []
        for run in self.runs(sources):
            own = slice(rows.start + run.start, rows.start + run.stop)
            states.append(solve(own, sources[run], partial(_report_part, report, run, len(sources))).cpu())
        return torch.cat(states)

    def runs(self, sources: np.ndarray) -> Iterator[slice]:
        """The stretches of these measurements that can be solved as one batch."""

        def treatment(source: int) -> tuple[Any, ...]:
            noise = self.observations.noises[source]
            is_plain = noise.is_white or self._is_denoised(source)
            return self._levels[source], is_plain, noise.jpeg, self._has_direct_mean(source)

        ends = list(itertools.accumulate(len(list(run)) for _, run in itertools.groupby(sources, treatment)))
        return map(slice, [0, *ends], ends)

    def _samples(self, rows: slice, sources: np.ndarray, report: Report) -> Tensor:
        posterior = self.posteriors[self._levels[sources[0]]]
        return posterior.states(rows, lambda: self.observations.measurement(sources), report)

    @property
    def has_centres(self) -> bool:
        """DPS is to be as its paper has it."""
        return self.posterior.method != "dps"

    def centres(self, rows: slice, report: Report) -> Tensor:
        """For these measurements, estimates of the mean that have no noise. Each costs at most what a sample does."""
        return self._in_runs(self._centres, 1, rows, report)

    def _centres(self, rows: slice, sources: np.ndarray, report: Report) -> Tensor:
        posterior = self._one_for_each[self._levels[sources[0]]]
        if self._has_direct_mean(sources[0]):
            return direct_mean(posterior, rows, self.observations.measurement(sources), report)
        return posterior.states(rows, lambda: self.observations.measurement(sources), report, central=True)

    def is_centre_the_mean(self, source: int) -> bool:
        """Whether the samples' average could add nothing to a measurement's centre."""
        return self.n == 1 or self._is_denoised(source) or self._has_direct_mean(source)

    def _is_denoised(self, source: int) -> bool:
        return self.posteriors[self._levels[source]].method == "denoising"

    def _has_direct_mean(self, source: int) -> bool:
        noise = self.observations.noises[source]
        is_no_state = noise.jpeg or any(noise.a) or (self.observations.copies[source] > 1 and any(noise.std))
        return bool(self.observations.is_direct[source] and is_no_state)

    @cached_property
    def _one_for_each(self) -> dict[float, PosteriorJob]:
        method = "wiener" if self.options.get("method") == "wiener" else "mmps"  # particles need their noise
        return {level: self._posterior({**self.options, "n": 1, "method": method}, level) for level in self.posteriors}

    @cached_property
    def format(self) -> Codec:
        """The samples have the depth of a measurement that is an image file, and otherwise of the model's data."""
        own, dtype = self.model.codec.format, self.data.examples.dtype
        is_like_a_sample = not self.observations.forward.function and dtype.kind in "buif"
        keeps_depth = isinstance(self.data, ImageDataset | VolumeDataset) or (dtype.kind == "f" and own.bounds is None)
        return replace(own, dtype=dtype.name) if is_like_a_sample and keeps_depth else own

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.format.dtype)

    def values(self, states: Tensor, sources: np.ndarray) -> np.ndarray:
        """States of these measurements as float64, in the data's units and layout, and not yet rounded."""
        is_ours = self.model.original.codec.is_affine
        with torch.no_grad():
            values = self.model.codec.to_data(states.cpu().double() if is_ours else states.to(self.model.device))
        return self.with_known(values.cpu().double().numpy(), sources)

    def with_known(self, values: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """What was measured directly and without noise comes back as it was."""
        is_exact = self.observations.is_exact[sources].reshape(-1, *[1] * (values.ndim - 1))
        if not is_exact.any():
            return values
        return np.where(is_exact & ~self.observations.unknown[sources], self.data.examples[sources], values)


def _report_part(report: Report, part: slice, count: int, done: float) -> None:
    report((part.start + done * (part.stop - part.start)) / count)
