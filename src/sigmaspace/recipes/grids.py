"""Grids: the decreasing noise levels that a sampler steps through.

Beside those of the literature there are `Budget` and `Pictures`, whose constants were fitted to benchmarks.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from sigmaspace.maths.grids import IDDPM, VE, VP, Geometric, Grid, Karras, Listed, LogNormal, Trailing, Uniform
from sigmaspace.registry import register

__all__ = [
    "IDDPM",
    "VE",
    "VP",
    "Budget",
    "Geometric",
    "Grid",
    "Karras",
    "Listed",
    "LogNormal",
    "Pictures",
    "Trailing",
    "Uniform",
]


@register("budget")
@dataclass(frozen=True)
class Budget(Grid):
    """A nearly geometric grid for few-step sampling, whose lowest noise level rises as the steps get fewer.

    It suits images with values of order 1. Fine detail is worth a step only once the coarse structure has enough, so
    the last nonzero noise level is 0.72 with five steps, 0.15 with ten and 0.03 with twenty. The first steps, where the
    ODE's trajectories are straightest, are the longest.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        steps = len(ramp)
        affordable = 0.72 * (max(steps, 4) / 5) ** -2.3
        last = max(min(affordable, sigma_max / 2), sigma_min)
        bend = 0.42 * min(10 / steps, 1) ** 0.5
        return Geometric().levels(ramp + bend * ramp * (1 - ramp), last, sigma_max)


@register("pictures")
@dataclass(frozen=True)
class Pictures(Grid):
    """A Karras grid with a low rho, for stochastic sampling of images, which needs few steps at low noise.

        rho = max(0.53 ln(sigma_max), 2) max(20 / steps, 1)^0.3

    rho grows with sigma_max, and below twenty steps, so that the last steps do not become too long.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        rho = max(0.53 * math.log(sigma_max), 2) * max(20 / len(ramp), 1) ** 0.3
        return Karras(rho).levels(ramp, sigma_min, sigma_max)


@register("posterior")
class Posterior(Grid):
    """A geometric grid whose first steps are longer, since a measurement settles the coarse structure.

    Its exponent was fitted to benchmarks.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return Geometric().levels(ramp**0.75, sigma_min, sigma_max)
