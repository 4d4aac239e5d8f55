"""What a job's states say: the samples, the posterior mean, the spread, and the fit to the measurement."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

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
from sigmaspace.restoring.noise import described, spelt

#: Samples fit poorly if they are this far from the measurement, both as a multiple of the noise and in its units.
POOR_MISFIT, VISIBLE_RESIDUAL = 1.25, 0.01
METHODS = {
    "mmps": "MMPS",
    "wiener": "Wiener guidance",
    "dps": "DPS",
    "particles": "{} particles",
    "denoising": "the reverse SDE from the measurement",
}


def as_samples(job: RestoringJob, states: PendingSamples) -> PendingSamples:
    def part(indices: range) -> Iterator[Tensor]:
        for sources, batch in _with_sources(states, indices, job.n):
            values = job.with_known(job.model.codec.decode(batch.to(job.model.device)).numpy(), sources)
            yield torch.from_numpy(values if values.dtype == job.format.dtype else cast(values * 1.0, job.dtype))

    provenance = SourceFiles(job.data.ending, job.data.placements, job.n)
    return replace(states, format=job.format, part=part, provenance=provenance)


def _with_sources(states: PendingSamples, indices: range, n: int) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of states, with the index of each one's measurement."""
    first = indices.start
    for batch in states.part(indices):
        yield np.arange(first, first := first + len(batch)) // n, batch


@dataclass(frozen=True)
class Results:
    """Its `states` are already made, and are read a batch at a time. Arrays have a row for each measurement."""

    job: RestoringJob
    states: PendingSamples

    @property
    def samples(self) -> PendingSamples:
        return as_samples(self.job, self.states)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The average and the standard deviation of the samples, before they are rounded."""
        job, n = self.job, self.job.n
        shape = (len(job.data), *job.format.data_shape)
        average, std = (empty(shape, np.result_type(job.dtype, np.float32)) for _ in range(2))
        for index in range(len(job.data)):
            origin, sums = None, np.zeros((2, *shape[1:]))
            for sources, states in _with_sources(self.states, range(index * n, (index + 1) * n), n):
                values = job.values(states, sources)
                origin = values[0].copy() if origin is None else origin  # so that no large offset cancels
                sums[0] += (values := values - origin).sum(0)
                sums[1] += np.square(values).sum(0)
            average[index] = origin + sums[0] / n
            std[index] = np.sqrt((sums[1] - sums[0] ** 2 / n).clip(0) / max(n - 1, 1))
        return average, std

    def mean(self, report: Callable[[float], object]) -> np.ndarray:
        """James and Stein's c + max(1 - Var[a] / |a - c|^2, 0) (a - c), of the average a and the centre c."""
        job, (average, std) = self.job, self.moments
        if not job.has_centres:
            return average
        mean, axes = empty(average.shape, average.dtype), tuple(range(1, average.ndim))
        scale = job.format.as_users(job.observations.scale.expand(1, *job.format.shape)).numpy()
        for rows in job.posterior.job.batches(range(count := len(mean))):
            states = job.centres(rows, lambda done: report((rows.start + done * (rows.stop - rows.start)) / count))  # noqa: B023 (used at once)
            gap = average[rows] - (centre := job.values(states, np.arange(rows.start, rows.stop)))
            by_chance = np.square(std[rows] / scale).sum(axes, keepdims=True) / job.n
            trust = 1 - by_chance / np.square(gap / scale).sum(axes, keepdims=True).clip(1e-30)
            trust[[job.is_centre_the_mean(row) for row in range(rows.start, rows.stop)]] = 0
            mean[rows] = centre + trust.clip(0) * gap
        return mean

    @cached_property
    @torch.no_grad()
    def misfit(self) -> np.ndarray:
        job, squares = self.job, np.zeros(len(self.job.data))
        if job.observations.is_exact.all():
            return squares
        for sources, states in _with_sources(self.states, range(len(self.states.seeds)), job.n):
            for run in job.runs(sources):
                misfits = job.observations.measurement(sources[run]).misfit(states[run].to(job.model.device))
                np.add.at(squares, sources[run], misfits.cpu().numpy() ** 2)
        return np.sqrt(squares / job.n * job.observations.copies) * ~job.observations.is_exact

    def warn_of_poor_fits(self) -> None:
        observations, misfit, files = self.job.observations, self.misfit, self.job.data.files
        count = np.array([max(one.size - one.sum(), 1) for one in observations.unknown])
        # A few values can be far from their prediction by chance.
        limit = np.maximum(POOR_MISFIT + 3 / np.sqrt(count), VISIBLE_RESIDUAL / flat(observations.std).amin(1).numpy())
        if (poor := misfit > limit).any():
            worst = int((poor * misfit).argmax())
            notify(
                f"The samples do not explain {poor.sum():,} of {len(poor):,} measurements. Those of "
                f"{files[worst] if files else f'number {worst}'} differ from it by {misfit[worst]:.3g} times the "
                "noise. The noise may be larger, the operator wrong, or the example unlike the model's data."
            )

    def __str__(self) -> str:
        methods = dict.fromkeys(map(self._method, self.job.posteriors.values()))
        observations = self.job.observations
        found = [f"Noise: {described(observations.noises, self.job.data.files)}."] * observations.is_estimated
        return "\n".join([*found, *methods, self._fit()])

    def _method(self, posterior: PosteriorJob) -> str:
        method, model = METHODS[posterior.method].format(posterior.effort.particles), self.job.model
        if posterior.search:
            method += " (after particles, if the measurement leaves several modes)"
        steps, evaluations = posterior.job.sampler.steps, posterior.evaluations
        effort = f"{steps} steps and at most {evaluations} NFE" if evaluations else "adaptive steps"
        tiles = f", on {model.calls_per_evaluation:,} overlapping tiles" if model.calls_per_evaluation > 1 else ""
        return f"Method: {method}, with {effort} for each sample{tiles}."

    def _fit(self) -> str:
        observations, stated = self.job.observations, self.job.observations.typical_noise
        used = flat(observations.std * observations.unit).square().mean(1).numpy() / observations.copies
        residual, misfit = math.sqrt((used * self.misfit**2).mean()), math.sqrt(np.square(self.misfit).mean())
        noise = f"the {'estimated ' * observations.is_estimated}noise of {spelt(stated)}"
        is_floored = used.mean() > 1.002 * np.square(stated).mean()
        against = f"against {noise}" if is_floored else f"which is {misfit:.2f} times {noise}"
        return f"Fit: the samples differ from the measurement by {spelt(residual)} (root mean square), {against}."
