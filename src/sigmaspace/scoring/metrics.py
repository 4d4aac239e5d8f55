"""Distances between two sets of feature vectors, a [N, d] and b [M, d]."""

import math

import torch
from torch import Tensor

NEIGHBOURS = 3
ROWS_AT_A_TIME = 1024


def frechet(a: Tensor, b: Tensor) -> float:
    """|m_a - m_b|^2 + tr(C_a + C_b - 2 sqrt(C_a C_b)), between Gaussians fitted to each set.

    With C = R'R, the last trace is the sum of the singular values of R_a R_b'. That needs no matrix
    square root, so it stays exact with fewer vectors than features.
    """
    a, b = a.double(), b.double()
    first, second = (torch.linalg.qr(x - x.mean(0), "r").R / math.sqrt(len(x) - 1) for x in (a, b))
    spread = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return float(((a.mean(0) - b.mean(0)).square().sum() + spread).clamp(min=0))


def kernel(a: Tensor, b: Tensor) -> float:
    """The unbiased squared maximum mean discrepancy under k(x, y) = (x'y / d + 1)^3. It can fall below zero."""

    def mean(x: Tensor, y: Tensor) -> Tensor:
        total = torch.stack([((rows @ y.T / x.shape[1] + 1) ** 3).sum() for rows in x.split(ROWS_AT_A_TIME)]).sum()
        if x is y:
            return (total - ((x.square().mean(1) + 1) ** 3).sum()) / (len(x) * (len(x) - 1))
        return total / (len(x) * len(y))

    a, b = a.to(torch.float64, copy=True), b.double()
    return float(mean(a, a) + mean(b, b) - 2 * mean(a, b))


def covered(a: Tensor, b: Tensor) -> float:
    """The share of a that lies nearer to some vector of b than that vector's third neighbour in b does.

    With a for samples and b for data this is precision, and the other way round it is recall.
    """
    a, b = a.double(), b.double()
    radii = torch.cat([torch.cdist(rows, b).kthvalue(NEIGHBOURS + 1).values for rows in b.split(ROWS_AT_A_TIME)])
    return float(
        torch.cat([(torch.cdist(rows, b) <= radii).any(1) for rows in a.split(ROWS_AT_A_TIME)]).double().mean()
    )


def marginal_distances(a: Tensor, b: Tensor) -> Tensor:
    """Each column's 1-Wasserstein distance, in standard deviations of b: [d]. The sets are of one size."""
    return ((a.sort(0).values - b.sort(0).values).abs().mean(0) / b.std(0)).nan_to_num(0, 0)


def correlation_errors(a: Tensor, b: Tensor) -> Tensor:
    """How far each pair of columns' correlation in a is from that in b: [d (d - 1) / 2]."""
    difference = a.T.double().corrcoef().nan_to_num(0) - b.T.double().corrcoef().nan_to_num(0)
    return difference.abs()[tuple(torch.triu_indices(a.shape[1], a.shape[1], 1))]
