"""What training minimises."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sigmaspace.errors import require_positive
from sigmaspace.maths import densities, weights
from sigmaspace.maths.calculus import derivative
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.schedules import Learned, Schedule
from sigmaspace.maths.support import Support
from sigmaspace.maths.tensors import at_least_float32, flat, per_example, working_type
from sigmaspace.maths.variational import prior_kl, step_kl, vdm_decoder
from sigmaspace.registry import register


class Draws(NamedTuple):
    """All of an objective's randomness: `uniform` [B] picks the levels, and `noise` [B, ...] is unit Gaussian."""

    uniform: Tensor
    noise: Tensor

    @classmethod
    def like(cls, batch: Tensor, generator: torch.Generator) -> "Draws":
        """Draws for a batch. Example j of n gets (u + j / n) mod 1, so every batch covers all levels evenly."""
        dtype, device = working_type(batch), generator.device
        offset = torch.rand((), generator=generator, dtype=dtype, device=device)
        uniform = (offset + torch.arange(len(batch), dtype=dtype, device=device) / len(batch)) % 1
        noise = torch.randn(batch.shape, generator=generator, dtype=dtype, device=device)
        return cls(uniform.to(batch.device), noise.to(batch.device))


def squared_error(denoiser: Denoise, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
    """(D(y + sigma noise; sigma) - y)^2, for y [B, ...] and sigma [B], shaped like y.

    For a network it is computed as c_out^2 (F - target)^2, which keeps its precision at small sigma.
    """
    y = at_least_float32(y)
    x = y + per_example(sigma, y) * noise
    if not isinstance(denoiser, Denoiser):
        return (denoiser(x, sigma, **condition) - y).square()
    error = denoiser.predict(x, sigma, **condition) - denoiser.preconditioning.target(y, noise, sigma)
    return (per_example(denoiser.preconditioning.c_out(sigma), y) * error).square()


@register("denoising")
class DenoisingLoss(nn.Module):
    """lambda(sigma) |D(y + sigma noise; sigma) - y|^2 per element, with sigma drawn from a density.

    The defaults are EDM's (Karras et al. 2022, arXiv 2206.00364, equation 8). Calling it gives named
    terms, each [B], of which "loss" is the one to minimise. A learned weight adds "plain_loss".
    """

    kind = "objective"

    def __init__(self, density: densities.Density | None = None, weight: weights.Weight | None = None) -> None:
        super().__init__()
        self.density, self.weight = density or densities.LogNormal(), weight or weights.EDM()

    def forward(self, denoiser: Denoise, batch: Tensor, draws: Draws, **condition: Tensor) -> dict[str, Tensor]:
        sigma, weight = self.density.quantile(draws.uniform), self.weight
        error = flat(squared_error(denoiser, batch, draws.noise, sigma, **condition)).mean(1)
        if isinstance(weight, weights.Learned):
            return {"loss": weight(sigma) * error + weight.uncertainty(sigma), "plain_loss": weight.base(sigma) * error}
        return {"loss": weight(sigma) * error}


@register("variational")
class VariationalBound(nn.Module):
    """The negative bound on the log-likelihood, in bits per dimension (Kingma et al. 2021, arXiv 2107.00630).

    Its terms are "reconstruction", "prior" and "diffusion", and "loss" is their sum. With T
    `timesteps` the last is T (SNR(t - 1/T) - SNR(t)) (D - y)^2 / 2, and in continuous time it is
    -SNR'(t) (D - y)^2 / 2. Only a learned schedule's ends then move the mean, so its shape is
    given the gradient of the mean square instead, which lowers the variance.
    """

    kind = "objective"

    def __init__(
        self, schedule: Schedule, support: Support, timesteps: int | None = None, sigma_data: float = 0.5
    ) -> None:
        super().__init__()
        require_positive(timesteps=timesteps)
        self.schedule, self.support, self.timesteps, self.sigma_data = schedule, support, timesteps, sigma_data

    def forward(self, denoiser: Denoise, batch: Tensor, draws: Draws, **condition: Tensor) -> dict[str, Tensor]:
        y, support = at_least_float32(batch), self.support
        sigma, weight, shaping = self._levels(draws.uniform)
        low, high = self._sigma(y.new_tensor([0, 1]))
        nats = {
            "reconstruction": vdm_decoder(y, draws.noise, low, support),
            "prior": prior_kl(y, high, self.sigma_data),
            "diffusion": per_example(weight, y) * squared_error(denoiser, y, draws.noise, sigma, **condition),
        }
        terms = {name: support.mean(term) / math.log(2) for name, term in nats.items()}
        twice = 2 * terms["diffusion"].detach()
        for tensor in shaping:
            tensor.register_hook(lambda gradient: twice * gradient)
        return {"loss": sum(terms.values(), y.new_zeros(())), **terms}

    def _sigma(self, fraction: Tensor) -> Tensor:
        return self.schedule.sigma(self.schedule.t_min + fraction * (self.schedule.t_max - self.schedule.t_min))

    def _levels(self, uniform: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Each example's level, the weight on its squared error, and the tensors that lead only to the shape."""
        if count := self.timesteps:
            step = (uniform * count).floor().clamp(max=count - 1)
            sigma, previous = self._sigma((step + 1) / count), self._sigma(step / count)
            return sigma, count * step_kl(torch.ones_like(sigma), sigma, previous), []
        if not isinstance(self.schedule, Learned):
            sigma = self._sigma(uniform)
            return sigma, derivative(self._sigma, uniform) / sigma**3, []
        first, last = self.schedule.ends.to(uniform)
        shape, slope = self.schedule.shape(uniform), derivative(self.schedule.shape, uniform.clone().requires_grad_())
        sigma = (torch.lerp(first, last, shape) / 2).exp()
        return sigma, (last - first) * slope / (2 * sigma**2), [shape, slope] if shape.requires_grad else []
