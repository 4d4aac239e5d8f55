"""The part of one column's distribution that lies in a range."""

import math
from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.columns.comparisons import Range
from sigmaspace.tables.model.marginals import Piece


class TruncatedMarginal:
    """A column's pieces, each cut to a range. No gap lies in one.

    Args:
        period, step: for a column that is learnt as whole periods and a remainder, that period and the column's step.
            The pieces are then those of the periods, which count as far as the range covers them.

    Attributes:
        share: the share of the training rows that the range holds.
    """

    def __init__(self, pieces: Sequence[Piece], limits: Range, period: float = 0, step: float = 0) -> None:
        self._period = period
        if period:
            pieces = [_spread_over_period(piece, period, step) for piece in pieces]
        self._cut(pieces, limits)

    def _cut(self, pieces: Sequence[Piece], limits: Range) -> None:
        low, high, step, _, _, share, component = np.array(pieces, np.float64).T
        component = component.astype(int)
        is_point = low == high
        step = np.where(is_point, 0, step)
        start, end = _on_grid(np.maximum(low, limits.low), np.minimum(high, limits.high), step)
        whole_start, whole_end = _on_grid(low, high, step)
        inside = (start < end) | (is_point & (start == end))

        fraction = np.ones(len(pieces))
        np.divide(end - start, whole_end - whole_start, out=fraction, where=inside & ~is_point)
        of_component = fraction * share / np.bincount(component, share)[component]
        self.share = float((fraction * share)[inside].sum())
        self._start = start[inside]
        self._end = end[inside]
        self._step = step[inside]
        self._component = component[inside]
        self._of_component = of_component[inside]

    def draw(self, weights: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values [B] at the quantiles `uniform` [B], if the column's components have these `weights` [B, K].

        With them comes the probability [B] of the range under those weights.
        """
        masses = weights[:, self._component] * self._of_component
        cumulative = masses.cumsum(1)
        total = cumulative[:, -1]
        target = uniform * total
        piece = (cumulative[:, :-1] <= target[:, None]).sum(1)
        row = np.arange(len(piece))
        from_the_end = (cumulative[row, piece] - target) / masses[row, piece]
        start = self._start[piece]
        end = self._end[piece]
        step = self._step[piece]
        values = (end - from_the_end * (end - start)).clip(start + step / 2, end - step / 2)
        values = _rounded(values, step)
        if self._period:
            values = np.where(step > 0, np.floor(values / self._period + 1e-9) * self._period, values)
        return values, total


def _spread_over_period(piece: Piece, period: float, step: float) -> Piece:
    """The values that a piece of whole periods stands for. One that is off their lattice stands only for itself."""
    if piece.low is None or piece.high is None:
        return piece
    first = math.ceil(piece.low / period - 1e-9)
    last = math.floor(piece.high / period + 1e-9)
    if first > last:
        return piece
    return piece._replace(low=first * period - step / 2, high=(last + 1) * period - step / 2, step=step)


def _on_grid(low: np.ndarray, high: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where there is a step, the ends move to half of it beyond the outermost multiples between them."""
    unit = np.where(step > 0, step, 1)
    first = np.ceil(low / unit)
    last = np.floor(high / unit)
    return np.where(step > 0, (first - 0.5) * unit, low), np.where(step > 0, (last + 0.5) * unit, high)


def _rounded(values: np.ndarray, step: np.ndarray) -> np.ndarray:
    unit = np.where(step > 0, step, 1)
    return np.where(step > 0, np.round(values / unit) * unit, values)
