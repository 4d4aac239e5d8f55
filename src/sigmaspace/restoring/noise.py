"""The noise of one measurement, and how it is put into words."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sigmaspace.restoring.jpeg import Jpeg
from sigmaspace.restoring.jpeg_files import quality_of

#: The noise of up to this many measurements is described one by one.
MAX_NAMED = 4


@dataclass(frozen=True)
class Noise:
    """The noise of one measurement, in the data's units. Printing it says so in words.

    Attributes:
        std: its root mean square before any clipping or compression, for each channel or one for all.
        a: its variance is a y + `b` at the brightness y, so this is zero unless it is photon noise.
        darkest, floor: below this brightness, it keeps this variance.
        low, high: where the noisy values were clipped. They are infinite if none were.
        jpeg: the tables that then compressed the picture, if any did.
    """

    std: tuple[float, ...]
    a: tuple[float, ...] = (0.0,)
    darkest: tuple[float, ...] = (0.0,)
    floor: tuple[float, ...] = (0.0,)
    low: float = -math.inf
    high: float = math.inf
    jpeg: Jpeg | None = None

    @property
    def b(self) -> tuple[float, ...]:
        return tuple((np.array(self.floor) - np.multiply(self.a, self.darkest)).tolist())

    @property
    def bounds(self) -> list[float]:
        """Those of `low` and `high` that are finite."""
        return [bound for bound in (self.low, self.high) if math.isfinite(bound)]

    @property
    def is_photon(self) -> bool:
        """Whether its variance grows with the brightness."""
        return any(self.a)

    @property
    def is_white(self) -> bool:
        """Whether it is white and Gaussian, so that `std` describes it in full."""
        return not (self.is_photon or self.bounds or self.jpeg)

    @property
    def kinds(self) -> tuple[str, ...]:
        """One of "none", "white" and "photon", and then "clipped" and "jpeg" if they apply."""
        if not any(self.std):
            kinds = ["none"]
        elif self.is_photon:
            kinds = ["photon"]
        else:
            kinds = ["white"]
        if self.bounds:
            kinds.append("clipped")
        if self.jpeg:
            kinds.append("jpeg")
        return tuple(kinds)

    def __str__(self) -> str:
        if not any(self.std):
            phrases = ["no noise"]
        elif self.is_photon:
            variances = " and ".join(map(_format_line, self.a, self.b))
            phrases = [f"photon noise with a variance of {variances} at the brightness y"]
        else:
            phrases = [f"white noise with a standard deviation of {format_numbers(self.std)}"]
        if self.bounds:
            phrases.append("clipped at " + " and ".join(f"{bound:g}" for bound in self.bounds))
        if self.jpeg:
            phrases.append(f"passed through JPEG at a quality of about {quality_of(self.jpeg)}")
        return ", ".join(phrases)


def white_noise(stds: Sequence[float]) -> Noise:
    """White noise with a standard deviation for each channel, or one for all."""
    return Noise(tuple(stds), floor=tuple(std * std for std in stds))


def describe_noises(noises: Sequence[Noise], files: Sequence[object] | None) -> str:
    """In words: for each of a few measurements, and otherwise for each kind of noise that they have."""
    if len(noises) == 1:
        return str(noises[0])
    if len(noises) <= MAX_NAMED:
        names = files or [f"number {index}" for index in range(len(noises))]
        return "; ".join(f"for {name}, {noise}" for name, noise in zip(names, noises, strict=True))
    groups = defaultdict(list)
    for noise in noises:
        groups[noise.kinds].append(noise)
    return "; ".join(f"for {len(group):,} of them, {_describe_group(group)}" for group in groups.values())


def format_numbers(values: ArrayLike) -> str:
    """To three significant digits, and without an exponent for a moderate number such as 1230."""
    rounded = [float(f"{value:.3g}") for value in np.ravel(values)]
    return ", ".join(f"{value:g}" for value in rounded)


def _format_line(slope: float, intercept: float) -> str:
    sign = "-" if intercept < 0 else "+"
    return f"{format_numbers(slope)} y {sign} {format_numbers(abs(intercept))}"


def _describe_group(noises: Sequence[Noise]) -> str:
    """Noises of the same kinds, by the range of their sizes."""
    stds = [std for noise in noises for std in noise.std]
    smallest = format_numbers(min(stds))
    largest = format_numbers(max(stds))
    size = smallest
    if largest != smallest:
        size += f" to {largest}"
    phrases = {
        "none": "no noise",
        "white": f"white noise of {size}",
        "photon": f"photon noise of {size}",
        "clipped": "clipped",
        "jpeg": "passed through JPEG",
    }
    return ", ".join(phrases[kind] for kind in noises[0].kinds)
