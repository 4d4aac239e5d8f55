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
MAX_FEATURES_FOR_MOMENTS, MAX_FOR_COVARIANCES = 32, 2048


def _over_blocks(measure: Callable[[Tensor, Tensor], float], a: Tensor, b: Tensor) -> float:
    """Average a metric over pairs of blocks, which overlap if needed so that each has `BLOCK` rows where possible."""
    count = math.ceil(max(len(a), len(b)) / BLOCK)
    starts = (np.linspace(0, max(len(x) - BLOCK, 0), count).round().astype(int) for x in (a, b))
    return fmean(measure(a[i : i + BLOCK].double(), b[j : j + BLOCK].double()) for i, j in zip(*starts, strict=True))


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Return the Frechet distance between Gaussians fitted to each set, which on Inception features is FID.

        |m_a - m_b|^2 + tr(C_a + C_b - 2 sqrt(C_a C_b))

    With C = R'R, the trace of the square root is the sum of the singular values of R_a R_b'. That needs no matrix
    square root, so it stays exact with fewer vectors than features.
    """

    def root(x: Tensor) -> Tensor:
        centred = (x - x.mean(0)) / math.sqrt(len(x) - 1)
        return torch.linalg.qr(centred, "r").R if len(x) > x.shape[1] else centred

    def exact(a: Tensor, b: Tensor) -> float:
        first, second = root(a), root(b)
        spread = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
        return float(((a.mean(0) - b.mean(0)).square().sum() + spread).clamp(min=0))

    return exact(a.double(), b.double()) if a.shape[1] <= MAX_FOR_COVARIANCES else _over_blocks(exact, a, b)


def kid(a: Tensor, b: Tensor) -> float:
    """Return KID, the unbiased squared MMD with the kernel k(x, y) = (x'y / d + 1)^3. It can be negative."""
    if a.shape[1] <= MAX_FEATURES_FOR_MOMENTS:
        return _kid_by_moments(a.double(), b.double())
    return _over_blocks(_kid_by_pairs, a, b)


def _kid_by_pairs(a: Tensor, b: Tensor) -> float:
    return _squared_mmd(a, b, *((x @ y.T).div_(x.shape[1]).add_(1).pow_(3).sum() for x, y in ((a, a), (b, b), (a, b))))


def _kid_by_moments(a: Tensor, b: Tensor) -> float:
    first, second = _third_moments(a), _third_moments(b)
    return _squared_mmd(a, b, first @ first, second @ second, first @ second)


def _third_moments(x: Tensor) -> Tensor:
    """Return the third moments of z = (x / sqrt(d), 1), whose dot product sums the kernel (z'z)^3 over two sets."""
    z = torch.cat([x / math.sqrt(x.shape[1]), torch.ones_like(x[:, :1])], dim=1)
    sums = z.new_zeros(z.shape[1], z.shape[1] ** 2)
    for rows in z.split(BLOCK):
        sums += rows.T @ (rows[:, :, None] * rows[:, None]).flatten(1)
    return sums.flatten()


def _squared_mmd(a: Tensor, b: Tensor, within_a: Tensor, within_b: Tensor, across: Tensor) -> float:
    """Return the unbiased squared MMD from the kernel's sums over all pairs, by removing the diagonal terms."""
    first, second = (
        (total - ((x.square().mean(1) + 1) ** 3).sum()) / (len(x) * (len(x) - 1))
        for x, total in ((a, within_a), (b, within_b))
    )
    return float(first + second - 2 * across / (len(a) * len(b)))


def covered(a: Tensor, b: Tensor) -> float:
    """Return the fraction of a that lies within the k-nearest-neighbour radius of some vector of b, with k = 3.

    With samples as a and data as b this is precision, and the other way round it is recall.
    """

    def exact(a: Tensor, b: Tensor) -> float:
        radii = torch.cdist(b, b).topk(NEIGHBOURS + 1, largest=False).values[:, -1]
        return float((torch.cdist(a, b) <= radii).any(1).double().mean())

    return _over_blocks(exact, a, b)


def marginal_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return each column's 1-Wasserstein distance in standard deviations of b, [d]. The sets must be of equal size."""
    first, second = (torch.from_numpy(np.sort(x.numpy(), axis=0)) for x in (a, b))  # many times quicker than torch's
    return ((first - second).abs().mean(0) / b.std(0)).nan_to_num(0, 0)


def correlation_errors(a: Tensor, b: Tensor) -> Tensor:
    """Return the absolute difference between a's and b's correlation for each pair of columns, [d (d - 1) / 2]."""
    difference = a.T.double().corrcoef().nan_to_num(0) - b.T.double().corrcoef().nan_to_num(0)
    return difference.abs()[tuple(torch.triu_indices(a.shape[1], a.shape[1], 1))]
