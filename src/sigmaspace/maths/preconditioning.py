"""Prediction types: what a network's output means.

With x = y + sigma noise, every type is D(x; sigma) = c_skip x + c_out F(c_in x; c_noise) (Karras et
al. 2022, arXiv 2206.00364, equation 7). This is the only place where one is converted to another.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from sigmaspace.errors import require_positive
from sigmaspace.maths import schedules
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.tensors import levels_for, per_example
from sigmaspace.registry import register

__all__ = [
    "EDM",
    "X0",
    "Clean",
    "Epsilon",
    "Flow",
    "FlowToData",
    "Noise",
    "Preconditioning",
    "ScaledScore",
    "Score",
    "V",
]


class Preconditioning:
    """Four coefficients, each an elementwise function of sigma alone."""

    kind: ClassVar[str] = "preconditioning"

    def c_skip(self, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        raise NotImplementedError

    def c_in(self, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma.log() / 4

    def to_denoised(self, prediction: Tensor, x: Tensor, sigma: Tensor | float) -> Tensor:
        """D = c_skip x + c_out F. `prediction` and the unscaled `x` are [B, ...]; sigma is [B]."""
        sigma = per_example(levels_for(sigma, x), x)
        return self.c_skip(sigma) * x + self.c_out(sigma) * prediction

    def from_denoised(self, denoised: Tensor, x: Tensor, sigma: Tensor | float) -> Tensor:
        """F = (D - c_skip x) / c_out: any denoiser's output, read as this type."""
        sigma = per_example(levels_for(sigma, x), x)
        return (denoised - self.c_skip(sigma) * x) / self.c_out(sigma)

    def target(self, y: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
        """The F that gives D = y at x = y + sigma noise, computed without subtracting x from y."""
        sigma = per_example(sigma, y)
        skip = self.c_skip(sigma)
        return ((1 - skip) * y - skip * sigma * noise) / self.c_out(sigma)


@register("edm")
@dataclass(frozen=True)
class EDM(Preconditioning):
    """Gives F's input and target unit variance, for data whose root mean square is `sigma_data`."""

    sigma_data: float = 0.5

    def __post_init__(self) -> None:
        require_positive(sigma_data=self.sigma_data)

    def c_skip(self, sigma: Tensor) -> Tensor:
        return self.sigma_data**2 / (sigma**2 + self.sigma_data**2)

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma * self.sigma_data * self.c_in(sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return (sigma**2 + self.sigma_data**2).rsqrt()


@register("scaled-score")
@dataclass(frozen=True)
class ScaledScore(Preconditioning):
    """F = sigma times the score of the unscaled state, as VE networks predict."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma

    def c_noise(self, sigma: Tensor) -> Tensor:
        return (sigma / 2).log()


@dataclass(frozen=True)
class OnSchedule(Preconditioning):
    """A type whose network sees the state of the process that it was trained on: c_in = s.

    c_noise is `time_scale` times that process's time, or ln(sigma) / 4 if there is no `time_scale`.
    """

    schedule: Schedule = field(default_factory=schedules.VP)
    time_scale: float | None = None

    def c_in(self, sigma: Tensor) -> Tensor:
        return self.schedule.scale(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        if self.time_scale is None:
            return super().c_noise(sigma)
        return self.time_scale * self.schedule.timestep(sigma)


@register("clean", standard_name="x0", context=["schedule"])
class X0(OnSchedule):
    """F = y."""

    def c_skip(self, sigma: Tensor) -> Tensor:
        return torch.zeros_like(sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma)


@register("noise", standard_name="epsilon", context=["schedule"])
class Epsilon(OnSchedule):
    """F = noise (Ho et al. 2020, arXiv 2006.11239)."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return -sigma


@register("score", context=["schedule"])
class Score(OnSchedule):
    """F = the score of the scaled state s x, which by Tweedie's formula is (D - x) / (s sigma^2)."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return self.schedule.scale(sigma) * sigma**2


@register("v", context=["schedule"])
class V(OnSchedule):
    """F = c noise - sigma c y, c = 1 / sqrt(1 + sigma^2) (Salimans and Ho 2022). The schedule gives only the time."""

    def c_skip(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma**2)

    def c_out(self, sigma: Tensor) -> Tensor:
        return -sigma * self.c_in(sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return (1 + sigma**2).rsqrt()


@register("flow", context=["schedule"])
@dataclass(frozen=True)
class Flow(OnSchedule):
    """F = noise - y, the straight path's velocity from data to noise. The schedule gives only the time."""

    schedule: Schedule = field(default_factory=schedules.Flow)

    def c_skip(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        return -sigma / (1 + sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma)


@register("flow-to-data", context=["schedule"])
class FlowToData(Flow):
    """F = y - noise, the same velocity on the opposite clock."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma / (1 + sigma)


#: The earlier names of `X0` and `Epsilon`.
Clean, Noise = X0, Epsilon
