"""Sequential Monte Carlo round a stochastic solver, which gives each mode of a posterior its true share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.exponential import Evaluation
from sigmaspace.maths.tensors import flat


@dataclass
class Particles(Solver):
    """The twisted diffusion sampler (Wu et al. 2023, arXiv 2306.17775), with `count` particles for each sample.

    The particles take the steps of `solver` on the prior, whose noise z is shifted towards the measurement:

        z' = z + b        b = sqrt(1 - q^(2 eta)) (E[y | x, m] - D) / sigma_next        q = sigma_next / sigma

    Each step multiplies a particle's weight by N(z') / N(z) = exp(-b'z - |b|^2 / 2), and by the change in an estimate
    of p(m | x). That estimate is exact at the end, so its errors cancel as the count grows. A sample's particles are
    resampled when their effective number has halved.

    Its denoiser must be `denoise`. One object serves one run.
    """

    solver: Any
    count: int
    estimate: Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    latest: tuple[Tensor, ...] = field(default=(), init=False)
    multistep, clocked = True, False

    @property
    def stochastic(self) -> bool:
        return True

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        self.latest = self.estimate(x, sigma)
        return self.latest[0]

    def step(self, x: Tensor, step: Step) -> Evaluations:
        def noise(like: Tensor) -> Tensor:
            """Each sample's stream draws for all of its particles."""
            return step.noise(like.unflatten(0, (len(x), -1))).flatten(0, 1)

        if not step.history:
            particles = step.sigma * noise(x.repeat_interleave(self.count, 0))
            step.history[:] = particles, x.new_zeros(len(particles)), []
        particles, log_weights, earlier = step.history
        particles, denoised = yield particles, step.sigma
        prior, posterior, log_likelihood = self.latest
        uniform = torch.special.ndtr(step.noise(flat(x)[:, :1]))
        log_weights = (log_weights + log_likelihood).view(len(x), -1).log_softmax(1)
        if step.sigma_next == 0:
            return posterior[_chosen(log_weights, uniform).flatten()]

        few = (2 * log_weights).logsumexp(1, keepdim=True).exp() > 2 / self.count
        places = torch.arange(self.count, device=x.device)
        itself = torch.arange(len(particles), device=x.device).view_as(log_weights)
        kept = _chosen(log_weights, (uniform + places) / self.count).where(few, itself).flatten()
        earlier = [Evaluation(one.sigma, one.x[kept], one.denoised[kept]) for one in earlier]
        q, z = step.sigma_next / step.sigma, noise(particles)
        shift = (1 - q ** (2 * self.solver.eta)).sqrt() / step.sigma_next * (posterior - prior)[kept]
        inner = self.solver.step(particles[kept], replace(step, noise=lambda _: z + shift, history=earlier))
        particles = _answered(inner, denoised[kept])
        log_weights = log_weights.where(~few, 0).flatten() - log_likelihood[kept] - flat(shift * (z + shift / 2)).sum(1)
        step.history[:] = particles, log_weights, earlier
        return particles[:: self.count]

    last_step = step


def _chosen(log_weights: Tensor, quantiles: Tensor) -> Tensor:
    """The particles at these quantiles [B, k] of each sample's weights [B, P], as indices among all B P."""
    samples, count = log_weights.shape
    within = torch.searchsorted(log_weights.exp().cumsum(1), quantiles).clamp(max=count - 1)
    return within + count * torch.arange(samples, device=within.device)[:, None]


def _answered(step: Evaluations, denoised: Tensor) -> Tensor:
    """The result of a step whose one request, at its own start, has this answer."""
    try:
        step.send((next(step)[0], denoised))
    except StopIteration as finished:
        return finished.value
    raise TypeError("Particles need a solver that evaluates once in a step.")
