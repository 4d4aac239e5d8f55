"""The ends that data never passes, and the values that lie exactly on them, such as rain's zeros."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.extremes import Extremes
from sigmaspace.data.statistics import Moments
from sigmaspace.errors import InputError
from sigmaspace.maths.tensors import per_channel

#: How far a point mass is set apart, in standard deviations.
GAP = 1.0
#: How far beyond any other bound samples are mirrored, in standard deviations.
MARGIN = 3.0
#: No guess rests on fewer values.
MIN_VALUES = 20
#: Of n values, the outermost is all but certain to lie within this many standard deviations over n of a sharp edge.
EDGE_ERROR = 30
#: The direction in which each end of an array [2, C] moves away from the data.
OUTWARDS = np.array([[-1], [1]])


class Limits(NamedTuple):
    """Each channel's least and greatest value, or None, and what becomes of a sample that passes them.

    A network blurs an edge, so samples overshoot it. Clamping would pile them up on a bound that holds nothing, and
    would keep only part of a true point mass, which is scattered to both sides.

    Attributes:
        low, high: the bounds.
        gap_below, gap_above: how far a point mass on each is moved outwards. It is then a mode of its own, and keeps
            its share.
        margin_below, margin_above: how far beyond a bound with no point mass samples are mirrored back in. That undoes
            the blur of a flat density exactly. With neither a gap nor a margin, they are clamped.
    """

    low: Sequence[float | None]
    high: Sequence[float | None]
    gap_below: Sequence[float]
    gap_above: Sequence[float]
    margin_below: Sequence[float]
    margin_above: Sequence[float]

    @classmethod
    def fit(
        cls,
        chunks: Iterable[np.ndarray],
        moments: Moments,
        step: float,
        given: np.ndarray | None,
        gaps: bool,
        on_grid: bool,
    ) -> Self:
        """Limits for chunks [C, n] with these moments, unless they are `given` [2, C].

        A limit is the furthest value seen, where the data stops there. Otherwise it is zero for data
        of one sign, and one for fractions. On levels `step` apart, a gap is a whole number of steps.
        """
        ends = np.stack([moments.low, moments.high])
        extremes = Extremes.of(chunks, moments, independent=not on_grid)
        if given is not None and (OUTWARDS * given < OUTWARDS * ends).any():
            raise InputError("The data has values outside --bounds. Widen them, or remove those values.")
        limits = _guessed(extremes, moments) if given is None else given

        has_mass = (limits == ends) & extremes.has_mass
        is_apart = gaps & has_mass
        if on_grid:
            # A gap round a few saturated values would tear a smooth example. Clamping keeps them well enough, unless
            # they are outnumbered by their neighbours, which it would add to them.
            is_apart &= extremes.has_large_mass
            has_mass &= extremes.has_large_mass | (4 * extremes.on >= extremes.near)
        width = GAP * moments.std
        if step:
            # Rounding already keeps a point mass on levels that are wide beside the noise.
            width = np.floor(width / step / 4) * 4 * step
        is_mirrored = np.isfinite(limits) & ~has_mass
        return cls._of(limits, is_apart * width, is_mirrored * MARGIN * moments.std)

    @classmethod
    def _of(cls, limits: np.ndarray, gaps: np.ndarray, margins: np.ndarray) -> Self:
        """From arrays [2, C], with an infinity for no limit."""
        low, high = (tuple(map(_finite_or_none, side)) for side in limits)
        gap_below, gap_above = map(tuple, abs(gaps).tolist())
        margin_below, margin_above = map(tuple, abs(margins).tolist())
        return cls(low, high, gap_below, gap_above, margin_below, margin_above)

    @classmethod
    def _unbounded(cls, channels: int) -> Self:
        zeros = np.zeros((2, channels))
        return cls._of(zeros + OUTWARDS * np.inf, zeros, zeros)

    def without(self, channels: Sequence[int]) -> Self | None:
        """With these channels left free. None if no limit remains."""
        kept = ~np.isin(np.arange(len(self.low)), channels)
        limits = np.where(kept, self.values(), OUTWARDS * np.inf)
        if np.isinf(limits).all():
            return None
        return self._of(limits, kept * self.gaps(), kept * self.margins())

    def updated(self, new: Self | None, moments: Moments) -> Self:
        """For other data, with these moments and `new` limits. An end is kept unless that data shows it to be wrong."""
        new = new or self._unbounded(len(self.low))
        ours = OUTWARDS * self.values()
        theirs = OUTWARDS * new.values()
        is_passed = ours < OUTWARDS * np.stack([moments.low, moments.high])
        is_loose = ours > theirs + EDGE_ERROR * moments.std / moments.count
        is_other_kind = np.isfinite(theirs) & ((self.margins() == 0) != (new.margins() == 0))
        changes = is_passed | is_loose | is_other_kind
        return self._of(
            np.where(changes, new.values(), self.values()),
            np.where(changes, new.gaps(), self.gaps()),
            np.where(changes, new.margins(), self.margins()),
        )

    def separate(self, values: Tensor) -> Tensor:
        """[B, C, ...], with each point mass moved across its gap."""
        if not self.gaps().any():
            return values
        low, high, below, above = _tensors(values, self.values(), abs(self.gaps()))
        return values - below * (values <= low) + above * (values >= high)

    def join(self, values: Tensor) -> Tensor:
        """A differentiable inverse of `separate`, which closes each gap, mirrors each margin and clamps nothing."""
        values = _mirrored(values, self.values(), abs(self.margins()))
        low, high, below, above = _tensors(values, self.values(), abs(self.gaps()))
        return values + (low - values).clamp(min=0).minimum(below) - (values - high).clamp(min=0).minimum(above)

    def restore(self, values: Tensor, steps: np.ndarray) -> Tensor:
        """The inverse of `separate`, for values that will be rounded to multiples of `steps` [C].

        What is in a margin, or in the near half of a gap, is no part of a mass and is mirrored back.
        """
        # All that rounds to the last level belongs to it, so the mirror stands half a step further out.
        mirrors = self.values() + np.sign(self.margins()) * steps / 2
        values = _mirrored(values, mirrors, abs(self.gaps() / 2 + self.margins()))
        return values.clamp(*_tensors(values, self.values()))

    def ends(self) -> np.ndarray:
        """The least and greatest value that `separate` gives: [2, C]."""
        return self.values() + self.gaps()

    def gaps(self) -> np.ndarray:
        """How far `separate` moves each end: [2, C]."""
        return OUTWARDS * np.array([self.gap_below, self.gap_above])

    def margins(self) -> np.ndarray:
        """How far a state may go beyond each end: [2, C]."""
        return OUTWARDS * np.array([self.margin_below, self.margin_above])

    def values(self) -> np.ndarray:
        """The limits, with an infinity for None: [2, C]."""
        ends = np.array([self.low, self.high], np.float64)  # in which None becomes NaN
        return np.where(np.isnan(ends), OUTWARDS * np.inf, ends)


@np.errstate(over="ignore")
def checked_bounds(bounds: Sequence[float | None], dtype: str) -> np.ndarray:
    """The user's bounds as [2, 1], with an infinity for None, and rounded as data of a float type would be."""
    refusal = f"--bounds takes a low end and then a higher one, such as 0,inf, and not {list(bounds)}."
    if len(bounds) != 2:
        raise InputError(refusal)
    low = -math.inf if bounds[0] is None else bounds[0]
    high = math.inf if bounds[1] is None else bounds[1]
    if not low < high:
        raise InputError(refusal)
    precision = dtype if np.dtype(dtype).kind == "f" else "float64"
    return np.array([[low], [high]], precision).astype(np.float64)


def _finite_or_none(end: float) -> float | None:
    return float(end) if np.isfinite(end) else None


def _guessed(extremes: Extremes, moments: Moments) -> np.ndarray:
    """The limits [2, C] that the data suggests, with an infinity for none."""
    is_positive = moments.low >= 0
    natural_low = np.where(is_positive, 0, -np.inf)
    natural_high = np.select([moments.high <= 0, is_positive & (moments.high <= 1)], [0, 1], np.inf)
    limits = np.where(extremes.is_bound, [moments.low, moments.high], [natural_low, natural_high])
    return np.where((moments.std > 0) & (moments.count >= MIN_VALUES), limits, OUTWARDS * np.inf)


def _mirrored(values: Tensor, mirrors: np.ndarray, depths: np.ndarray) -> Tensor:
    """[B, C, ...], with what is less than `depths` beyond the `mirrors` reflected in them. Both are [2, C]."""
    if not depths.any():
        return values
    low, high, below, above = _tensors(values, np.where(depths > 0, mirrors, 0), depths)
    values = torch.where((values < low) & (values > low - below), low + (low - values), values)
    return torch.where((values > high) & (values < high + above), high + (high - values), values)


def _tensors(like: Tensor, *pairs: np.ndarray) -> list[Tensor]:
    """The lower and then the upper side of each array [2, C], shaped to broadcast against `like`."""
    return [per_channel(side, like) for pair in pairs for side in pair.tolist()]
