"""What a job's states give: the samples, the posterior mean, the spread, and the fit to the measurement."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.resizing import cast
from sigmaspace.data.mapped import empty
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import notify
from sigmaspace.maths.tensors import flat
from sigmaspace.posterior.job import PosteriorJob
from sigmaspace.restoring.job import RestoringJob
from sigmaspace.restoring.noise import describe_noises, format_numbers
from sigmaspace.sampling.reporting import Report, part_of

#: Samples fit poorly if they differ from the measurement by this many times its noise,
POOR_MISFIT = 1.25
#: and by this much in the units of its `MeasurementSpace`.
VISIBLE_RESIDUAL = 0.01
METHODS = {
    "mmps": "MMPS",
    "wiener": "Wiener guidance",
    "dps": "DPS",
    "particles": "{} particles",
    "denoising": "the reverse SDE from the measurement",
}


class SampleMoments(NamedTuple):
    """The average and the standard deviation of each measurement's samples, before they are rounded."""

    average: np.ndarray
    std: np.ndarray


def as_samples(job: RestoringJob, states: PendingSamples) -> PendingSamples:
    """A job's states, decoded to its format as they are read."""

    def make_batches(indices: range) -> Iterator[Tensor]:
        for sources, batch in _with_sources(states, indices, job.n):
            decoded = job.model.codec.decode(batch.to(job.model.device))
            values = job.with_known(decoded.numpy(), sources)
            if values.dtype != job.dtype:
                values = cast(values * 1.0, job.dtype)  # which takes floats
            yield torch.from_numpy(values)

    provenance = SourceFiles(job.data.ending, job.data.placements, job.n)
    return replace(states, format=job.format, make_batches=make_batches, provenance=provenance)


def _with_sources(states: PendingSamples, indices: range, n: int) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of states, with the index of each one's measurement."""
    start = indices.start
    for batch in states.make_batches(indices):
        stop = start + len(batch)
        yield np.arange(start, stop) // n, batch
        start = stop


@dataclass(frozen=True)
class Results:
    """A job whose `states` are already made, and are read a batch at a time. Arrays have a row for each measurement."""

    job: RestoringJob
    states: PendingSamples

    @property
    def samples(self) -> PendingSamples:
        return as_samples(self.job, self.states)

    @cached_property
    def moments(self) -> SampleMoments:
        job = self.job
        shape = (len(job.data), *job.format.data_shape)
        average = empty(shape, job.float_dtype)
        std = empty(shape, job.float_dtype)
        for source in range(len(job.data)):
            average[source], std[source] = self._moments_of(source)
        return SampleMoments(average, std)

    def mean(self, report: Report) -> np.ndarray:
        """James and Stein's c + max(1 - Var[a] / |a - c|^2, 0) (a - c), of the average a and the centre c."""
        job = self.job
        average, std = self.moments
        if not job.has_centres:
            return average

        mean = empty(average.shape, average.dtype)
        scale = job.format.as_users(job.observations.space.scale.expand(1, *job.format.shape)).numpy()

        def squared_norm(values: np.ndarray) -> np.ndarray:
            return np.square(values / scale).sum(tuple(range(1, values.ndim)), keepdims=True)

        for rows in job.posterior.job.batches(range(len(mean))):
            sources = np.arange(rows.start, rows.stop)
            states = job.centres(rows, part_of(report, rows.start, len(sources), len(mean)))
            centre = job.values(states, sources)
            difference = average[rows] - centre
            variance_of_average = squared_norm(std[rows]) / job.n
            weight = 1 - variance_of_average / squared_norm(difference).clip(1e-30)
            weight[[job.is_centre_the_mean(source) for source in sources]] = 0
            mean[rows] = centre + weight.clip(0) * difference
        return mean

    @cached_property
    @torch.no_grad()
    def misfit(self) -> np.ndarray:
        """The root mean square of each measurement's residuals over its noise, or zero for one that is exact."""
        job = self.job
        observations = job.observations
        squares = np.zeros(len(job.data))
        if observations.is_exact.all():
            return squares
        for sources, states in _with_sources(self.states, range(len(self.states)), job.n):
            for batch in job.batches_of(sources):
                misfits = observations.measurement(sources[batch]).misfit(states[batch].to(job.model.device))
                np.add.at(squares, sources[batch], misfits.cpu().numpy() ** 2)
        return np.sqrt(squares / job.n * observations.copies) * ~observations.is_exact

    def warn_of_poor_fits(self) -> None:
        observations = self.job.observations
        by_chance = 3 / np.sqrt(observations.measured_counts.clip(1))  # a few values can be far from their prediction
        visible = VISIBLE_RESIDUAL / flat(observations.std).amin(1).numpy()
        is_poor = self.misfit > np.maximum(POOR_MISFIT + by_chance, visible)
        if not is_poor.any():
            return
        worst = int((is_poor * self.misfit).argmax())
        files = self.job.data.files
        name = files[worst] if files else f"number {worst}"
        notify(
            f"The samples do not explain {is_poor.sum():,} of {len(is_poor):,} measurements. Those of {name} differ "
            f"from it by {self.misfit[worst]:.3g} times the noise. The noise may be larger, the operator wrong, or the "
            "example unlike the model's data."
        )

    def __str__(self) -> str:
        observations = self.job.observations
        lines = []
        if observations.is_estimated:
            lines.append(f"Noise: {describe_noises(observations.noises, self.job.data.files)}.")
        for posterior in self.job.posteriors.values():
            method = _describe_method(posterior)
            if method not in lines:
                lines.append(method)
        lines.append(self._describe_fit())
        return "\n".join(lines)

    def _moments_of(self, source: int) -> SampleMoments:
        """Sums are taken from the first sample, so that no large offset cancels."""
        n = self.job.n
        origin = None
        total = np.zeros(self.job.format.data_shape)
        total_of_squares = np.zeros_like(total)
        for sources, states in _with_sources(self.states, range(source * n, (source + 1) * n), n):
            values = self.job.values(states, sources)
            if origin is None:
                origin = values[0].copy()
            offsets = values - origin
            total += offsets.sum(0)
            total_of_squares += np.square(offsets).sum(0)
        assert origin is not None
        variance = (total_of_squares - total**2 / n).clip(0) / max(n - 1, 1)
        return SampleMoments(origin + total / n, np.sqrt(variance))

    def _describe_fit(self) -> str:
        observations = self.job.observations
        stated = observations.typical_noise
        used_variance = flat(observations.std * observations.space.unit).square().mean(1).numpy() / observations.copies
        residual = math.sqrt((used_variance * self.misfit**2).mean())
        fit = f"Fit: the samples differ from the measurement by {format_numbers(residual)} (root mean square)"

        noise = "the estimated noise" if observations.is_estimated else "the noise"
        noise += f" of {format_numbers(stated)}"
        # The misfit is relative to the noise that was used, which may have been raised to a floor.
        was_raised = used_variance.mean() > 1.002 * np.square(stated).mean()
        if was_raised:
            return f"{fit}, against {noise}."
        return f"{fit}, which is {math.sqrt(np.square(self.misfit).mean()):.2f} times {noise}."


def _describe_method(posterior: PosteriorJob) -> str:
    method = METHODS[posterior.method].format(posterior.effort.particles)
    if posterior.search:
        method += " (after particles, if the measurement leaves several modes)"
    effort = "adaptive steps"
    if posterior.evaluations:
        effort = f"{posterior.job.sampler.steps} steps and at most {posterior.evaluations} NFE"
    line = f"Method: {method}, with {effort} for each sample"
    tiles = posterior.model.calls_per_evaluation
    if tiles > 1:
        line += f", on {tiles:,} overlapping tiles"
    return f"{line}."
