"""The posterior mean of an example that was measured directly, with photon noise or through JPEG.

A trajectory with no noise shows the network a picture that is too clean at every level, and comes out too smooth.
Here the network sees the measurement itself, made as like a state as it can be: its estimate p, plus the residual
that the sensor is expected to have had, scaled to one level S.

    p <- D(p + (S / s) (E[z | m, p] - p), S)

For white noise that is D(m, s), which is exact. It is EM for the values before compression, with the denoiser for
its M step, as in plug-and-play methods (Venkatakrishnan et al. 2013).
"""

import torch
from torch import Tensor

from sigmaspace.maths.denoiser import Denoise, sigma_range_of
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.solvers import Euler
from sigmaspace.maths.stationary import random_signs
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.posterior.job import PosteriorJob
from sigmaspace.restoring.real_noise import RealNoise
from sigmaspace.sampling.reporting import Report

PASSES = 3
#: A larger multiple of the residual could make the passes oscillate.
MAX_BOOST = 2.0
#: JPEG's own errors are like noise of this share of its finest steps.
STEP_SHARE = 0.6


@torch.inference_mode(False)
@torch.no_grad()
def direct_mean(posterior: PosteriorJob, rows: slice, measurement: Measurement, report: Report) -> Tensor:
    """The mean for these rows of a job, within its budget."""
    job = posterior.job
    passes = PASSES
    if posterior.evaluations:
        passes = min(PASSES, posterior.evaluations // job.guidance.passes)
    x, prior, _ = job.start_batch(rows, start=lambda noise, condition: measurement.values)
    clamp = posterior.model.codec.clamp
    sigma_min, sigma_max = sigma_range_of(posterior.model.denoiser)

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        return clamp(prior(x, sigma.clamp(sigma_min, sigma_max)))

    def estimate_mean(x: Tensor, sigma: Tensor) -> Tensor:
        return _iterate(denoise, measurement, passes)

    # One Euler step to zero returns what its denoiser does, under the job's precision.
    one_step = job.sigmas[[0, -1]]
    return clamp(job.run_solver(estimate_mean, x, torch.zeros_like, one_step, Euler(), report=report))


def _iterate(denoise: Denoise, measurement: Measurement, passes: int) -> Tensor:
    """Repeat the update of p. If JPEG's errors are larger than the noise, the level S is raised to theirs."""
    jpeg_std = _jpeg_error_std(measurement)
    added_variance = (jpeg_std**2 - measurement.std**2).clamp(min=0)
    level = flat(measurement.std**2 + added_variance).mean(1).sqrt()

    estimate = measurement.values
    signs = random_signs(estimate, torch.Generator().manual_seed(0))
    for _ in range(passes):
        boost = per_example(level, estimate) / (measurement.variance(estimate) + added_variance).sqrt()
        residual = measurement.expected(estimate, added_variance.sqrt() * signs).residual
        estimate = denoise(estimate + boost.clamp(max=MAX_BOOST) * residual, level)

    # Noise that is no larger than those errors may be texture, so the estimate is then made to agree with the file.
    share = (2 * jpeg_std**2 / (jpeg_std**2 + measurement.variance(estimate))).clamp(max=1)
    return estimate + share * measurement.expected(estimate, jpeg_std / 2 * signs).residual


def _jpeg_error_std(measurement: Measurement) -> Tensor:
    """The size of JPEG's errors in the measurement's units, which broadcasts against it."""
    noise = measurement.noise
    if not (isinstance(noise, RealNoise) and noise.jpeg):
        return torch.zeros_like(measurement.std)
    finest_steps = noise.jpeg.steps(0, noise.unit)[:3, :3]
    return STEP_SHARE * finest_steps.mean() / noise.unit
