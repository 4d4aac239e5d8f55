"""Distances between two sets of feature vectors, a [N, d] and b [M, d], whose rows are in random order.

A metric that would compare every pair of rows is averaged over blocks of rows, so that its cost is linear.
"""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

NEIGHBOURS = 3
BLOCK = 1000
#: Up to these numbers of features, KID and the Frechet distance are computed exactly rather than over blocks.
MAX_FEATURES_FOR_MOMENTS = 32
MAX_FEATURES_FOR_COVARIANCES = 2048


def _over_blocks(metric: Callable[[Tensor, Tensor], float], a: Tensor, b: Tensor) -> float:
    count = math.ceil(max(len(a), len(b)) / BLOCK)
    pairs = zip(_blocks(a, count), _blocks(b, count), strict=True)
    return fmean(metric(block_a.double(), block_b.double()) for block_a, block_b in pairs)


def _blocks(x: Tensor, count: int) -> list[Tensor]:
    """Evenly spaced blocks, which overlap if needed so that each has `BLOCK` rows where possible."""
    starts = np.linspace(0, max(len(x) - BLOCK, 0), count).round().astype(int)
    return [x[start : start + BLOCK] for start in starts]


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """The Frechet distance between Gaussians fitted to each set, as in FID (Heusel et al. 2017, arXiv 1706.08500).

        |m_a - m_b|^2 + tr(C_a + C_b - 2 sqrt(C_a C_b))

    With C = R'R, the trace of the square root is the sum of the singular values of R_a R_b'. That needs no matrix
    square root, so it stays exact with fewer vectors than features.
    """
    if a.shape[1] <= MAX_FEATURES_FOR_COVARIANCES:
        return _exact_frechet(a.double(), b.double())
    return _over_blocks(_exact_frechet, a, b)


def _exact_frechet(a: Tensor, b: Tensor) -> float:
    root_a = _covariance_root(a)
    root_b = _covariance_root(b)
    of_means = (a.mean(0) - b.mean(0)).square().sum()
    of_covariances = root_a.square().sum() + root_b.square().sum() - 2 * torch.linalg.svdvals(root_a @ root_b.T).sum()
    return float((of_means + of_covariances).clamp(min=0))


def _covariance_root(x: Tensor) -> Tensor:
    """R with R'R = cov(x), of shape [min(N, d), d]."""
    centred = (x - x.mean(0)) / math.sqrt(len(x) - 1)
    if len(x) <= x.shape[1]:
        return centred
    return torch.linalg.qr(centred, "r").R


def kid(a: Tensor, b: Tensor) -> float:
    """KID, the unbiased squared MMD with the kernel (x'y / d + 1)^3 (Binkowski et al. 2018, arXiv 1801.01401).

    It can be negative.
    """
    if a.shape[1] <= MAX_FEATURES_FOR_MOMENTS:
        return _kid_by_moments(a.double(), b.double())
    return _over_blocks(_kid_by_pairs, a, b)


def _kid_by_pairs(a: Tensor, b: Tensor) -> float:
    return _squared_mmd(a, b, _kernel_sum(a, a), _kernel_sum(b, b), _kernel_sum(a, b))


def _kernel_sum(x: Tensor, y: Tensor) -> Tensor:
    return (x @ y.T).div_(x.shape[1]).add_(1).pow_(3).sum()


def _kid_by_moments(a: Tensor, b: Tensor) -> float:
    moments_a = _third_moments(a)
    moments_b = _third_moments(b)
    return _squared_mmd(a, b, moments_a @ moments_a, moments_b @ moments_b, moments_a @ moments_b)


def _third_moments(x: Tensor) -> Tensor:
    """The third moments of z = (x / sqrt(d), 1), whose dot product sums the kernel (z'z)^3 over two sets."""
    z = torch.cat([x / math.sqrt(x.shape[1]), torch.ones_like(x[:, :1])], dim=1)
    sums = z.new_zeros(z.shape[1], z.shape[1] ** 2)
    for rows in z.split(BLOCK):
        sums += rows.T @ (rows[:, :, None] * rows[:, None]).flatten(1)
    return sums.flatten()


def _squared_mmd(a: Tensor, b: Tensor, within_a: Tensor, within_b: Tensor, across: Tensor) -> float:
    """The unbiased squared MMD, from the kernel's sums over all pairs within each set and across the two."""
    return float(_mean_off_diagonal(a, within_a) + _mean_off_diagonal(b, within_b) - 2 * across / (len(a) * len(b)))


def _mean_off_diagonal(x: Tensor, kernel_sum: Tensor) -> Tensor:
    diagonal = ((x.square().mean(1) + 1) ** 3).sum()
    return (kernel_sum - diagonal) / (len(x) * (len(x) - 1))


def covered(a: Tensor, b: Tensor) -> float:
    """The fraction of a that lies within the k-nearest-neighbour radius of some vector of b, with k = 3.

    With samples as a and data as b this is precision, and the other way round it is recall
    (Kynkaanniemi et al. 2019, arXiv 1904.06991).
    """
    return _over_blocks(_exactly_covered, a, b)


def _exactly_covered(a: Tensor, b: Tensor) -> float:
    radii = torch.cdist(b, b).topk(NEIGHBOURS + 1, largest=False).values[:, -1]
    return float((torch.cdist(a, b) <= radii).any(1).double().mean())


def marginal_distances(a: Tensor, b: Tensor) -> Tensor:
    """Each feature's 1-Wasserstein distance in standard deviations of b: [d]. The sets must be of equal size."""
    differences = np.sort(a.numpy(), axis=0) - np.sort(b.numpy(), axis=0)  # many times quicker than torch's sort
    return (torch.from_numpy(differences).abs().mean(0) / b.std(0)).nan_to_num(0, 0)


def correlation_errors(a: Tensor, b: Tensor) -> Tensor:
    """The absolute difference between a's and b's correlation for each pair of features: [d (d - 1) / 2]."""
    difference = a.T.double().corrcoef().nan_to_num(0) - b.T.double().corrcoef().nan_to_num(0)
    first, second = torch.triu_indices(a.shape[1], a.shape[1], 1)
    return difference[first, second].abs()
