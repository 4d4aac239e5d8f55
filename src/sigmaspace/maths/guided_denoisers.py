"""Guidance: denoisers made of other denoisers. Each is D_guide + weight (D_main - D_guide)."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise, sigma_range_of
from sigmaspace.maths.tensors import levels_for, per_example

__all__ = ["Autoguidance", "ClassifierFree", "Interval"]


def _shared_range(*denoisers: Denoise) -> tuple[float, float]:
    lows, highs = zip(*map(sigma_range_of, denoisers), strict=True)
    return max(lows), min(highs)


@dataclass(frozen=True)
class ClassifierFree:
    """The guide is the same denoiser with `null` for its condition (Ho and Salimans 2022, arXiv 2207.12598).

    `null` maps each condition to be dropped to the value that stands for none. Both halves run as
    one batch. A weight of 1 is no guidance.
    """

    denoiser: Denoise
    weight: float
    null: Mapping[str, Tensor | int]

    @property
    def sigma_range(self) -> tuple[float, float]:
        return sigma_range_of(self.denoiser)

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        if missing := self.null.keys() - condition.keys():
            raise InputError(f"Classifier-free guidance needs a condition to guide towards: {', '.join(missing)}.")
        both = {
            name: torch.cat([value, torch.zeros_like(value) + self.null[name] if name in self.null else value])
            for name, value in condition.items()
        }
        main, guide = self.denoiser(torch.cat([x, x]), levels_for(sigma, x).repeat(2), **both).chunk(2)
        return torch.lerp(guide, main, self.weight)


@dataclass(frozen=True)
class Autoguidance:
    """The guide is a weaker model of the same data, so no labels are needed (Karras et al. 2024, arXiv 2406.02507)."""

    denoiser: Denoise
    weight: float
    guide: Denoise

    @property
    def sigma_range(self) -> tuple[float, float]:
        return _shared_range(self.denoiser, self.guide)

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        return torch.lerp(self.guide(x, sigma, **condition), self.denoiser(x, sigma, **condition), self.weight)


@dataclass(frozen=True)
class Interval:
    """`guided` where low < sigma <= high, and `plain` elsewhere (Kynkaanniemi et al. 2024, arXiv 2404.07724).

    It decides at each evaluation, and outside the interval the guide is not run.
    """

    guided: Denoise
    plain: Denoise
    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high:
            raise InputError(f"A guidance interval needs 0 <= low < high, not {self.low} and {self.high}.")

    @property
    def sigma_range(self) -> tuple[float, float]:
        return _shared_range(self.guided, self.plain)

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        inside = torch.as_tensor((self.low < sigma) & (sigma <= self.high))
        sigma = levels_for(sigma, x)
        if not inside.any():
            return self.plain(x, sigma, **condition)
        guided = self.guided(x, sigma, **condition)
        return (
            guided
            if inside.all()
            else guided.where(per_example(inside.to(x.device), x), self.plain(x, sigma, **condition))
        )
