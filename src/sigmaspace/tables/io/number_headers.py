"""Telling numbers that name columns, such as years or wavelengths, from a first row of data."""

import re
from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.columns.numerals import PLAIN

#: A row of at most so many cells may count 0, 1, 2 by chance.
MAX_COUNTED_BY_CHANCE = 3
#: A first row may lie as far outside its column as the column is wide, or else this far.
MIN_REACH = 5
MIN_DRAWS, UNROUNDED = 10, re.compile("[0-9]{7}")


def numbers_in(rows: Sequence[Sequence[str]]) -> np.ndarray:
    """Cells as a matrix, with NaN for each that is not a number."""
    plain = [[cell.replace(",", ".") for cell in row] for row in rows]
    return np.array([[float(cell) if re.fullmatch(PLAIN, cell) else np.nan for cell in row] for row in plain])


def is_count_a_header(below: Sequence[Sequence[str]]) -> bool | None:
    """Whether a first row of 0, 1, ... is pandas' header for these rows. None if it may as well be data."""
    numbers = numbers_in(below)
    top = np.arange(numbers.shape[1])
    if not np.isfinite(numbers).any(0).all():
        return True
    if (np.diff(numbers) == 1).all():
        return False
    low, high = np.nanmin(numbers, 0), np.nanmax(numbers, 0)
    reach = np.maximum(high - low, MIN_REACH)
    if len(top) > MAX_COUNTED_BY_CHANCE or (top < low - reach).any() or (top > high + reach).any():
        return True
    # pandas writes a point in every float, so a column that has one in each cell would not start with a bare integer.
    has_points = any(all(re.search("[.,eE]", cell) for cell in column if cell) for column in zip(*below, strict=True))
    starts_a_series = len(numbers) > 2 and (np.diff([0, *numbers[:, 0]]) > 0).all()
    if not has_points or starts_a_series:
        return False
    return True if _are_unrounded_draws(below, numbers) else None


def _are_unrounded_draws(below: Sequence[Sequence[str]], numbers: np.ndarray) -> bool:
    """Such rows never hit 0 and 1 exactly, as a curve does at its start."""
    if len(below) < MIN_DRAWS or not np.isfinite(numbers).all():
        return False
    unrounded = np.mean([bool(UNROUNDED.search(cell)) for row in below for cell in row])
    jumps = np.median(np.abs(np.diff(numbers, axis=0)), axis=0)
    return bool(unrounded > 0.8 and (jumps > numbers.std(0) / 4).all())


def are_years(top: np.ndarray, rest: np.ndarray) -> bool:
    """Whether some numbers are years in order, above columns that do not hold years."""

    def are_recent(numbers: np.ndarray) -> np.ndarray:
        return (numbers >= 1750) & (numbers <= 2200) & (numbers % 1 == 0)

    if not are_recent(top).all() or not is_monotonic(top):
        return False
    others = rest[np.isfinite(rest)]
    is_run = len(top) > 2 and is_even(top) and not any(map(is_even, rest))
    return is_run or bool(are_recent(others).sum() < len(others) / 10)


def is_axis(top: np.ndarray, rest: np.ndarray) -> bool:
    """Whether numbers look like wavelengths, years or doses that name the columns of `rest`, which may have gaps."""
    rest = rest[np.isfinite(rest).any(1)]
    if len(top) < 2 or not is_monotonic(top) or len(rest) < (2 if len(top) > 2 else 10):
        return False
    filled = np.isfinite(rest).any(0)
    low, high = np.nanmin(rest[:, filled], 0), np.nanmax(rest[:, filled], 0)
    distance = np.maximum(top[filled] - high, low - top[filled])
    if (distance > (high - low) * (3 if len(rest) >= 10 else 30)).all():
        return True
    if len(top) < 3 or not is_even(top) or any(map(is_even, rest)) or (rest == top).any(0).all():
        return False
    has_fractions = (rest[np.isfinite(rest)] % 1 > 0).mean() > 0.9
    is_odd = len(top) > 4 or (has_fractions and not (top % 1).any())
    return are_years(top, rest) or (len(rest) >= 10 and is_odd)


def is_monotonic(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool(np.isfinite(numbers).all() and ((steps > 0).all() or (steps < 0).all()))


def is_even(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool(np.allclose(steps, steps[0]))
