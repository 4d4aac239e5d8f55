"""The ends that data never passes, and the values that lie exactly on them, such as rain's zeros."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.statistics import Moments
from sigmaspace.errors import InputError
from sigmaspace.maths.tensors import per_channel

#: Data presses against an end if this share of it lies within so many standard deviations of that end.
PRESSING_SHARE, PRESSING_WITHIN = 0.005, 0.05
#: An end that holds this share of the values is a point mass, and is set apart by so many standard deviations.
POINT_MASS_SHARE, GAP = 0.02, 1.0
#: No guess rests on fewer values at an end, or on fewer in all.
FEWEST_AT_AN_END, FEWEST_VALUES = 8, 20


class Limits(NamedTuple):
    """Each channel's least and greatest value, or None, and how far a point mass on each is moved outwards.

    Clamping alone keeps only part of a point mass, since a sampler scatters it to both sides.
    With a gap between it and the other values, it is a mode of its own, and keeps its share.
    """

    low: Sequence[float | None]
    high: Sequence[float | None]
    gap_below: Sequence[float]
    gap_above: Sequence[float]

    @classmethod
    def fit(
        cls, chunks: Iterable[np.ndarray], moments: Moments, step: float, given: np.ndarray | None, gaps: bool
    ) -> Self:
        """Limits for chunks [C, n] with these moments, unless they are `given` [2, C].

        A limit is the furthest value seen, where the data presses against it. Otherwise it is zero for data
        of one sign, and one for fractions. On levels `step` apart, a gap is a whole number of steps.
        """
        ends, varies = np.stack([moments.low, moments.high]), moments.std > 0
        near, on = np.zeros((2, *ends.shape))
        for chunk in chunks:
            distances = np.abs(chunk - ends[..., None])
            near += (distances <= PRESSING_WITHIN * moments.std[:, None]).sum(-1)
            on += (distances == 0).sum(-1)
        if (limits := given) is None:
            natural = np.stack(
                [
                    np.where(moments.low >= 0, 0, -np.inf),
                    np.select([moments.high <= 0, (moments.low >= 0) & (moments.high <= 1)], [0, 1], np.inf),
                ]
            )
            limits = np.where(near >= max(PRESSING_SHARE * moments.count, FEWEST_AT_AN_END), ends, natural)
            limits = np.where(varies & (moments.count >= FEWEST_VALUES), limits, [[-np.inf], [np.inf]])
        elif (limits[0] > ends[0]).any() or (limits[1] < ends[1]).any():
            raise InputError("The data has values outside --bounds. Widen them, or remove those values.")
        massive = gaps & (limits == ends) & (on >= max(POINT_MASS_SHARE * moments.count, FEWEST_AT_AN_END))
        # Rounding already keeps a point mass on levels that are wide beside the noise.
        widths = np.floor(GAP * moments.std / step / 4) * 4 * step if step else GAP * moments.std
        low, high = (tuple(float(end) if np.isfinite(end) else None for end in side) for side in limits)
        return cls(low, high, *map(tuple, (massive * widths).tolist()))

    def without(self, channels: Sequence[int]) -> Self | None:
        """With these channels left free. None if no limit remains."""
        low, high = (tuple(None if c in channels else end for c, end in enumerate(side)) for side in self[:2])
        below, above = (tuple(0.0 if c in channels else gap for c, gap in enumerate(side)) for side in self[2:])
        rest = self._replace(low=low, high=high, gap_below=below, gap_above=above)
        return None if np.isinf(rest.values()).all() else rest

    def separate(self, values: Tensor) -> Tensor:
        """[B, C, ...], with each point mass moved across its gap."""
        if not any([*self.gap_below, *self.gap_above]):
            return values
        low, high, below, above = self._tensors(values)
        return values - below * (values <= low) + above * (values >= high)

    def join(self, values: Tensor) -> Tensor:
        """A differentiable inverse of `separate`, which closes each gap and clamps nothing."""
        low, high, below, above = self._tensors(values)
        return values + (low - values).clamp(min=0).minimum(below) - (values - high).clamp(min=0).minimum(above)

    def restore(self, values: Tensor) -> Tensor:
        """The inverse of `separate`. A value in the near half of a gap is no part of the mass, and is mirrored back."""
        low, high, below, above = self._tensors(values)
        values = torch.where((values < low) & (values > low - below / 2), low + (low - values), values)
        values = torch.where((values > high) & (values < high + above / 2), high + (high - values), values)
        return values.clamp(low, high)

    def ends(self) -> np.ndarray:
        """The least and greatest value that `separate` gives: [2, C]."""
        return self.values() + self.gaps()

    def gaps(self) -> np.ndarray:
        """How far `separate` moves each end: [2, C]."""
        return np.array([np.negative(self.gap_below), self.gap_above])

    def admits(self, moments: Moments) -> bool:
        low, high = self.values()
        return bool((low <= moments.low).all() and (moments.high <= high).all())

    def values(self) -> np.ndarray:
        """The limits, with an infinity for None: [2, C]."""
        sides = (self.low, -math.inf), (self.high, math.inf)
        return np.array([[endless if end is None else end for end in side] for side, endless in sides])

    def _tensors(self, like: Tensor) -> list[Tensor]:
        return [per_channel(row, like) for row in (*self.values().tolist(), self.gap_below, self.gap_above)]
