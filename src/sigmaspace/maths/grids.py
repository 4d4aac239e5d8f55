"""Where a sampler stops: falling noise levels, as plain tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_at_most, require_positive
from sigmaspace.maths import schedules
from sigmaspace.maths.schedules import Schedule
from sigmaspace.registry import register

MOST_STEPS = 1_000_000


class Grid:
    """`grid(steps, sigma_min, sigma_max)` is `steps` falling levels and then zero: float64, [steps + 1]."""

    kind: ClassVar[str] = "grid"

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        """The level at each point of a ramp, from sigma_max at 0 to sigma_min at 1."""
        raise NotImplementedError

    def __call__(self, steps: int, sigma_min: float = 0.002, sigma_max: float = 80.0) -> Tensor:
        require_positive(steps=steps, sigma_min=sigma_min, sigma_max=sigma_max)
        require_at_most(MOST_STEPS, steps=steps)
        if sigma_min >= sigma_max:
            raise InputError(f"sigma_min ({sigma_min:.4g}) must be below sigma_max ({sigma_max:.4g}).")
        levels = self.levels(torch.linspace(0, 1, steps, dtype=torch.float64), sigma_min, sigma_max)
        if not (levels.diff() < 0).all():
            raise InputError(
                f"The grid {type(self).__name__} has fewer than {steps} distinct levels from "
                f"{sigma_max:.4g} to {sigma_min:.4g}. Take fewer steps, or another grid."
            )
        return torch.cat([levels, levels.new_zeros(1)])


@register("rho", standard_name="karras")
@dataclass(frozen=True)
class Karras(Grid):
    """Even in sigma^(1/rho) (Karras et al. 2022, arXiv 2206.00364, equation 5)."""

    rho: float = 7.0

    def __post_init__(self) -> None:
        require_positive(rho=self.rho)

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return sigma_max * (1 - ramp + ramp * (sigma_min / sigma_max) ** (1 / self.rho)) ** self.rho


@register("geometric")
@dataclass(frozen=True)
class Geometric(Grid):
    """Even in ln(sigma)."""

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return sigma_max * (ramp * math.log(sigma_min / sigma_max)).exp()


@register("ve")
class VE(Geometric):
    """Table 1's VE grid is geometric in t = sigma^2, and so in sigma."""


@register("uniform", context=["schedule"])
@dataclass(frozen=True)
class Uniform(Grid):
    """Even in a schedule's time."""

    schedule: Schedule

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        first, last = self.schedule.time(ramp.new_tensor([sigma_max, sigma_min]))
        return self.schedule.sigma(torch.lerp(first, last, ramp))


@register("vp")
@dataclass(frozen=True)
class VP(Grid):
    """Even in the time of the linear VP schedule."""

    beta_d: float = 19.9
    beta_min: float = 0.1

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return Uniform(schedules.VP(self.beta_d, self.beta_min)).levels(ramp, sigma_min, sigma_max)


@register("iddpm")
@dataclass(frozen=True)
class IDDPM(Grid):
    """Evenly spaced entries of the iDDPM table, among those inside the range."""

    size: int = 1000

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        table = schedules.IDDPM(self.size).sigmas.flip(0)
        inside = table[(table >= sigma_min * (1 - 1e-9)) & (table <= sigma_max * (1 + 1e-9))]
        if not len(inside):
            raise InputError(f"The iDDPM table has no level from {sigma_max:.4g} to {sigma_min:.4g}. Widen the range.")
        return inside[(ramp * (len(inside) - 1) + 0.5).floor().long()]


@register("list")
@dataclass(frozen=True)
class Listed(Grid):
    """A user's own falling levels. The final zero may be left out."""

    sigmas: Sequence[float]

    def __post_init__(self) -> None:
        sigmas = [float(sigma) for sigma in self.sigmas]
        sigmas = sigmas[:-1] if sigmas[-1:] == [0] else sigmas
        if not sigmas or not all(high > low for high, low in pairwise([math.inf, *sigmas, 0])):
            raise InputError(f"A list of levels must be positive and fall strictly, unlike {sigmas}.")
        object.__setattr__(self, "sigmas", tuple(sigmas))

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        if len(ramp) != len(self.sigmas):
            raise InputError(f"A list of {len(self.sigmas)} levels cannot make {len(ramp)} steps. Leave out the count.")
        return ramp.new_tensor(self.sigmas)
