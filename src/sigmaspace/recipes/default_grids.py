"""Grids: the noise levels at which a sampler stops. Two of them have constants that were fitted to benchmarks."""

import math
from dataclasses import dataclass

from torch import Tensor

from sigmaspace.maths.grids import IDDPM, VE, VP, Geometric, Grid, Karras, Listed, Uniform
from sigmaspace.registry import register

__all__ = ["IDDPM", "VE", "VP", "Budget", "Geometric", "Grid", "Karras", "Listed", "Pictures", "Rho", "Uniform"]

#: The earlier name of `Karras`.
Rho = Karras


@register("budget")
@dataclass(frozen=True)
class Budget(Grid):
    """Nearly geometric, and stopping higher the fewer steps there are. It suits images of about unit size.

    Fine detail is worth a step only once the coarse has enough, so the last level is 0.72 with five
    steps, 0.15 with ten and 0.03 with twenty. The first steps, where the ODE is straightest, are longest.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        steps = len(ramp)
        last = max(min(0.72 * (max(steps, 4) / 5) ** -2.3, sigma_max / 2), sigma_min)
        return Geometric().levels(ramp + 0.42 * min(10 / steps, 1) ** 0.5 * ramp * (1 - ramp), last, sigma_max)


@register("pictures")
@dataclass(frozen=True)
class Pictures(Grid):
    """The rho grid with the low exponent that suits stochastic sampling of pictures, whose fine levels need few steps.

    A higher top, or under twenty steps, raises the exponent, so that the last steps do not grow too long.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        rho = max(0.53 * math.log(sigma_max), 2) * max(20 / len(ramp), 1) ** 0.3
        return Karras(rho).levels(ramp, sigma_min, sigma_max)
