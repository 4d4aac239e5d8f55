"""Gaussians whose covariances have a few directions of their own, and one variance in all others."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

#: A component that is less likely than the best by this many nats counts as that likely. Otherwise its share would be a
#: denormal number, which is slow on a CPU.
MIN_LOG_SHARE = -30.0


class NoisyComponents:
    """Some `Components` with noise of the level sigma, which is [B], or [1] for any number of points.

    Attributes:
        precisions: 1 / (r_k + sigma^2), [B, K].
        reliefs: how much lower the precision is along each of a component's own directions, [B, K, rank].
        log_peaks: ln N(m_k; m_k, C_k + sigma^2 I), [B, K].
    """

    def __init__(self, components: "Components", sigma: Tensor) -> None:
        _, rank, size = components.directions.shape
        self.means = components.means
        self.square_norms = components.means.square().sum(1)
        self.directions = components.directions.flatten(0, 1)
        self.origins = -components.offsets.flatten()

        variance = sigma[:, None] ** 2
        along = components.variances + variance[..., None]
        across = components.floors + variance
        self.precisions = across.reciprocal()
        self.reliefs = self.precisions[..., None] - along.reciprocal()
        log_determinants = along.log().sum(2) + (size - rank) * across.log()
        self.log_peaks = -(log_determinants + size * math.log(2 * math.pi)) / 2

    def log_densities(self, u: Tensor) -> Tensor:
        """ln N(u; m_k, C_k + sigma^2 I), [B, K]."""
        log_densities, _ = self._terms(u)
        return log_densities

    def score(self, u: Tensor, log_weights: Tensor) -> Tensor:
        """The gradient of the mixture's log density, sum_k p_k (C_k + sigma^2 I)^-1 (m_k - u).

        Here p_k is the posterior probability of component k. The whole batch takes two matrix products.
        """
        log_densities, relief = self._terms(u)
        shares = _shares(log_densities + log_weights)
        along = (shares.unsqueeze(2) * relief).flatten(1).mm(self.directions)
        pull = shares * self.precisions
        return torch.addmm(along, pull, self.means).addcmul(pull.sum(1, keepdim=True), u, value=-1)

    def _terms(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The log densities, and what each direction takes off (u - m_k) / (r_k + sigma^2), [B, K, rank]."""
        projections = functional.linear(u, self.directions, self.origins).view(-1, *self.reliefs.shape[1:])
        relief = self.reliefs * projections
        distances = torch.addmm((u * u).sum(1, keepdim=True), u, self.means.T, alpha=-2) + self.square_norms
        less_squares = (relief * projections).sum(2).addcmul(distances, self.precisions, value=-1)
        return self.log_peaks.add(less_squares, alpha=0.5), relief


class FullRankComponents:
    """The same as `NoisyComponents`, in half the operations, where the directions span all m dimensions.

    There are often only two or three of those. So points lie along the last axis, over which a processor vectorises.

    Attributes:
        slopes: -1 / (l_k + sigma^2), [K, m, B].
        log_peaks: ln N(m_k; m_k, C_k + sigma^2 I), [K, B].
    """

    def __init__(self, components: "Components", sigma: Tensor) -> None:
        self.directions = components.directions.flatten(0, 1)
        self.origins = -components.offsets.reshape(-1, 1)
        variances = components.variances[..., None] + sigma**2
        self.slopes = -variances.reciprocal()
        self.log_peaks = -(2 * math.pi * variances).log().sum(1) / 2

    def change_coordinates(self, basis: Tensor, centre: Tensor) -> None:
        """From now on, take points x in place of u = basis x - centre, for an orthogonal `basis` [m, m]."""
        self.origins = self.origins - self.directions @ centre[:, None]
        self.directions = self.directions @ basis

    def log_densities(self, u: Tensor) -> Tensor:
        log_densities, _ = self._terms(u)
        return log_densities.T

    def score(self, u: Tensor, log_weights: Tensor) -> Tensor:
        log_densities, scores = self._terms(u)
        shares = _shares(log_densities.T + log_weights)
        return (scores * shares.T.unsqueeze(1)).flatten(0, 1).T.mm(self.directions)

    def _terms(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The log densities [K, B], and each component's own score along its directions, [K, m, B]."""
        projections = torch.addmm(self.origins, self.directions, u.T).view(*self.slopes.shape[:2], -1)
        scores = self.slopes * projections
        return self.log_peaks.add((scores * projections).sum(1), alpha=0.5), scores


def _shares(log_joint: Tensor) -> Tensor:
    """The posterior probability of each component, [B, K]."""
    return log_joint.log_softmax(1).clamp(min=MIN_LOG_SHARE).exp()


class Components(nn.Module):
    """K Gaussians in m dimensions, as in probabilistic PCA (Tipping and Bishop 1999).

        C_k = U_k' diag(l_k) U_k + r_k (I - U_k' U_k)

    The rows of U_k are orthonormal, so adding noise only adds sigma^2 to l_k and r_k. Points are [B, m].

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

    def noisy(self, sigma: Tensor) -> NoisyComponents | FullRankComponents:
        _, rank, size = self.directions.shape
        if rank == size:
            return FullRankComponents(self, sigma)
        return NoisyComponents(self, sigma)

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
