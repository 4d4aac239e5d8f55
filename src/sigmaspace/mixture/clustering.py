"""Fitting a mixture to points: k-means, a few rounds of stochastic EM, and then PCA in each cluster."""

import torch
from torch import Tensor

from sigmaspace.mixture.components import Components

#: Clusters are found in this many principal components, where each has this rank.
CLUSTERING_DIMENSIONS = 96
CLUSTERING_RANK = 12
K_MEANS_ROUNDS = 8
EM_ROUNDS = 3
#: Clusters in so few dimensions overlap, and take more rounds to widen from the cells of k-means.
FEW_DIMENSIONS = 32
EM_ROUNDS_IN_FEW = 12
#: The noise under which points are assigned, if clustering sees all of their dimensions.
ASSIGNING_SIGMA = 0.02
MIN_IN_A_CLUSTER = 8
MIN_VARIANCE = 1e-6
ROWS_AT_A_TIME = 1024
#: Subspace iteration follows this many more directions than are wanted.
OVERSAMPLING = 8


def clusters(u: Tensor, labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The cluster of each point [N], for at most `count` clusters of centred points u [N, m] in random order.

    Where there are clusters enough, each starts within one class. `labels` are all zero if there are no classes.
    """
    size = u.shape[1]
    directions, variances = principal_components(u[: 8 * ROWS_AT_A_TIME], CLUSTERING_DIMENSIONS, generator)
    z = u @ directions.T
    sigma = ASSIGNING_SIGMA
    if len(directions) < size:
        # What the truncation hid counts as noise, without which a narrow cluster would claim no new point.
        sigma = float(variances[-1].sqrt())

    has_clusters_for_each_class = 2 * int(labels.max()) < count
    groups = labels if has_clusters_for_each_class else torch.zeros_like(labels)
    assigned = _k_means(z, groups, count)
    rounds = EM_ROUNDS if size > FEW_DIMENSIONS else EM_ROUNDS_IN_FEW
    for _ in range(rounds):
        components = fit_components(z, assigned, CLUSTERING_RANK, generator)
        weights = log_weights(assigned, labels)
        assigned = _assign(posterior_draws(components, z, sigma, weights[labels], generator))
    return assigned


def _k_means(z: Tensor, groups: Tensor, count: int) -> Tensor:
    """Lloyd's algorithm from the first `count` points. A point joins only a cluster that began in its own group."""
    centres = z[:count]
    penalties = 1e6 * (groups[:, None] != groups[:count])
    for _ in range(K_MEANS_ROUNDS):
        closeness = torch.addmm(-penalties - centres.square().sum(1), z, centres.T, alpha=2)
        assigned = closeness.max(1).indices
        sizes = assigned.bincount(minlength=len(centres))[:, None]
        means = torch.zeros_like(centres).index_add_(0, assigned, z) / sizes
        centres = means.where(sizes > 0, centres)
    return _assign(closeness)


def posterior_draws(
    components: Components, u: Tensor, sigma: float, weights: Tensor, generator: torch.Generator
) -> Tensor:
    """Scores [N, K] whose largest in each row is a draw of the component that the point came from (the Gumbel trick).

    Taking the likeliest instead would cut off the tails of components that overlap, and leave the density lumpy.
    """
    noisy = components.noisy(u.new_full((1,), sigma))
    log_densities = [noisy.log_densities(rows) for rows in u.split(ROWS_AT_A_TIME)]
    minus_gumbel = torch.rand(weights.shape, generator=generator).log_().neg_().log_()
    return torch.cat(log_densities) + weights - minus_gumbel


def _assign(scores: Tensor) -> Tensor:
    """Each point's best cluster by its scores [N, K]. Clusters that would get too few points are dropped."""
    best = scores.max(1).indices
    sizes = best.bincount(minlength=scores.shape[1])
    if sizes.min() >= MIN_IN_A_CLUSTER:
        return best
    is_kept = sizes >= min(MIN_IN_A_CLUSTER, int(sizes.max()))
    return scores[:, is_kept].max(1).indices


def log_weights(assigned: Tensor, labels: Tensor, classes: int | None = None, smoothing: float = 1.0) -> Tensor:
    """The log of each cluster's share of each class, and last of all points: [classes + 1, K].

    Each class counts `smoothing` further points, which are spread as all points are.
    """
    if classes is None:
        classes = int(labels.max()) + 1
    counts = torch.zeros(max(classes, 1), int(assigned.max()) + 1)
    counts.index_put_((labels, assigned), torch.ones(()), accumulate=True)
    overall = counts.sum(0) / len(assigned)
    return torch.cat([counts[:classes] + smoothing * overall, overall[None]]).log().log_softmax(1)


def fit_components(u: Tensor, assigned: Tensor, rank: int, generator: torch.Generator) -> Components:
    """Probabilistic PCA of each cluster, whose floor is the mean variance of the directions that it leaves out."""
    size = u.shape[1]
    rank = min(rank, size)
    members = assigned.argsort(stable=True).split(assigned.bincount().tolist())
    components = Components(len(members), rank, size)
    for index, rows in enumerate(members):
        points = u[rows]
        components.means[index] = points.mean(0)
        points.sub_(components.means[index])
        directions, variances = principal_components(points, rank, generator)
        floor = variances[-1]
        if rank < size:
            left_out = points.square().sum() / len(rows) - variances.sum()
            floor = left_out / (size - rank)
        floor = floor.clamp(min=MIN_VARIANCE)
        components.directions[index] = directions
        components.variances[index] = variances.clamp(min=floor)
        components.floors[index] = floor
    components.offsets.copy_((components.directions @ components.means[..., None])[..., 0])
    return components


def principal_components(points: Tensor, rank: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The leading directions [rank, m] of centred points and their variances, by subspace iteration if they are few.

    See Halko et al. 2011 (arXiv 0909.4061).
    """
    size = points.shape[1]
    if size <= 2 * (rank + OVERSAMPLING):
        directions, variances = _leading_eigenvectors(points, rank)
        return directions.T, variances
    basis = torch.randn(size, rank + OVERSAMPLING, generator=generator)
    for _ in range(2):
        basis = torch.linalg.qr(points.T @ (points @ basis)).Q
    directions, variances = _leading_eigenvectors(points @ basis, rank)
    return (basis @ directions).T, variances


def _leading_eigenvectors(points: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Those of the covariance, [m, rank], and their eigenvalues."""
    # In float32, the solver can fail to converge on the many zero eigenvalues of a small cluster.
    variances, vectors = torch.linalg.eigh((points.T @ points).double() / len(points))
    return vectors.flip(1)[:, :rank].float(), variances.flip(0)[:rank].float().clamp(min=0)
