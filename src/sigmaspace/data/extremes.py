"""What the outermost values of each channel say of a bound there, and of a point mass on it."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.data.statistics import Moments

#: Data presses against an end if this share of it lies within so many standard deviations of that end.
PRESSING_SHARE = 0.005
PRESSING_WITHIN = 0.05
#: An end that holds this share of the values is a point mass, whatever its neighbours hold.
POINT_MASS_SHARE = 0.02
#: Neither of those rests on fewer values.
MIN_AT_AN_END = 8
#: A sharp edge is judged by the outer third of the values, within these counts.
MIN_OUTERMOST = 20
MAX_OUTERMOST = 200


class Extremes(NamedTuple):
    """Figures [2, C] for the least and the greatest of each channel's `total` values.

    Attributes:
        on: how many values lie exactly on the end.
        beside: how many have the next value.
        near: how many are near the end, or on it.
        outermost: the rising distances of the nearest values from the end, [2, C, m].
    """

    total: int
    on: np.ndarray
    beside: np.ndarray
    near: np.ndarray
    outermost: np.ndarray

    @classmethod
    def of(cls, chunks: Iterable[np.ndarray], moments: Moments, independent: bool) -> Self:
        """From chunks [C, n]. The `outermost` are kept only for `independent` values, unlike those of a grid."""
        ends = np.stack([moments.low, moments.high])
        on, beside, near = np.zeros((3, *ends.shape))
        next_distance = np.full(ends.shape, np.inf)
        outermost = np.empty((*ends.shape, 0))
        for chunk in chunks:
            distances = np.abs(chunk - ends[..., None])
            on += (distances == 0).sum(-1)
            near += (distances <= PRESSING_WITHIN * moments.std[:, None]).sum(-1)
            nearest = np.minimum(next_distance, distances.min(-1, where=distances > 0, initial=np.inf))
            beside[nearest != next_distance] = 0  # a nearer value starts the count again
            beside += (distances == nearest[..., None]).sum(-1)
            next_distance = nearest
            if independent:
                outermost = np.sort(np.concatenate([outermost, distances], axis=-1))[..., :MAX_OUTERMOST]
        return cls(moments.count, on, beside, near, outermost[..., : moments.count // 3])

    @property
    def is_bound(self) -> np.ndarray:
        """Whether the data stops at the end, rather than thinning out towards it."""
        presses = self.near >= max(PRESSING_SHARE * self.total, MIN_AT_AN_END)
        return presses | self.has_mass | self._is_sharp

    @property
    def has_large_mass(self) -> np.ndarray:
        return self.on >= max(POINT_MASS_SHARE * self.total, MIN_AT_AN_END)

    @property
    def has_mass(self) -> np.ndarray:
        """Whether the end repeats more than rounding explains, which would make the next value repeat as often."""
        repeats = self.on - 1
        by_chance = (self.beside - 1).clip(0)
        return self.has_large_mass | (repeats >= 2 + 1.5 * by_chance + 3 * np.sqrt(by_chance))

    @property
    def _is_sharp(self) -> np.ndarray:
        """Whether the outermost values are evenly spread, which shows an edge in too few of them to press against it.

        Their mean distance is then half of the greatest. In a tail it is more: a Gaussian passes once in 200 times.
        """
        count = self.outermost.shape[-1]
        if count < MIN_OUTERMOST:
            return np.zeros_like(self.on, bool)
        limit = min(0.47 + 0.15 * math.log(count / MIN_OUTERMOST), 0.57)
        return self.outermost[..., 1:-1].mean(-1) < limit * self.outermost[..., -1]
