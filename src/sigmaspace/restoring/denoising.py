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
from sigmaspace.sampling.reporting import Report

#: A clipped value's brightness is that of its neighbours within about this distance.
NEIGHBOURHOOD = 1.0
#: The brightness and the values before clipping are estimated in turn so many times.
ROUNDS = 4


class EstimatedPosteriorJob(PosteriorJob):
    """A job whose measurements each have an estimated noise, of at most its `noise_level`.

    The reverse SDE is the same at any scale of sigma, so one grid serves them all: each example's noise levels, and
    its fresh noise, are multiplied by its own ratio. A clipped value is first put back beyond its bound.
    """

    @torch.inference_mode(False)
    @torch.no_grad()
    def states(self, rows: slice, measure: Callable[[], Measurement], report: Report, central: bool = False) -> Tensor:
        if self.method != "denoising":
            return super().states(rows, measure, report, central)
        job = self.job
        measurement = measure()

        def start(noise: Tensor, condition: object) -> Tensor:
            if central:
                return unclipped(measurement, noise=None)
            return unclipped(measurement, noise)

        x, prior, streams = job.start_batch(rows, start=start)
        ratios = flat(measurement.std).amax(1) / float(job.sigmas[0])
        sigma_min, _ = sigma_range_of(self.model.denoiser)
        latest = x

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            nonlocal latest
            latest = prior(x, (ratios * sigma).clamp(min=sigma_min))
            return latest

        if central:
            y = job.run_solver(denoise, x, torch.zeros_like, job.sigmas[[0, -1]], report=report)
        else:
            y = job.run_solver(denoise, x, lambda like: per_example(ratios, like) * streams(like), report=report)
        self._require_converged(latest, measurement, job.seeds[rows])
        if job.sampler.clamp:
            return self.model.codec.clamp(y)
        return y


def unclipped(measurement: Measurement, noise: Tensor | None) -> Tensor:
    """The values before they were clipped: a draw that is made from unit `noise`, or else their expectation.

    The clean values are within the bounds, so that little depends on knowing them better than a local mean does.
    """
    values = measurement.values
    std = measurement.std
    real = measurement.noise
    if not isinstance(real, RealNoise):
        return values
    outwards = (values >= real.high).to(values) - (values <= real.low).to(values)  # zero where nothing was clipped
    kernel = gaussian_kernel(NEIGHBOURHOOD, values.ndim - 2).float()

    expected = values
    for _ in range(ROUNDS):
        local_mean = blurred(expected, kernel).maximum(real.low).minimum(real.high)
        distance = outwards * (values - local_mean) / std
        mean_beyond, _ = truncated(distance, torch.full_like(expected, torch.inf))
        expected = values + outwards * std * (mean_beyond - distance)
    if noise is None:
        return expected
    return values + outwards * std * (drawn_above(distance, noise) - distance)
