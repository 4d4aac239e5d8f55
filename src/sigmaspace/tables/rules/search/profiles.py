"""What a search needs to know of each column alone."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.columns.times import Moment
from sigmaspace.tables.rules.calendar import DAY, MONTH
from sigmaspace.tables.rules.expressions import Cell, Expression

#: A column is a list of values if it has at most so many, and this share of its rows hold one that is seen once.
MAX_LISTED = 256
MAX_SEEN_ONCE = 0.02
#: A value stands out if it has this share of the rows, and this many times the rows of a usual one.
MIN_EXCEPTION_SHARE = 0.005
MIN_EXCEPTION_ODDS = 10
MAX_EXCEPTIONS = 16
#: The relative errors of float64 after a few operations, of a float that was computed at length, and of float32.
EXACT = 1e-14
FULL_PRECISION = 1e-9
SINGLE_PRECISION = 2e-7
#: Whole numbers are exact counts, unless they vary so much that they may be rounded amounts.
MIN_STD_TO_BE_ROUNDED = 30


class Profile:
    """One column's `values` [N], and the `screened` part of them."""

    def __init__(self, place: int, column: Column, values: np.ndarray, screened: np.ndarray) -> None:
        self.place = place
        self.column = column
        self.values = values
        self.screened = screened[~np.isnan(screened)]

    @cached_property
    def tally(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values in rising order, and their counts."""
        return np.unique(self.values[~np.isnan(self.values)], return_counts=True)

    @cached_property
    def variety(self) -> int:
        return len(self.tally[0])

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.values).any())

    @cached_property
    def is_listed(self) -> bool:
        """Whether it takes only values that were seen."""
        _, counts = self.tally
        repeats = (counts == 1).sum() <= MAX_SEEN_ONCE * counts.sum()
        return not self.column.ordered or bool(self.variety <= MAX_LISTED and repeats)

    @cached_property
    def scale(self) -> str | None:
        """Columns on one scale can be compared: "number", "date", "month" or "time". A category has none."""
        column = self.column
        if isinstance(column, Moment):
            if column.type == "time":
                return "time"
            return "month" if column.unit == "month" else "date"
        if isinstance(column, Quantity) and not column.origin:
            return "number"
        return None

    @property
    def is_measured(self) -> bool:
        """Whether arithmetic on it can say anything."""
        return self.scale is not None and len(self.screened) > 0 and self.variety > 1

    @cached_property
    def per_unit(self) -> float:
        """Rules count times in days."""
        return DAY if isinstance(self.column, Moment) and self.column.unit == "second" else 1.0

    @cached_property
    def exact(self) -> Cell:
        """The column, as if its values were not rounded."""
        return Cell(self.place, self.per_unit, relative=self._relative_error)

    @cached_property
    def rounded(self) -> Cell:
        return Cell(self.place, self.per_unit, self.column.step / 2, self._relative_error)

    @cached_property
    def perhaps_rounded(self) -> Cell:
        is_count = self.column.step == 1 and self.scale == "number" and self.screened.std() < MIN_STD_TO_BE_ROUNDED
        return self.exact if is_count else self.rounded

    @cached_property
    def _relative_error(self) -> float:
        column = self.column
        if not isinstance(column, Quantity):
            return EXACT
        if column.digits:
            return max(5 * 10.0**-column.digits, SINGLE_PRECISION if column.digits <= 9 else FULL_PRECISION)
        if column.step:
            return EXACT
        with np.errstate(over="ignore"):
            is_single = (self.screened.astype(np.float32) == self.screened).all()
        return SINGLE_PRECISION if is_single else FULL_PRECISION

    @property
    def seconds(self) -> Expression:
        """A date's seconds since 1970. A month's are those of its middle."""
        cell = Cell(self.place)
        if self.scale == "month":
            return (cell + 0.5) * MONTH
        return cell if self.per_unit == DAY else cell * DAY

    @cached_property
    def entropy(self) -> float:
        return entropy(self.screened, self.column.step)

    def exceptions(self, is_common: Callable[[np.ndarray], bool]) -> tuple[float, ...]:
        """The values that stand out among its others, such as 0 or 9999-12-31, if a mask of their rows `is_common`."""
        values, counts = self.tally
        threshold = max(MIN_EXCEPTION_SHARE * counts.sum(), MIN_EXCEPTION_ODDS * np.median(counts))
        commonest = np.argsort(-counts, kind="stable")[:MAX_EXCEPTIONS]
        standing_out = values[commonest[counts[commonest] >= threshold]]
        return tuple(sorted(value for value in standing_out.tolist() if is_common(self.values == value)))


def common_step(values: np.ndarray, step: float) -> float:
    """The largest multiple of a step of which all of these values are multiples."""
    if not step or not len(values) or np.abs(values).max() > 2**52 * step:
        return step
    factor = int(np.gcd.reduce((values / step).round().astype(np.int64)))
    return float(f"{step * max(factor, 1):.12g}")


def entropy(values: np.ndarray, step: float) -> float:
    """About how many nats each of these multiples of a step takes, from the spacing of its neighbours (Vasicek 1976).

    With no step, they are taken to have fifteen decimals.
    """
    if len(values) < 2:
        return math.inf
    rising = np.sort(values)
    step = common_step(rising - rising[0], step) or 1e-15
    reach = max(math.isqrt(len(rising)) // 2, 1)
    places = np.arange(len(rising))
    low = rising[(places - reach).clip(min=0)]
    high = rising[(places + reach).clip(max=len(rising) - 1)]
    within = rising.searchsorted(high + step / 2, "right") - rising.searchsorted(low - step / 2, "left")
    return float(np.mean(np.log(len(rising) / within) + np.log(high - low + step) - math.log(step)))
