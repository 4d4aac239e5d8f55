"""A distribution whose denoiser is known exactly."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.tensors import flat, levels_for


class GaussianMixture(nn.Module):
    """The ideal denoiser E[y | x] for y ~ sum_k w_k N(m_k, c_k^2 I).

        D(x; sigma) = sum_k r_k(x) [m_k + c_k^2 (x - m_k) / (c_k^2 + sigma^2)]

    where r_k is component k's responsibility for x. With every c_k = 0 this is the ideal denoiser of
    a finite data set (Karras et al. 2022, appendix B.3). It computes in the precision of x, and
    takes memory in proportion to batch times components times dimension.

    Args:
        means: [K, ...].
        stds: [K], or one for all.
        weights: [K], in any units; equal if not given.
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
        weights = torch.as_tensor([1] * count if weights is None else weights, dtype=torch.float64, device="cpu")
        if stds.shape not in ((), (count,)) or weights.shape != (count,):
            raise InputError(f"{count} means need {count} stds and weights, not {stds.numel()} and {weights.numel()}.")
        if (stds < 0).any() or (weights < 0).any() or not weights.sum() > 0:
            raise InputError("A mixture's stds and weights cannot be negative, and some weight must be positive.")
        self.stds, self.weights = stds.expand(count), weights / weights.sum()

    def forward(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        offsets, variances, log_joint = self._components(x, sigma)
        shrinkage = self.stds.to(variances) ** 2 / variances
        estimates = flat(self.means).to(offsets) + shrinkage[..., None] * offsets
        return (log_joint.softmax(1)[..., None] * estimates).sum(1).reshape(x.shape)

    def log_density(self, x: Tensor, sigma: Tensor | float = 0.0) -> Tensor:
        """ln p(x; sigma), the density of y + sigma noise: [B, ...] -> [B]."""
        return self._components(x, sigma)[2].logsumexp(1)

    def sample(self, count: int, generator: torch.Generator, sigma: float = 0.0) -> Tensor:
        """Exact draws of y + sigma noise: float64, [count, ...]."""
        chosen = torch.multinomial(self.weights, count, replacement=True, generator=generator)
        noise = torch.randn(count, self.means[0].numel(), generator=generator, dtype=torch.float64)
        spread = (self.stds[chosen, None] ** 2 + sigma**2).sqrt()
        return self.means[chosen] + (spread * noise).reshape(count, *self.means.shape[1:])

    def _components(self, x: Tensor, sigma: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        """x - m_k [B, K, d], the variances c_k^2 + sigma^2 [B, K], and ln(w_k N_k(x)) [B, K]."""
        sigma = levels_for(sigma, x)
        offsets = flat(x)[:, None] - flat(self.means).to(sigma)
        variances = self.stds.to(sigma) ** 2 + sigma[:, None] ** 2
        log_normal = -(offsets.square().sum(-1) / variances + offsets.shape[-1] * (2 * math.pi * variances).log()) / 2
        return offsets, variances, self.weights.to(sigma).log() + log_normal
