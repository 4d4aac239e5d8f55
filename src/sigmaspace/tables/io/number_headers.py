"""Telling numbers that name columns, such as years or wavelengths, from a first row of data.

`top` is the numbers of the first row, [C], and `rest` those of the rows below it, [N, C], with NaN for a gap.
"""

import re
from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.io.parsing.numerals import PLAIN

#: A row of at most so many cells may count 0, 1, 2 by chance.
MAX_COUNTED_BY_CHANCE = 3
#: A first row may lie as far outside its column as the column is wide, or else this far.
MIN_REACH = 5
#: With fewer rows, the range and the spread of a column are not to be trusted.
MIN_TELLING_ROWS = 10
UNROUNDED = re.compile("[0-9]{7}")


def numbers_in(rows: Sequence[Sequence[str]]) -> np.ndarray:
    """Cells as a matrix, with NaN for each that is not a number."""
    return np.array([[_number(cell) for cell in row] for row in rows])


def _number(cell: str) -> float:
    cell = cell.replace(",", ".")
    if re.fullmatch(PLAIN, cell):
        return float(cell)
    return np.nan


def is_count_a_header(below: Sequence[Sequence[str]]) -> bool | None:
    """Whether a first row of 0, 1, ... is pandas' header for these rows. None if it may as well be data."""
    rest = numbers_in(below)
    top = np.arange(rest.shape[1])
    has_column_without_numbers = not np.isfinite(rest).any(0).all()
    if has_column_without_numbers:
        return True
    every_row_counts_up = (np.diff(rest) == 1).all()
    if every_row_counts_up:
        return False
    if len(top) > MAX_COUNTED_BY_CHANCE or _is_out_of_reach(top, rest):
        return True

    # pandas writes a point in every float, so a column that has one in each cell would not start with a bare integer.
    has_floats = any(all(re.search("[.,eE]", cell) for cell in column if cell) for column in zip(*below, strict=True))
    starts_a_series = len(rest) > 2 and (np.diff([0, *rest[:, 0]]) > 0).all()
    if not has_floats or starts_a_series:
        return False
    if _are_unrounded_draws(below, rest):
        return True
    return None


def _is_out_of_reach(top: np.ndarray, rest: np.ndarray) -> bool:
    low = np.nanmin(rest, 0)
    high = np.nanmax(rest, 0)
    reach = np.maximum(high - low, MIN_REACH)
    return bool((top < low - reach).any() or (top > high + reach).any())


def _are_unrounded_draws(below: Sequence[Sequence[str]], rest: np.ndarray) -> bool:
    """Random rows at full precision never hit 0 and 1 exactly, as a smooth curve does at its start."""
    if len(below) < MIN_TELLING_ROWS or not np.isfinite(rest).all():
        return False
    unrounded_share = np.mean([bool(UNROUNDED.search(cell)) for row in below for cell in row])
    usual_jumps = np.median(np.abs(np.diff(rest, axis=0)), axis=0)
    return bool(unrounded_share > 0.8 and (usual_jumps > rest.std(0) / 4).all())


def are_years(top: np.ndarray, rest: np.ndarray) -> bool:
    """Whether some numbers are years in order, above columns that do not hold years."""
    if not _may_be_years(top).all() or not _is_monotonic(top):
        return False
    if _is_only_even_row(top, rest):
        return True
    others = rest[np.isfinite(rest)]
    return bool(_may_be_years(others).sum() < len(others) / 10)


def _may_be_years(numbers: np.ndarray) -> np.ndarray:
    return (numbers >= 1750) & (numbers <= 2200) & (numbers % 1 == 0)


def is_axis(top: np.ndarray, rest: np.ndarray) -> bool:
    """Whether numbers look like the wavelengths, years or doses that name their columns."""
    rest = rest[np.isfinite(rest).any(1)]
    min_rows = 2 if len(top) > 2 else MIN_TELLING_ROWS
    if len(top) < 2 or len(rest) < min_rows or not _is_monotonic(top):
        return False
    if _is_far_from_every_column(top, rest):
        return True

    recurs_in_every_column = (rest == top).any(0).all()
    if not _is_only_even_row(top, rest) or recurs_in_every_column:
        return False
    if are_years(top, rest):
        return True
    is_whole_above_fractions = not (top % 1).any() and (rest[np.isfinite(rest)] % 1 > 0).mean() > 0.9
    return len(rest) >= MIN_TELLING_ROWS and (len(top) > 4 or bool(is_whole_above_fractions))


def _is_far_from_every_column(top: np.ndarray, rest: np.ndarray) -> bool:
    is_filled = np.isfinite(rest).any(0)
    low = np.nanmin(rest[:, is_filled], 0)
    high = np.nanmax(rest[:, is_filled], 0)
    distance = np.maximum(top[is_filled] - high, low - top[is_filled])
    ranges_away = 3 if len(rest) >= MIN_TELLING_ROWS else 30
    return bool((distance > ranges_away * (high - low)).all())


def _is_only_even_row(top: np.ndarray, rest: np.ndarray) -> bool:
    return len(top) > 2 and is_evenly_spaced(top) and not any(map(is_evenly_spaced, rest))


def _is_monotonic(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool(np.isfinite(numbers).all() and ((steps > 0).all() or (steps < 0).all()))


def is_evenly_spaced(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool(np.allclose(steps, steps[0]))
