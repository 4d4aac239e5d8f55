"""The sliced Wasserstein distance, which compares examples of any shape without a pretrained network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

DIRECTIONS = 256
PATCH_SIDE = 5
MAX_PATCHES = 2**14
#: By the number of axes that are pooled.
AVERAGE_POOLS = {1: functional.avg_pool1d, 2: functional.avg_pool2d, 3: functional.avg_pool3d}


def sliced_wasserstein(a: Tensor, b: Tensor) -> float:
    """The mean 1-Wasserstein distance between projections of a and b, [N, d] each, onto fixed random unit directions.

    Rabin et al. 2011, "Wasserstein barycenter and its application to texture mixing".
    """
    directions = torch.randn(a.shape[1], DIRECTIONS, generator=torch.Generator().manual_seed(0))
    directions = functional.normalize(directions, dim=0).to(a)
    sorted_a = np.sort((directions.T @ a.T).numpy())  # many times quicker than torch's sort
    sorted_b = np.sort((directions.T @ b.T).numpy())
    return float(np.abs(sorted_a - sorted_b).mean())


def distance(a: Tensor, b: Tensor) -> float:
    """The sliced Wasserstein distance between two sets [N, C, *size] of standardised examples.

    A projection of very many values is nearly Gaussian, however poor the example. So examples that hold a patch are
    compared by their patches, at each scale of a pyramid, and the distances are averaged.
    """
    if not _holds_a_patch(a):
        return sliced_wasserstein(a.flatten(1), b.flatten(1))
    pool = AVERAGE_POOLS[len(a.shape[2:])]
    distances = []
    while _holds_a_patch(a):
        distances.append(sliced_wasserstein(_patches(a), _patches(b)))
        a = pool(a, 2)
        b = pool(b, 2)
    return sum(distances) / len(distances)


def _holds_a_patch(x: Tensor) -> bool:
    return min(x.shape[2:], default=0) >= PATCH_SIDE


def _patches(x: Tensor) -> Tensor:
    """[N, C, *size] -> [patches, C side^axes], at random positions that depend only on the shape."""
    axes = len(x.shape[2:])
    for axis in range(2, 2 + axes):
        x = x.unfold(axis, PATCH_SIDE, 1)
    x = x.movedim(1, 1 + axes)  # [N, *positions, C, *patch]
    places = x.shape[: 1 + axes]
    count = min(MAX_PATCHES, 8 * places.numel())
    generator = torch.Generator().manual_seed(0)
    indices = tuple(torch.randint(length, (count,), generator=generator) for length in places)
    return x[indices].flatten(1)
