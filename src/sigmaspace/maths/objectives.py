"""What training minimises."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.maths import densities, weights
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.tensors import at_least_float32, flat, per_example
from sigmaspace.registry import register


class Draws(NamedTuple):
    """All of an objective's randomness: `uniform` [B] picks the levels, and `noise` [B, ...] is unit Gaussian."""

    uniform: Tensor
    noise: Tensor

    @classmethod
    def like(cls, batch: Tensor, generator: torch.Generator) -> "Draws":
        """Draws for a batch. Example j of n gets (u + j / n) mod 1, so every batch covers all levels evenly."""
        dtype, device = torch.promote_types(batch.dtype, torch.float32), generator.device
        offset = torch.rand((), generator=generator, dtype=dtype, device=device)
        uniform = (offset + torch.arange(len(batch), dtype=dtype, device=device) / len(batch)) % 1
        noise = torch.randn(batch.shape, generator=generator, dtype=dtype, device=device)
        return cls(uniform.to(batch.device), noise.to(batch.device))


def squared_error(denoiser: Denoise, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
    """The mean over elements of (D(y + sigma noise; sigma) - y)^2: [B, ...] -> [B].

    For a network it is computed as c_out^2 (F - target)^2, which keeps its precision at small sigma.
    """
    y = at_least_float32(y)
    x = y + per_example(sigma, y) * noise
    if not isinstance(denoiser, Denoiser):
        return flat(denoiser(x, sigma, **condition) - y).square().mean(1)
    error = denoiser.predict(x, sigma, **condition) - denoiser.preconditioning.target(y, noise, sigma)
    return denoiser.preconditioning.c_out(sigma) ** 2 * flat(error).square().mean(1)


@register("denoising")
@dataclass(frozen=True)
class DenoisingLoss:
    """lambda(sigma) |D(y + sigma noise; sigma) - y|^2 per element, with sigma drawn from a density.

    The defaults are EDM's (Karras et al. 2022, arXiv 2206.00364, equation 8). Calling it gives named
    terms, each [B], of which "loss" is the one to minimise.
    """

    kind = "objective"
    density: densities.Density = field(default_factory=densities.LogNormal)
    weight: weights.Weight = field(default_factory=weights.EDM)

    def __call__(self, denoiser: Denoise, batch: Tensor, draws: Draws, **condition: Tensor) -> dict[str, Tensor]:
        sigma = self.density.quantile(draws.uniform)
        return {"loss": self.weight(sigma) * squared_error(denoiser, batch, draws.noise, sigma, **condition)}
