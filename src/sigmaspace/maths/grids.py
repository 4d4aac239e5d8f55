"""Grids: the decreasing noise levels that a sampler steps through, also called sigmas or time steps."""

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
from sigmaspace.registry import create_named_fields, register

MAX_STEPS = 1_000_000


class Grid:
    """Base class for the discretisations of the noise level that samplers use.

    A subclass defines `levels`. Call the grid to get the `sigmas` for `sigmaspace.solve`.
    """

    kind: ClassVar[str] = "grid"

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        """Map each point of `ramp` [steps] to a noise level, from sigma_max at 0 to sigma_min at 1."""
        raise NotImplementedError

    def __call__(self, steps: int, sigma_min: float = 0.002, sigma_max: float = 80.0) -> Tensor:
        """Return `steps` decreasing noise levels followed by zero, in float64: [steps + 1]."""
        require_positive(steps=steps, sigma_min=sigma_min, sigma_max=sigma_max)
        require_at_most(MAX_STEPS, steps=steps)
        if sigma_min >= sigma_max:
            raise InputError(f"sigma_min ({sigma_min:.4g}) must be below sigma_max ({sigma_max:.4g}).")
        levels = self.levels(torch.linspace(0, 1, steps, dtype=torch.float64), sigma_min, sigma_max)
        if not (levels.diff() < 0).all():
            raise InputError(
                f"The grid {type(self).__name__} has fewer than {steps} distinct noise levels from {sigma_max:.4g} to "
                f"{sigma_min:.4g}. Use fewer steps, or another grid."
            )
        return torch.cat([levels, levels.new_zeros(1)])


@register("karras")
@dataclass(frozen=True)
class Karras(Grid):
    """The Karras grid of EDM, which is uniform in sigma^(1/rho).

        sigma_i = (sigma_max^(1/rho) + i / (N - 1) (sigma_min^(1/rho) - sigma_max^(1/rho)))^rho

    See Karras et al. 2022 (arXiv 2206.00364), equation 5. This is `get_sigmas_karras` in k-diffusion and
    `use_karras_sigmas` in diffusers.
    """

    rho: float = 7.0

    def __post_init__(self) -> None:
        require_positive(rho=self.rho)

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return sigma_max * (1 - ramp + ramp * (sigma_min / sigma_max) ** (1 / self.rho)) ** self.rho


@register("geometric")
@dataclass(frozen=True)
class Geometric(Grid):
    """A grid that is uniform in ln(sigma), and so in log-SNR.

    This is `get_sigmas_exponential` in k-diffusion and `use_exponential_sigmas` in diffusers.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return sigma_max * (ramp * math.log(sigma_min / sigma_max)).exp()


@register("ve")
class VE(Geometric):
    """The variance-exploding (VE) grid of Karras et al. 2022, Table 1, which is the same as `Geometric`."""


@register("uniform", context=["schedule"])
@dataclass(frozen=True)
class Uniform(Grid):
    """A grid that is uniform in the time t of a given schedule."""

    schedule: Schedule

    def __post_init__(self) -> None:
        create_named_fields(self)

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        first, last = self.schedule.time(ramp.new_tensor([sigma_max, sigma_min]))
        return self.schedule.sigma(torch.lerp(first, last, ramp))


@register("trailing", context=["schedule"])
class Trailing(Uniform):
    """A grid that is uniform in a schedule's time, with the last step to zero as long as the others.

    It suits a few steps of a flow, where `Uniform` would spend one of them at sigma_min. This is diffusers'
    `timestep_spacing="trailing"`.
    """

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return super().levels(ramp * (1 - 1 / len(ramp)), sigma_min, sigma_max)


@register("vp")
@dataclass(frozen=True)
class VP(Grid):
    """The variance-preserving (VP) grid, which is uniform in the time of the linear-beta VP schedule."""

    beta_d: float = 19.9
    beta_min: float = 0.1

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        return Uniform(schedules.VP(self.beta_d, self.beta_min)).levels(ramp, sigma_min, sigma_max)


@register("iddpm")
@dataclass(frozen=True)
class IDDPM(Grid):
    """A grid of evenly spaced timesteps of the iDDPM cosine table, among those from sigma_min to sigma_max."""

    size: int = 1000

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        table = schedules.IDDPM(self.size).sigmas.flip(0)
        inside = table[(table >= sigma_min * (1 - 1e-9)) & (table <= sigma_max * (1 + 1e-9))]
        if not len(inside):
            raise InputError(
                f"The iDDPM table has no noise level from {sigma_max:.4g} to {sigma_min:.4g}. Lower sigma_min or raise "
                "sigma_max."
            )
        nearest = (ramp * (len(inside) - 1) + 0.5).floor().long()
        return inside[nearest]


@register("list")
@dataclass(frozen=True)
class Listed(Grid):
    """A grid of explicitly listed, strictly decreasing noise levels, with or without the final zero."""

    sigmas: Sequence[float]

    def __post_init__(self) -> None:
        sigmas = [float(sigma) for sigma in self.sigmas]
        if sigmas and sigmas[-1] == 0:
            sigmas.pop()
        if not sigmas or not all(high > low for high, low in pairwise([math.inf, *sigmas, 0])):
            raise InputError(f"A list of noise levels must be positive and strictly decreasing, unlike {sigmas}.")
        object.__setattr__(self, "sigmas", tuple(sigmas))

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        if len(ramp) != len(self.sigmas):
            raise InputError(
                f"A list of {len(self.sigmas)} noise levels cannot make {len(ramp)} steps. Omit the number of steps, "
                "which the list determines."
            )
        return ramp.new_tensor(self.sigmas)


@register("log-normal")
@dataclass(frozen=True)
class LogNormal(Grid):
    """A grid of evenly spaced quantiles of ln(sigma) ~ N(mean, std^2), which takes its shortest steps near the mean."""

    mean: float = -1.8
    std: float = 2.0

    def __post_init__(self) -> None:
        require_positive(std=self.std)

    def levels(self, ramp: Tensor, sigma_min: float, sigma_max: float) -> Tensor:
        ends = ramp.new_tensor([sigma_max, sigma_min])
        first, last = torch.special.ndtr((ends.log() - self.mean) / self.std)
        levels = (self.mean + self.std * torch.special.ndtri(torch.lerp(first, last, ramp))).exp()
        return levels.where(ramp < 1, sigma_min).where(ramp > 0, sigma_max)
