"""Sampling from measurements that are states of the forward process, each at a noise level of its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigmaspace.arrays.operators import blurred, gaussian_kernel
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.maths.truncation import drawn_above, truncated
from sigmaspace.posterior.job import PosteriorJob
from sigmaspace.restoring.real_noise import RealNoise

#: A clipped value's brightness is that of its neighbours within about this distance, found in so many rounds.
NEIGHBOURHOOD, ROUNDS = 1.0, 4


class EstimatedPosteriorJob(PosteriorJob):
    """A job whose measurements each have an estimated noise, of at most its `noise_level`.

    The reverse SDE is the same at any scale of sigma, so one grid serves them all: each example's noise levels, and
    its fresh noise, are multiplied by its own ratio. A clipped value is first put back beyond its bound.
    """

    @torch.inference_mode(False)
    @torch.no_grad()
    def states(
        self,
        rows: slice,
        measure: Callable[[], Measurement],
        report: Callable[[float], object],
        central: bool = False,
    ) -> Tensor:
        if self.method != "denoising":
            return super().states(rows, measure, report, central)
        job, measurement = self.job, measure()
        ratios = flat(measurement.std).amax(1) / float(job.sigmas[0])
        x, prior, streams = job.started(rows, start=lambda noise, _: unclipped(measurement, None if central else noise))
        least, latest = sigma_range_of(self.model.denoiser)[0], list[Tensor]()

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            latest[:] = [prior(x, (ratios * sigma).clamp(min=least))]
            return latest[0]

        if central:
            y = job.solved(denoise, x, torch.zeros_like, job.sigmas[[0, -1]], report=report)
        else:
            y = job.solved(denoise, x, lambda like: per_example(ratios, like) * streams(like), report=report)
        self._require_converged(latest[0], measurement, job.seeds[rows])
        return self.model.codec.clamp(y) if job.sampler.clamp else y


def unclipped(measurement: Measurement, noise: Tensor | None) -> Tensor:
    """The values before they were clipped: a draw that is made from unit `noise`, or else their expectation.

    The clean values are within the bounds, so that little depends on knowing them better than a local mean does.
    """
    values, std, real = measurement.values, measurement.std, measurement.noise
    if not isinstance(real, RealNoise):
        return values
    side = (values >= real.high).to(values) - (values <= real.low).to(values)
    kernel, x = gaussian_kernel(NEIGHBOURHOOD, values.ndim - 2).float(), values
    for _ in range(ROUNDS):
        local = blurred(x, kernel).maximum(real.low).minimum(real.high)
        distance = side * (values - local) / std
        x = values + side * std * (truncated(distance, torch.full_like(x, torch.inf))[0] - distance)
    return x if noise is None else values + side * std * (drawn_above(distance, noise) - distance)
