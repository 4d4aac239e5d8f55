"""Gaussians whose covariances have a few directions of their own, and one variance in all others."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

#: A component that is less likely than the best by this many nats counts as that likely. Otherwise its share would be a
#: denormal number, which is slow on a CPU.
MIN_LOG_SHARE = -30.0


class ComponentTerms(NamedTuple):
    """What a score and a density share.

    Attributes:
        log_densities: ln N(u; m_k, C_k + sigma^2 I), [B, K].
        precisions: 1 / (r_k + sigma^2), [B, K].
        relief: what each direction takes off (u - m_k) / (r_k + sigma^2), [B, K, rank].
    """

    log_densities: Tensor
    precisions: Tensor
    relief: Tensor


class Components(nn.Module):
    """K Gaussians in m dimensions, as in probabilistic PCA (Tipping and Bishop 1999).

        C_k = U_k' diag(l_k) U_k + r_k (I - U_k' U_k)

    The rows of U_k are orthonormal, so adding noise only adds sigma^2 to l_k and r_k. Points are
    [B, m], sigma is [B], and `log_weights` is [B, K] or [K].

    Attributes:
        means: m_k, [K, m].
        directions: U_k, [K, rank, m].
        variances: l_k, [K, rank].
        floors: r_k, [K].
        offsets: U_k m_k, [K, rank].
    """

    means: Tensor
    directions: Tensor
    variances: Tensor
    floors: Tensor
    offsets: Tensor

    def __init__(self, count: int, rank: int, size: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(count, size))
        self.register_buffer("directions", torch.zeros(count, rank, size))
        self.register_buffer("variances", torch.ones(count, rank))
        self.register_buffer("floors", torch.ones(count))
        self.register_buffer("offsets", torch.zeros(count, rank))

    def log_densities(self, u: Tensor, sigma: Tensor) -> Tensor:
        """ln N(u; m_k, C_k + sigma^2 I), [B, K]."""
        return self._terms(u, sigma).log_densities

    def score(self, u: Tensor, sigma: Tensor, log_weights: Tensor) -> Tensor:
        """The gradient of the noisy mixture's log density, sum_k p_k (C_k + sigma^2 I)^-1 (m_k - u).

        Here p_k is the posterior probability of component k. The whole batch takes two matrix products.
        """
        log_densities, precisions, relief = self._terms(u, sigma)
        shares = (log_densities + log_weights).log_softmax(1).clamp(min=MIN_LOG_SHARE).exp()
        along = (shares[..., None] * relief).flatten(1) @ self.directions.flatten(0, 1)
        pull = shares * precisions
        return along + pull @ self.means - pull.sum(1, keepdim=True) * u

    def sample(self, noise: Tensor, sigma: float, chosen: Tensor) -> Tensor:
        """m_k + (C_k + sigma^2 I)^(1/2) noise, for the component that is `chosen` [B] for each row."""
        directions = self.directions.flatten(0, 1)
        across = (self.floors[:, None] + sigma**2).sqrt()
        # A mask picks the component, since a copy of its directions for each row could outgrow the memory.
        is_chosen = chosen[:, None] == torch.arange(len(self.means), device=chosen.device)
        excess = (is_chosen[..., None] * ((self.variances + sigma**2).sqrt() - across)).flatten(1)
        return self.means[chosen] + across[chosen] * noise + (excess * (noise @ directions.T)) @ directions

    def covariance(self, index: int) -> Tensor:
        """C_k of one component, [m, m]."""
        directions = self.directions[index]
        excess = self.variances[index] - self.floors[index]
        return (directions.T * excess) @ directions + self.floors[index] * torch.eye(directions.shape[1])

    def _terms(self, u: Tensor, sigma: Tensor) -> ComponentTerms:
        count, rank, size = self.directions.shape
        variance = sigma[:, None] ** 2
        along = self.variances + variance[..., None]
        across = self.floors + variance
        projections = (u @ self.directions.flatten(0, 1).T).unflatten(1, (count, rank)) - self.offsets
        relief = (across.reciprocal()[..., None] - along.reciprocal()) * projections
        distances = u.square().sum(1, keepdim=True) - 2 * u @ self.means.T + self.means.square().sum(1)
        squares = distances / across - (relief * projections).sum(2)
        log_determinants = along.log().sum(2) + (size - rank) * across.log()
        log_densities = -(squares + log_determinants + size * math.log(2 * math.pi)) / 2
        return ComponentTerms(log_densities, across.reciprocal(), relief)
