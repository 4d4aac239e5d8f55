"""Gaussian mixtures, whose ideal denoiser has a closed form."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import ExactDenoiser
from sigmaspace.maths.tensors import batched_sigma, flat


class GaussianMixture(ExactDenoiser):
    """The ideal denoiser E[y | x] of a mixture of isotropic Gaussians, y ~ sum_k w_k N(m_k, c_k^2 I).

        D(x; sigma) = sum_k r_k(x) [m_k + c_k^2 (x - m_k) / (c_k^2 + sigma^2)]

    Here r_k(x) is the posterior probability of component k. With every c_k = 0 this is the ideal denoiser of a finite
    data set (Karras et al. 2022, arXiv 2206.00364, appendix B.3). It computes in the precision of x, and its memory use
    is proportional to batch size times components times dimension.

    Args:
        means: The means m_k, [K, ...].
        stds: The standard deviations c_k, [K], or one number for all components.
        weights: The weights w_k, [K], which need not sum to 1. They are equal by default.
    """

    def __init__(
        self,
        means: Tensor | Sequence[Any],
        stds: Tensor | Sequence[float] | float = 0.0,
        weights: Tensor | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.means = torch.as_tensor(means, dtype=torch.float64, device="cpu")
        stds = torch.as_tensor(stds, dtype=torch.float64, device="cpu")
        count = len(self.means)
        if weights is None:
            weights = [1] * count
        weights = torch.as_tensor(weights, dtype=torch.float64, device="cpu")
        if stds.shape not in ((), (count,)) or weights.shape != (count,):
            raise InputError(f"{count} means need {count} stds and weights, not {stds.numel()} and {weights.numel()}.")
        if (stds < 0).any() or (weights < 0).any() or not weights.sum() > 0:
            raise InputError("A mixture's stds and weights cannot be negative, and some weight must be positive.")
        self.stds = stds.expand(count)
        self.weights = weights / weights.sum()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.means.shape[1:])

    def defining_tensors(self) -> tuple[Tensor, ...] | None:
        if type(self) is not GaussianMixture:  # a subclass may compute anything
            return None
        return self.means, self.stds, self.weights

    def forward(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        """Return the exact x0 prediction for x [B, ...] at the noise level sigma: a number, [B], or like x."""
        offsets, variances, log_joint = self._components(x, sigma)
        shrinkage = self.stds.to(variances)[:, None] ** 2 / variances
        estimates = flat(self.means).to(offsets) + shrinkage * offsets
        return (log_joint.softmax(1)[..., None] * estimates).sum(1).reshape(x.shape)

    def log_density(self, x: Tensor, sigma: Tensor | float = 0.0) -> Tensor:
        """Return the log density ln p(x; sigma) of y + sigma noise at x [B, ...], as [B]."""
        return self._components(x, sigma)[2].logsumexp(1)

    def sample(self, count: int, generator: torch.Generator, sigma: float = 0.0) -> Tensor:
        """Draw exact samples of y + sigma noise, in float64: [count, ...]."""
        chosen = torch.multinomial(self.weights, count, replacement=True, generator=generator)
        noise = torch.randn(count, self.means[0].numel(), generator=generator, dtype=torch.float64)
        spread = (self.stds[chosen, None] ** 2 + sigma**2).sqrt()
        return self.means[chosen] + (spread * noise).reshape(count, *self.means.shape[1:])

    def _components(self, x: Tensor, sigma: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        """Return x - m_k [B, K, d], the variances c_k^2 + sigma^2 [B, K, 1 or d], and ln(w_k N_k(x)) [B, K]."""
        sigma = batched_sigma(sigma, x)
        offsets = flat(x)[:, None] - flat(self.means).to(sigma)
        variances = self.stds.to(sigma)[:, None] ** 2 + flat(sigma)[:, None] ** 2
        log_normal = -(offsets.square() / variances + (2 * math.pi * variances).log()).sum(-1) / 2
        return offsets, variances, self.weights.to(sigma).log() + log_normal
