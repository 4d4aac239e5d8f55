"""`Noise`, which says what the noise of one measurement is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sigmaspace.restoring.jpeg import Jpeg
from sigmaspace.restoring.jpeg_files import quality_of

#: The noise of up to this many measurements is told one by one.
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
        return [bound for bound in (self.low, self.high) if math.isfinite(bound)]

    @property
    def is_white(self) -> bool:
        """Whether `std` says all that there is to say."""
        return not (any(self.a) or self.bounds or self.jpeg)

    @property
    def kinds(self) -> tuple[str, ...]:
        """One of "none", "white" and "photon", and then "clipped" and "jpeg" if they apply."""
        source = "photon" if any(self.a) else "white"
        kinds = {source: any(self.std), "none": not any(self.std), "clipped": self.bounds, "jpeg": self.jpeg}
        return tuple(kind for kind, applies in kinds.items() if applies)

    def __str__(self) -> str:
        words = {
            "none": "no noise",
            "white": f"white noise with a standard deviation of {spelt(self.std)}",
            "photon": f"photon noise with a variance of {' and '.join(map(_line, self.a, self.b))} at the brightness y",
            "clipped": f"clipped at {' and '.join(f'{bound:g}' for bound in self.bounds)}",
            "jpeg": f"passed through JPEG at a quality of about {self.jpeg and quality_of(self.jpeg)}",
        }
        return ", ".join(words[kind] for kind in self.kinds)


def _line(a: float, b: float) -> str:
    return f"{spelt(a)} y {'-' if b < 0 else '+'} {spelt(abs(b))}"


def described(noises: Sequence[Noise], files: Sequence[object] | None) -> str:
    """In words: for each of a few measurements, and otherwise for each kind of noise that they have."""
    if len(noises) == 1:
        return str(noises[0])
    if len(noises) <= MAX_NAMED:
        names = files or [f"number {index}" for index in range(len(noises))]
        return "; ".join(f"for {name}, {noise}" for name, noise in zip(names, noises, strict=True))
    sizes: dict[tuple[str, ...], list[float]] = {}
    for noise in noises:
        sizes.setdefault(noise.kinds, []).extend([min(noise.std), max(noise.std)])
    return "; ".join(f"for {len(stds) // 2:,} of them, {_group(kinds, stds)}" for kinds, stds in sizes.items())


def _group(kinds: tuple[str, ...], stds: Sequence[float]) -> str:
    size = "noise of " + " to ".join(dict.fromkeys([spelt(min(stds)), spelt(max(stds))]))
    words = {"none": "no noise", "clipped": "clipped", "jpeg": "passed through JPEG"}
    return ", ".join(words.get(kind, f"{kind} {size}") for kind in kinds)


def spelt(values: Any) -> str:
    return ", ".join(f"{float(f'{value:.3g}'):g}" for value in np.ravel(values))
