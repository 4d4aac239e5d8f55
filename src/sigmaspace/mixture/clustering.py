"""Fitting a mixture to points: k-means, a few rounds of stochastic EM, and then PCA in each cluster."""

import torch
from torch import Tensor

from sigmaspace.mixture.components import Components

#: Clusters are found in this many principal components, where each has this rank.
CLUSTERING_DIMENSIONS, CLUSTERING_RANK = 96, 12
K_MEANS_ROUNDS, EM_ROUNDS = 8, 3
#: Clusters in so few dimensions overlap, and take more rounds to widen from the cells of k-means.
FEW_DIMENSIONS, EM_ROUNDS_IN_FEW = 32, 12
MIN_IN_A_CLUSTER = 8
MIN_VARIANCE = 1e-6
ROWS_AT_A_TIME = 1024


def clusters(u: Tensor, labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The cluster of each point [N], for at most `count` clusters of centred points u [N, m] in random order.

    Where there are clusters enough, each starts within one class. `labels` are all zero if there are no classes.
    """
    directions, variances = principal_components(u[: 8 * ROWS_AT_A_TIME], CLUSTERING_DIMENSIONS, generator)
    z = u @ directions.T
    # What the truncation hid counts as noise, without which a narrow cluster would claim no new point.
    sigma = float(variances[-1].sqrt()) if len(directions) < u.shape[1] else 0.02
    assigned = _k_means(z, labels if 2 * int(labels.max()) < count else torch.zeros_like(labels), count)
    for _ in range(EM_ROUNDS if u.shape[1] > FEW_DIMENSIONS else EM_ROUNDS_IN_FEW):
        components, weights = fit_components(z, assigned, CLUSTERING_RANK, generator), log_weights(assigned, labels)
        assigned = _best(posterior_draws(components, z, sigma, weights[labels], generator), MIN_IN_A_CLUSTER)
    return assigned


def _k_means(z: Tensor, labels: Tensor, count: int) -> Tensor:
    centres, foreign = z[:count], 1e6 * (labels[:, None] != labels[:count])
    for _ in range(K_MEANS_ROUNDS):
        closeness = torch.addmm(-foreign - centres.square().sum(1), z, centres.T, alpha=2)
        assigned = closeness.max(1).indices
        sizes = assigned.bincount(minlength=len(centres))[:, None]
        centres = (torch.zeros_like(centres).index_add_(0, assigned, z) / sizes).where(sizes > 0, centres)
    return _best(closeness, MIN_IN_A_CLUSTER)


def posterior_draws(
    components: Components, u: Tensor, sigma: float, weights: Tensor, generator: torch.Generator
) -> Tensor:
    """Scores [N, K] whose largest in each row is a draw of the component that the point came from (the Gumbel trick).

    Taking the likeliest instead would cut off the tails of components that overlap, and leave the density lumpy.
    """
    parts = [components.log_densities(rows, u.new_full((1,), sigma)) for rows in u.split(ROWS_AT_A_TIME)]
    return torch.cat(parts) + weights - torch.rand(weights.shape, generator=generator).log_().neg_().log_()


def _best(scores: Tensor, least: int) -> Tensor:
    """Each row's best column, among those that get at least `least` rows."""
    best = scores.max(1).indices
    sizes = best.bincount(minlength=scores.shape[1])
    return best if sizes.min() >= least else scores[:, sizes >= min(least, int(sizes.max()))].max(1).indices


def log_weights(assigned: Tensor, labels: Tensor, classes: int | None = None, smoothing: float = 1.0) -> Tensor:
    """The log of each cluster's share of each class, and last of all points.

    Each class counts `smoothing` further points, which are spread as all points are.
    """
    rows = int(labels.max()) + 1 if classes is None else classes
    counts = torch.zeros(max(rows, 1), int(assigned.max()) + 1)
    overall = counts.index_put_((labels, assigned), torch.ones(()), accumulate=True).sum(0) / len(assigned)
    return torch.cat([counts[:rows] + smoothing * overall, overall[None]]).log().log_softmax(1)


def fit_components(u: Tensor, assigned: Tensor, rank: int, generator: torch.Generator) -> Components:
    """Probabilistic PCA of each cluster, whose floor is the mean variance of the directions that it leaves out."""
    size, members = u.shape[1], assigned.argsort(stable=True).split(assigned.bincount().tolist())
    fit = Components(len(members), rank := min(rank, size), size)
    for index, rows in enumerate(members):
        points = u[rows]
        fit.means[index] = points.mean(0)
        directions, variances = principal_components(points.sub_(fit.means[index]), rank, generator)
        spare = points.square().sum() / len(rows) - variances.sum()
        floor = (spare / (size - rank) if rank < size else variances[-1]).clamp(min=MIN_VARIANCE)
        fit.directions[index], fit.variances[index], fit.floors[index] = directions, variances.clamp(min=floor), floor
    fit.offsets.copy_((fit.directions @ fit.means[..., None])[..., 0])
    return fit


def principal_components(points: Tensor, rank: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The leading directions [rank, m] of centred points and their variances, by subspace iteration if they are few.

    See Halko et al. 2011 (arXiv 0909.4061).
    """
    size, basis = points.shape[1], None
    if 2 * (rank + 8) < size:
        basis = torch.randn(size, rank + 8, generator=generator)
        for _ in range(2):
            basis = torch.linalg.qr(points.T @ (points @ basis)).Q
        points = points @ basis
    # In float32, the solver can fail to converge on the many zero eigenvalues of a small cluster.
    variances, vectors = torch.linalg.eigh((points.T @ points).double() / len(points))
    directions = vectors.flip(1)[:, :rank].float()
    return (directions if basis is None else basis @ directions).T, variances.flip(0)[:rank].float().clamp(min=0)
