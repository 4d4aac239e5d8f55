"""Noise schedules from the literature: EDM, VE, VP, sub-VP, cosine, flow matching and discrete DDPM."""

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
    """EDM's noise schedule, sigma(t) = t and s(t) = 1.

    See Karras et al. 2022 (arXiv 2206.00364).
    """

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
    """The variance-exploding (VE) noise schedule, sigma(t) = sqrt(t) and s(t) = 1.

    This is the process of Song et al. 2021 (arXiv 2011.13456), in the time parameterisation of EDM's Table 1.
    """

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
    """The linear path of flow matching and rectified flow, x = (1 - t) y + t noise.

    As a schedule, it has

        s(t) = 1 - t        sigma(t) = t / (1 - t)
    """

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
    """Base class for variance-preserving schedules, in which s = 1 / sqrt(1 + sigma^2)."""

    def s(self, t: Tensor) -> Tensor:
        return self.scale(self.sigma(t))

    def scale(self, sigma: Tensor) -> Tensor:
        return (1 + sigma**2).rsqrt()


@dataclass(frozen=True)
class LinearBeta(Schedule):
    """Base class for schedules with beta(t) = beta_d t + beta_min and s = exp(-B / 2), where B is beta's integral."""

    beta_d: float = 19.9
    beta_min: float = 0.1
    t_min: float = 1e-5
    unbounded = True

    def s(self, t: Tensor) -> Tensor:
        return (-self._integral(t) / 2).exp()

    def _integral(self, t: Tensor) -> Tensor:
        return self.beta_d * t**2 / 2 + self.beta_min * t

    def _time_of_integral(self, integral: Tensor) -> Tensor:
        # This form of the quadratic formula avoids cancellation near zero.
        root = self.beta_min + (self.beta_min * self.beta_min + 2 * self.beta_d * integral).sqrt()
        return 2 * integral / root.clamp(min=torch.finfo(root.dtype).tiny)


@register("vp")
class VP(LinearBeta, VariancePreserving):
    """The variance-preserving (VP) noise schedule, which is DDPM's linear schedule in continuous time.

        B(t) = beta_d t^2 / 2 + beta_min t
        s(t) = exp(-B / 2)        sigma(t) = sqrt(exp(B) - 1)

    See Song et al. 2021 (arXiv 2011.13456).
    """

    def sigma(self, t: Tensor) -> Tensor:
        return self._integral(t).expm1().sqrt()

    def time(self, sigma: Tensor) -> Tensor:
        return self._time_of_integral((sigma**2).log1p())


@register("sub-vp")
@dataclass(frozen=True)
class SubVP(LinearBeta):
    """The sub-VP noise schedule, which has VP's signal scale and less noise.

        B(t) = beta_d t^2 / 2 + beta_min t
        s(t) = exp(-B / 2)        sigma(t) = 2 sinh(B / 2)

    See Song et al. 2021 (arXiv 2011.13456).
    """

    t_min: float = 1e-3

    def sigma(self, t: Tensor) -> Tensor:
        return 2 * (self._integral(t) / 2).sinh()

    def time(self, sigma: Tensor) -> Tensor:
        return self._time_of_integral(2 * (sigma / 2).asinh())


@register("cosine")
@dataclass(frozen=True)
class Cosine(VariancePreserving):
    """The cosine noise schedule of improved DDPM, in continuous time.

        s(t) = cos(a(t)) / cos(a(0))        a(t) = (pi / 2) (t + offset) / (1 + offset)

    It is variance preserving (Nichol and Dhariwal 2021). Since sigma is infinite at t = 1, the default `t_max` stops
    where sigma is about 80.
    """

    offset: float = 0.008
    t_min: float = 1e-4
    t_max: float = 0.992
    unbounded = True

    def __post_init__(self) -> None:
        if not self.offset > -1:
            raise InputError(f"The cosine schedule's offset must be above -1, not {self.offset}.")

    def sigma(self, t: Tensor) -> Tensor:
        # cos^2 a(0) - cos^2 a(t) is written as a product to avoid cancellation near zero.
        rate = math.pi / 2 / (1 + self.offset)
        return ((rate * t).sin() * (rate * (t + 2 * self.offset)).sin()).sqrt() / (rate * (1 - t)).sin()

    def time(self, sigma: Tensor) -> Tensor:
        rate = math.pi / 2 / (1 + self.offset)
        sin = math.sin(rate * self.offset)
        cos = math.cos(rate * self.offset)
        # tan(a(t) - a(0)), from tan a(t) = root / cos.
        root = (sigma**2 + sin**2).sqrt()
        return torch.atan2(cos * sigma**2, (root + sin) * (cos**2 + root * sin)) / rate


@register("table")
@dataclass(frozen=True)
class Table(VariancePreserving):
    """A discrete variance-preserving noise schedule, given by a table of betas as in DDPM.

        1 / (1 + sigma_i^2) = alpha_bar_i = product of (1 - beta_j) for j <= i

    Time is the index i, and index 0 is already noisy (Ho et al. 2020). Between entries sigma(t) is interpolated
    smoothly, since kinks would cost Heun's method its second order. The network's `timestep` is instead linear in
    ln(sigma) between entries, as is conventional.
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
        """The noise level of each timestep, in increasing order and in float64."""
        with torch.inference_mode(False):
            log_alpha_bar = (-torch.tensor(self.betas, dtype=torch.float64)).log1p().cumsum(0)
            return (-log_alpha_bar).expm1().sqrt()

    def sigma(self, t: Tensor) -> Tensor:
        return smooth_interpolate(t, self.sigmas.log()).exp()

    def timestep(self, sigma: Tensor) -> Tensor:
        return interpolate(sigma.log(), self.sigmas.log(), torch.arange(len(self.betas)))


@register("iddpm")
@dataclass(frozen=True)
class IDDPM(Table):
    """The discrete cosine noise schedule of improved DDPM (iDDPM), with M = `size` timesteps.

        beta_i = 1 - max(a_(i+1) / a_i, c1)        a_i = sin^2(pi (M - i) / (2 M (1 + c2)))

    Entry i is u_j with j = M - 1 - i in Table 1 of Karras et al. 2022 (arXiv 2206.00364).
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
