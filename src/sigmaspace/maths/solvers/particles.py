"""Sequential Monte Carlo round a stochastic solver, which gives each mode of a posterior its true share."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.exponential import Evaluation, ExactStep, exact_coefficients, mean_denoised, usable
from sigmaspace.maths.tensors import flat


@dataclass
class Particles(Solver):
    """The twisted diffusion sampler (Wu et al. 2023, arXiv 2306.17775), with `count` particles for each sample.

    The particles take the steps of `solver` on the prior, x_next = mean + std z, with z shifted to the measurement:

        z' = z + b        b = (1 - q^(1 + eta)) (E[y | x, m] - D) / std        q = sigma_next / sigma

    Each step multiplies a particle's weight by N(z') / N(z) = exp(-b'z - |b|^2 / 2), and by the change in an estimate
    of p(m | x). That estimate is exact at the end, so its errors cancel as the count grows. A sample's particles are
    resampled when their effective number has halved.

    Its denoiser must be `denoise`. One object serves one run.
    """

    solver: ExactStep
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
        earlier = [Evaluation(step.sigma, particles, denoised), *earlier][: self.solver.order]
        earlier = [Evaluation(one.sigma, one.x[kept], one.denoised[kept]) for one in earlier]
        denoised = mean_denoised(usable(earlier, step), step.sigma, step.sigma_next, self.solver.eta)
        (decay, std), z = exact_coefficients(step, self.solver.eta), noise(particles)
        shift = (1 - decay) / std * (posterior - prior)[kept]
        particles = denoised + decay * (particles[kept] - denoised) + std * (z + shift)
        log_weights = log_weights.where(~few, 0).flatten() - log_likelihood[kept] - flat(shift * (z + shift / 2)).sum(1)
        step.history[:] = particles, log_weights, earlier
        return particles[:: self.count]

    last_step = step


def _chosen(log_weights: Tensor, quantiles: Tensor) -> Tensor:
    """The particles at these quantiles [B, k] of each sample's weights [B, P], as indices among all B P."""
    samples, count = log_weights.shape
    within = torch.searchsorted(log_weights.exp().cumsum(1), quantiles).clamp(max=count - 1)
    return within + count * torch.arange(samples, device=within.device)[:, None]
