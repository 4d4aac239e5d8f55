"""Distributions of the noise level during training, p(sigma)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.schedules import Schedule, Table
from sigmaspace.registry import create_named_fields, register

__all__ = ["Density", "Discrete", "LogNormal", "LogUniform", "Uniform"]


class Density:
    """Base class for distributions of the training noise level.

    A subclass defines the quantile function rather than a sampler, so that a batch's draws can be stratified.
    """

    kind: ClassVar[str] = "density"

    def quantile(self, u: Tensor) -> Tensor:
        """Return the noise level at quantile u (the inverse CDF), elementwise for u in [0, 1]."""
        raise NotImplementedError


@register("log-normal", context=["mean", "std"])
@dataclass(frozen=True)
class LogNormal(Density):
    """EDM's log-normal distribution of noise levels, ln(sigma) ~ N(mean, std^2).

    See Karras et al. 2022 (arXiv 2206.00364), where the parameters are P_mean and P_std. In flow matching's time, t =
    sigma / (1 + sigma), this is the logit-normal distribution.
    """

    mean: float = -1.2
    std: float = 1.2

    def __post_init__(self) -> None:
        require_positive(std=self.std)

    def quantile(self, u: Tensor) -> Tensor:
        return (self.mean + self.std * math.sqrt(2) * (2 * u - 1).clamp(-1 + 1e-6, 1 - 1e-6).erfinv()).exp()


@register("log-uniform", context=["sigma_min", "sigma_max"])
@dataclass(frozen=True)
class LogUniform(Density):
    """A distribution in which ln(sigma) is uniform from `sigma_min` to `sigma_max`."""

    sigma_min: float = 0.02
    sigma_max: float = 100.0

    def __post_init__(self) -> None:
        require_positive(sigma_min=self.sigma_min, sigma_max=self.sigma_max)

    def quantile(self, u: Tensor) -> Tensor:
        return self.sigma_min * (u * math.log(self.sigma_max / self.sigma_min)).exp()


@register("uniform", context=["schedule", "sigma_min", "sigma_max"])
@dataclass(frozen=True)
class Uniform(Density):
    """A distribution in which a schedule's time t is uniform.

    It covers the schedule's `sigma_range`, unless `sigma_min` or `sigma_max` replaces one end.
    """

    schedule: Schedule
    sigma_min: float | None = None
    sigma_max: float | None = None

    def __post_init__(self) -> None:
        create_named_fields(self)
        require_positive(sigma_min=self.sigma_min, sigma_max=self.sigma_max)
        if not self._times[0] < self._times[1]:
            raise InputError(
                f"The schedule has no times from sigma = {self.sigma_min} to {self.sigma_max}. Choose sigma_min below "
                "sigma_max, within the schedule's sigma_range."
            )

    def quantile(self, u: Tensor) -> Tensor:
        first, last = self._times
        return self.schedule.sigma(first + u * (last - first))

    @cached_property
    def _times(self) -> list[float]:
        low, high = self.schedule.sigma_range
        ends = torch.tensor([self.sigma_min or low, self.sigma_max or high], dtype=torch.float64)
        return self.schedule.time(ends).tolist()


@register("discrete", context=["schedule", "sigma_min", "sigma_max"])
class Discrete(Uniform):
    """A uniform distribution over the integer timesteps of a `Table` schedule, as in DDPM."""

    def __post_init__(self) -> None:
        create_named_fields(self)
        if not isinstance(self.schedule, Table):
            raise InputError("The discrete density needs a table for its schedule, such as iddpm or a file of betas.")
        super().__post_init__()

    def quantile(self, u: Tensor) -> Tensor:
        first = math.ceil(self._times[0] - 1e-6)
        last = math.floor(self._times[1] + 1e-6)
        return self.schedule.sigma((first + u * (last - first + 1)).floor().clamp(max=last))
