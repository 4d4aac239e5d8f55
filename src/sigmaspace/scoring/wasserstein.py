"""The sliced Wasserstein distance, which compares examples of any shape without a pretrained network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

DIRECTIONS = 256
PATCH_SIDE = 5
MAX_PATCHES = 2**14


def sliced_wasserstein(a: Tensor, b: Tensor) -> float:
    """Return the mean 1-Wasserstein distance between projections onto fixed random unit directions.

    `a` and `b` are [N, d] (Rabin et al. 2011).
    """
    directions = torch.randn(a.shape[1], DIRECTIONS, generator=torch.Generator().manual_seed(0))
    directions = functional.normalize(directions, dim=0).to(a)
    first, second = (np.sort((directions.T @ rows.T).numpy()) for rows in (a, b))  # many times quicker than torch's
    return float(np.abs(first - second).mean())


def distance(a: Tensor, b: Tensor) -> float:
    """Return the sliced Wasserstein distance between two sets [N, C, *size] of standardised examples.

    A projection of a whole image is nearly Gaussian, however poor the image. So spatial data is compared by small
    patches at each scale of an image pyramid, and the distances are averaged.
    """
    if a.ndim == 2 or min(a.shape[2:]) < PATCH_SIDE:
        return sliced_wasserstein(a.flatten(1), b.flatten(1))
    pool = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[a.ndim - 3]
    distances = []
    while min(a.shape[2:]) >= PATCH_SIDE:
        distances.append(sliced_wasserstein(_patches(a), _patches(b)))
        a, b = pool(a, 2), pool(b, 2)
    return sum(distances) / len(distances)


def _patches(x: Tensor) -> Tensor:
    """Extract [patches, C side^rank] from [N, C, *size], at positions that depend only on the shape."""
    rank, generator = x.ndim - 2, torch.Generator().manual_seed(0)
    for axis in range(2, 2 + rank):
        x = x.unfold(axis, PATCH_SIDE, 1)
    x = x.movedim(1, 1 + rank)
    count = min(MAX_PATCHES, 8 * x.shape[: 1 + rank].numel())
    positions = [torch.randint(length, (count,), generator=generator) for length in x.shape[: 1 + rank]]
    return x[tuple(positions)].flatten(1)
