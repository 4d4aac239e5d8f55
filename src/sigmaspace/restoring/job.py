"""The job that restores measurements of one size."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset, VolumeDataset
from sigmaspace.data.format import Format
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.editing.inputs import job_for_examples
from sigmaspace.errors import notify
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.effort import preferring_particles
from sigmaspace.posterior.job import PosteriorJob
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.reading.for_model import conditions_for
from sigmaspace.reading.for_sampling import condition_sources
from sigmaspace.reading.sizes import in_turn, read_whole_for, with_conditions
from sigmaspace.restoring.denoising import EstimatedPosteriorJob
from sigmaspace.restoring.direct_mean import direct_mean
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.jpeg import Jpeg
from sigmaspace.restoring.measured_size import at_measured_size
from sigmaspace.restoring.noise_sources import estimate_noises
from sigmaspace.restoring.observations import Observations
from sigmaspace.sampling.reporting import Report, part_of
from sigmaspace.text.prompts import require_text_to_decode

#: Samples of each measurement.
DEFAULT_COUNT = 8

#: Makes the states of some rows of a job, given their sources: the index of each one's measurement.
Solve = Callable[[slice, np.ndarray, Report], Tensor]


def restoring_jobs(model: BaseModel, source: object, options: Mapping[str, Any]) -> list["RestoringJob"]:
    """A job for each group of measurements that share a size. All that is wrong with any of them is refused here."""
    model.require("denoising", "Restoring")
    model.require("restoring", "Restoring")
    require_text_to_decode(model, options, source)
    options = {"n": DEFAULT_COUNT, **options}
    forward = ForwardModel.of(options, model.codec.format)

    parts = read_whole_for(model, source, options, converts=not forward.function)
    groups = []
    for data in parts:
        for note in data.plain_notes:
            notify(f"{note}.")
        resized = at_measured_size(model, data, forward, options.get("size"))
        groups.append(with_conditions(resized, options, data))
    return [
        RestoringJob(group.model, data, forward, group.options, source)
        for group, data in zip(in_turn(groups, options["n"]), parts, strict=True)
    ]


class Treatment(NamedTuple):
    """What measurements must have in common to be solved in one batch."""

    noise_level: float
    is_gaussian: bool
    jpeg: Jpeg | None
    has_direct_mean: bool


class RestoringJob:
    """Makes `n` samples for each measurement in turn, as states in the model's space.

    Attributes:
        posteriors: the jobs that sample them, by their noise level. Each measurement has the one that suits its noise.
        posterior: the one of those that takes the smallest batches.
    """

    def __init__(
        self, model: BaseModel, data: ArrayDataset, forward: ForwardModel, options: Mapping[str, Any], source: object
    ) -> None:
        self.model = model
        self.options = options
        self.n: int = options["n"]
        conditions = conditions_for(model, data, condition_sources(model, options), encoding=options.get("encoding"))
        self.data = replace(data, conditions=conditions)
        self.observations = Observations(model, self.data, forward, options, partial(estimate_noises, source=source))

        self._levels = self._shared_levels()
        self.posteriors = {level: self._sampling_posterior(level) for level in dict.fromkeys(self._levels)}
        self.posterior = min(self.posteriors.values(), key=lambda posterior: posterior.job.batch)

    @cached_property
    def format(self) -> Format:
        """The samples have the depth of a measurement that is an image file, and otherwise of the model's data."""
        format = self.model.codec.format
        dtype = self.data.examples.dtype
        if self.observations.forward.function or dtype.kind not in "buif":
            return format
        is_unbounded_float = dtype.kind == "f" and format.bounds is None
        if is_unbounded_float or isinstance(self.data, ImageDataset | VolumeDataset):
            return replace(format, dtype=dtype.name)
        return format

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.format.dtype)

    @property
    def float_dtype(self) -> np.dtype:
        """A type of floats that holds the samples' values."""
        return np.result_type(self.dtype, np.float32)

    def identity(self) -> str | None:
        """A hash of its settings and its measurements. It does not cover what a user's operator computes."""
        return self._lazy_states().identity()

    def states(self) -> PendingSamples:
        states = replace(self._lazy_states(), format=Format(self.model.codec.shape))
        if self.observations.forward.function:  # nothing says what that computes, so its samples are always made again
            return replace(states, identity=lambda: None)
        return states

    @property
    def has_centres(self) -> bool:
        """DPS has none, so that its mean is the average of its samples, as in its paper."""
        return self.posterior.method != "dps"

    def centres(self, rows: slice, report: Report) -> Tensor:
        """For these measurements, estimates of the mean that have no noise. Each costs at most what a sample does."""
        return self._solve_in_batches(self._solve_centres, 1, rows, report)

    def is_centre_the_mean(self, source: int) -> bool:
        """Whether the samples' average could add nothing to a measurement's centre."""
        return self.n == 1 or self._is_denoised(source) or self._has_direct_mean(source)

    def batches_of(self, sources: np.ndarray) -> Iterator[slice]:
        """The stretches of these measurements that can each be solved as one batch."""
        start = 0
        for _, alike in itertools.groupby(sources, self._treatment):
            stop = start + len(list(alike))
            yield slice(start, stop)
            start = stop

    def values(self, states: Tensor, sources: np.ndarray) -> np.ndarray:
        """States of these measurements as float64, in the data's units and layout, and not yet rounded."""
        is_affine = self.model.original.codec.is_affine  # any other codec may have weights on the device
        states = states.cpu().double() if is_affine else states.to(self.model.device)
        with torch.no_grad():
            values = self.model.codec.to_data(states)
        return self.with_known(values.cpu().double().numpy(), sources)

    def with_known(self, values: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """What was measured directly and without noise comes back as it was."""
        is_exact = self.observations.is_exact[sources].reshape(-1, *[1] * (values.ndim - 1))
        if not is_exact.any():
            return values
        return np.where(is_exact & ~self.observations.unknown[sources], self.data.examples[sources], values)

    def _shared_levels(self) -> list[float]:
        """Each measurement's noise level, or zero if it is not a state of the forward process.

        Estimated levels are raised to a power of two, so that measurements of about one level share batches.
        """
        levels = self.observations.noise_levels.tolist()
        if not self.observations.is_estimated or "sigma_min" in self.options:
            return levels
        _, highest = sigma_range_of(self.model.denoiser)

        def shared(level: float) -> float:
            if not 0 < level <= highest:
                return 0.0
            return min(2.0 ** math.floor(math.log2(max(level, MIN_NOISE)) + 1), highest)

        return [shared(level) for level in levels]

    def _sampling_posterior(self, level: float) -> PosteriorJob:
        options = self.options
        if not level:
            options = preferring_particles(options, int(self.observations.measured_counts.max()))
        return self._make_posterior(options, level)

    @cached_property
    def _centre_posteriors(self) -> dict[float, PosteriorJob]:
        """Jobs with one row for each measurement, by their noise level."""
        options = {**self.options, "n": 1}
        if options.get("method") != "wiener":
            options["method"] = "mmps"  # particles need their noise
        return {level: self._make_posterior(options, level) for level in self.posteriors}

    def _make_posterior(self, options: Mapping[str, Any], level: float) -> PosteriorJob:
        job_class = EstimatedPosteriorJob if self.observations.is_estimated else PosteriorJob
        return job_class(self.model, options, partial(job_for_examples, self.model, self.data), level)

    def _lazy_states(self) -> PendingSamples:
        observations = self.observations
        forward = observations.forward
        noises: object = observations.noise_std[0]
        if observations.is_estimated:
            noises = [repr(noise) for noise in observations.noises]
        measured = (self.data.examples, observations.unknown, noises)
        operators = (forward.kernel, forward.factor, forward.fourier)
        make = partial(self._solve_in_batches, self._solve_samples, self.n)
        return self.posterior.job.lazy_samples(make, "restore", *measured, *operators, self.n, self.posterior.settings)

    def _solve_in_batches(self, solve: Solve, rows_per_source: int, rows: slice, report: Report) -> Tensor:
        """The states of these rows, on the CPU."""
        sources = np.arange(rows.start, rows.stop) // rows_per_source
        states = []
        for batch in self.batches_of(sources):
            batch_rows = slice(rows.start + batch.start, rows.start + batch.stop)
            batch_report = part_of(report, batch.start, batch.stop - batch.start, len(sources))
            states.append(solve(batch_rows, sources[batch], batch_report).cpu())
        return torch.cat(states)

    def _solve_samples(self, rows: slice, sources: np.ndarray, report: Report) -> Tensor:
        posterior = self.posteriors[self._levels[sources[0]]]
        return posterior.states(rows, lambda: self.observations.measurement(sources), report)

    def _solve_centres(self, rows: slice, sources: np.ndarray, report: Report) -> Tensor:
        posterior = self._centre_posteriors[self._levels[sources[0]]]
        if self._has_direct_mean(sources[0]):
            return direct_mean(posterior, rows, self.observations.measurement(sources), report)
        return posterior.states(rows, lambda: self.observations.measurement(sources), report, central=True)

    def _treatment(self, source: int) -> Treatment:
        noise = self.observations.noises[source]
        return Treatment(
            noise_level=self._levels[source],
            is_gaussian=noise.is_white or self._is_denoised(source),
            jpeg=noise.jpeg,
            has_direct_mean=self._has_direct_mean(source),
        )

    def _is_denoised(self, source: int) -> bool:
        return self.posteriors[self._levels[source]].method == "denoising"

    def _has_direct_mean(self, source: int) -> bool:
        """Whether it is its whole example with noise, but noise that makes it no state of the forward process."""
        noise = self.observations.noises[source]
        has_repeated_noise = self.observations.copies[source] > 1 and any(noise.std)
        is_state = not (noise.jpeg or noise.is_photon or has_repeated_noise)
        return bool(self.observations.is_direct[source]) and not is_state
