"""The axis of an ordered column in a figure."""

import numpy as np
from matplotlib.axis import Axis

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.metrics.distances import without_gaps
from sigmaspace.tables.metrics.wording import spelt

BINS = 30
#: A tail is heavy if the range is this many times that of the middle nine tenths.
HEAVY_TAIL_RATIO = 4
#: Rounding may move a tick by this share of the axis.
MAX_TICK_SHIFT = 0.06
TIME_TYPES = ("date", "time", "datetime")


class ColumnScale:
    """Where an ordered column's values lie along an axis, from 0 to 1.

    That is linear, or with a heavy tail, asinh((value - origin) / width), which is logarithmic far from the origin.
    """

    def __init__(self, column: Column, values: np.ndarray) -> None:
        self.column = column
        self.values = np.sort(without_gaps(values))
        least, low, median, high, greatest = np.quantile(self.values, [0, 0.05, 0.5, 0.95, 1], method="nearest")
        self.is_logarithmic = greatest - least > HEAVY_TAIL_RATIO * (high - low)
        self.origin = least if median - least <= high - low else median
        self.width = 1.0
        if self.is_logarithmic:
            distances = np.abs(self.values - self.origin)
            self.width = np.quantile(distances[distances > 0], 0.25)
        self.ends = self._warped(np.array([least, greatest]))

    def _warped(self, values: np.ndarray) -> np.ndarray:
        if self.is_logarithmic:
            return np.arcsinh((values - self.origin) / self.width)
        return values - self.origin

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (self._warped(values) - self.ends[0]) / (np.ptp(self.ends) or 1)

    def values_at(self, places: np.ndarray) -> np.ndarray:
        """The inverse of the scale."""
        warped = self.ends[0] + places * np.ptp(self.ends)
        if self.is_logarithmic:
            return self.origin + self.width * np.sinh(warped)
        return self.origin + warped

    def bin_edges(self) -> np.ndarray:
        """Places between the column's steps, or else its bars would be uneven like a comb's teeth."""
        even = np.linspace(0, 1, BINS + 1)
        step = self.column.step
        if not step and (self.values == self.values.round()).all():
            step = 1.0
        if not step or np.ptp(self.values) > 1e9 * step:
            return even

        least = self.values[0]
        if self.is_logarithmic:
            upper_steps = np.floor((self.values_at(even[1:]) - least) / step + 1e-6) + 1
            steps = np.unique(np.r_[0, upper_steps])
        else:
            count = round(np.ptp(self.values) / step) + 1
            steps_per_bin = np.ceil(count / BINS)
            steps = np.arange(0, count + steps_per_bin, steps_per_bin)
        return self(least + step * (steps - 0.5))

    def label(self, axis: Axis) -> None:
        """Dates and times are in the column's own spelling. Numbers are round."""
        if self.column.type in TIME_TYPES:
            ticks = self.values_at(np.array([0.15, 0.85]))
            texts = spelt(self.column, ticks)
        else:
            ticks = self._rounded(self.values_at(np.array([0, 1 / 3, 2 / 3, 1])))
            texts = [_number(tick) for tick in ticks]
        axis.set_ticks(self(ticks), texts, fontsize=8)

    def _rounded(self, ticks: np.ndarray) -> np.ndarray:
        """With the fewest digits that leave each tick near its place."""
        for digits in range(1, 17):
            rounded = np.array([float(f"{tick:.{digits}g}") for tick in ticks])
            if np.abs(self(rounded) - self(ticks)).max() < MAX_TICK_SHIFT:
                return np.unique(rounded)
        return np.unique(ticks)


def _number(value: float) -> str:
    if abs(value) < 1e8:
        return f"{value:.12g}"
    return np.format_float_scientific(value, trim="-", exp_digits=1)
