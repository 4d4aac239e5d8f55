"""A unit Gaussian that is known to lie in an interval, or that is clipped to one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

#: An interval that is further out than this is moved in, since float32 cannot hold its mass.
MAX_TAIL = 4.0
MIN_MASS = 1e-9


class MeanAndVariance(NamedTuple):
    mean: Tensor
    variance: Tensor


def density(z: Tensor) -> Tensor:
    return (-z.square() / 2).exp() / math.sqrt(2 * math.pi)


def mass_below(z: Tensor) -> Tensor:
    return (1 + torch.erf(z / math.sqrt(2))) / 2


def truncated(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the log probability of a unit Gaussian z in [lower, upper], of which one end may be infinite.

    E[z | a < z < b] = (phi(a) - phi(b)) / (Phi(b) - Phi(a))
    """
    # An interval that lies above zero is mirrored, so that only one tail needs care.
    is_above = lower + upper > 0
    far = torch.where(is_above, -upper, lower)
    near = torch.where(is_above, -lower, upper)
    shift = (near + MAX_TAIL).clamp(max=0)
    a = far - shift
    b = near - shift
    mass = (mass_below(b) - mass_below(a)).clamp(min=MIN_MASS)
    mean = ((density(a) - density(b)) / mass).maximum(a).minimum(b) + shift
    return torch.where(is_above, -mean, mean), mass.log() + (b.square() - near.square()) / 2


def rectified(centre: Tensor) -> MeanAndVariance:
    """The moments of max(centre + z, 0), for a unit Gaussian z."""
    inside = mass_below(centre)
    mean = centre * inside + density(centre)
    return MeanAndVariance(mean, (centre * mean + inside - mean.square()).clamp(0, 1))


def drawn_above(bound: Tensor, noise: Tensor) -> Tensor:
    """Turn unit Gaussian noise into draws of a unit Gaussian that is above `bound`, by the inverse of Phi."""
    tail = mass_below(-bound) * mass_below(-noise)
    return (-math.sqrt(2) * torch.erfinv((2 * tail - 1).clamp(-1 + 1e-6, 1 - 1e-6))).maximum(bound)
