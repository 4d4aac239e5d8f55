"""The published forward processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.calculus import interpolate, smooth_interpolate
from sigmaspace.maths.schedules.base import Schedule
from sigmaspace.registry import register


@register("edm")
@dataclass(frozen=True)
class EDM(Schedule):
    """sigma = t, s = 1 (Karras et al. 2022, arXiv 2206.00364)."""

    t_min: float = 0.002
    t_max: float = 80.0
    unbounded = True

    def sigma(self, t: Tensor) -> Tensor:
        return t

    def time(self, sigma: Tensor) -> Tensor:
        return sigma


@register("ve")
@dataclass(frozen=True)
class VE(Schedule):
    """Variance exploding: sigma = sqrt(t), s = 1 (Song et al. 2021, on the clock of EDM's Table 1)."""

    t_min: float = 0.02**2
    t_max: float = 100.0**2
    unbounded = True

    def sigma(self, t: Tensor) -> Tensor:
        return t.sqrt()

    def time(self, sigma: Tensor) -> Tensor:
        return sigma**2


@register("flow")
@dataclass(frozen=True)
class Flow(Schedule):
    """Flow matching's straight path x = (1 - t) y + t noise: s = 1 - t, sigma = t / (1 - t)."""

    t_min: float = 1e-3
    t_max: float = 0.999
    unbounded = True

    def s(self, t: Tensor) -> Tensor:
        return 1 - t

    def sigma(self, t: Tensor) -> Tensor:
        return t / (1 - t)

    def time(self, sigma: Tensor) -> Tensor:
        return sigma / (1 + sigma)

    def scale(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma)


class VariancePreserving(Schedule):
    """s = 1 / sqrt(1 + sigma^2), which keeps data of unit variance at unit variance."""

    def s(self, t: Tensor) -> Tensor:
        return self.scale(self.sigma(t))

    def scale(self, sigma: Tensor) -> Tensor:
        return (1 + sigma**2).rsqrt()


@dataclass(frozen=True)
class LinearBeta(Schedule):
    """beta(t) = beta_d t + beta_min, whose integral is B(t), and s = exp(-B / 2)."""

    beta_d: float = 19.9
    beta_min: float = 0.1
    t_min: float = 1e-5
    unbounded = True

    def s(self, t: Tensor) -> Tensor:
        return (-self._integral(t) / 2).exp()

    def _integral(self, t: Tensor) -> Tensor:
        return self.beta_d * t**2 / 2 + self.beta_min * t

    def _time_of_integral(self, integral: Tensor) -> Tensor:
        # The form of the quadratic's root that does not cancel near zero.
        root = self.beta_min + (self.beta_min * self.beta_min + 2 * self.beta_d * integral).sqrt()
        return 2 * integral / root.clamp(min=torch.finfo(root.dtype).tiny)


@register("vp")
class VP(LinearBeta, VariancePreserving):
    """DDPM in continuous time: sigma = sqrt(exp(B) - 1) (Song et al. 2021, arXiv 2011.13456)."""

    def sigma(self, t: Tensor) -> Tensor:
        return self._integral(t).expm1().sqrt()

    def time(self, sigma: Tensor) -> Tensor:
        return self._time_of_integral((sigma**2).log1p())


@register("sub-vp")
@dataclass(frozen=True)
class SubVP(LinearBeta):
    """VP's scale with less noise: sigma = 2 sinh(B / 2) (Song et al. 2021, arXiv 2011.13456)."""

    t_min: float = 1e-3

    def sigma(self, t: Tensor) -> Tensor:
        return 2 * (self._integral(t) / 2).sinh()

    def time(self, sigma: Tensor) -> Tensor:
        return self._time_of_integral(2 * (sigma / 2).asinh())


@register("cosine")
@dataclass(frozen=True)
class Cosine(VariancePreserving):
    """s = cos(a(t)) / cos(a(0)), a = (pi / 2) (t + offset) / (1 + offset) (Nichol and Dhariwal 2021).

    sigma is infinite at t = 1, so the range stops at `t_max`, where it is 80.
    """

    offset: float = 0.008
    t_min: float = 1e-4
    t_max: float = 0.992
    unbounded = True

    def __post_init__(self) -> None:
        if not self.offset > -1:
            raise InputError(f"The cosine schedule's offset must be above -1, not {self.offset}.")

    def sigma(self, t: Tensor) -> Tensor:
        # cos^2 a(0) - cos^2 a(t), as a product that does not cancel near zero.
        rate = math.pi / 2 / (1 + self.offset)
        return ((rate * t).sin() * (rate * (t + 2 * self.offset)).sin()).sqrt() / (rate * (1 - t)).sin()

    def time(self, sigma: Tensor) -> Tensor:
        rate = math.pi / 2 / (1 + self.offset)
        sin, cos = math.sin(rate * self.offset), math.cos(rate * self.offset)
        # tan(a(t) - a(0)), from tan a(t) = root / cos.
        root = (sigma**2 + sin**2).sqrt()
        return torch.atan2(cos * sigma**2, (root + sin) * (cos**2 + root * sin)) / rate


@register("table")
@dataclass(frozen=True)
class Table(VariancePreserving):
    """DDPM's discrete process: 1 + sigma_i^2 = 1 / product of (1 - beta_j) for j <= i (Ho et al. 2020).

    Time is the index i, and index 0 is already noisy. Between entries the clock is smooth, since
    corners would cost Heun its order, while a network's timestep is linear in ln(sigma), as is usual.
    """

    betas: Sequence[float]
    t_min = 0.0

    def __post_init__(self) -> None:
        betas = tuple(float(beta) for beta in self.betas)
        if len(betas) < 2:
            raise InputError(f"A table needs at least two betas, not {len(betas)}.")
        for index, beta in enumerate(betas):
            if not 0 < beta < 1:
                raise InputError(f"Every beta must lie strictly between 0 and 1, but beta {index} is {beta}.")
        object.__setattr__(self, "betas", betas)
        object.__setattr__(self, "t_max", len(betas) - 1.0)

    @cached_property
    def sigmas(self) -> Tensor:
        """The table's levels, rising, in float64."""
        with torch.inference_mode(False):
            return (-torch.tensor(self.betas, dtype=torch.float64)).log1p().cumsum(0).neg().expm1().sqrt()

    def sigma(self, t: Tensor) -> Tensor:
        return smooth_interpolate(t, self.sigmas.log()).exp()

    def timestep(self, sigma: Tensor) -> Tensor:
        return interpolate(sigma.log(), self.sigmas.log(), torch.arange(len(self.betas)))


@register("iddpm")
@dataclass(frozen=True)
class IDDPM(Table):
    """The cosine table: beta_i = 1 - max(a_(i+1) / a_i, c1), a_i = sin^2(pi (M - i) / (2 M (1 + c2))).

    Entry i is EDM's u_j with j = M - 1 - i (Karras et al. 2022, Table 1), and M is `size`.
    """

    betas: Sequence[float] = field(init=False, repr=False)
    size: int = 1000
    c1: float = 0.001
    c2: float = 0.008

    def __post_init__(self) -> None:
        require_positive(size=self.size, c1=self.c1)
        remaining = torch.arange(self.size, -1, -1, dtype=torch.float64)
        signal = (math.pi * remaining / (2 * self.size * (1 + self.c2))).sin() ** 2
        object.__setattr__(self, "betas", 1 - (signal[1:] / signal[:-1]).clamp(min=self.c1))
        super().__post_init__()
