"""Impossible values: those that break a rule which every real row keeps.

The rules come from the real values alone, so they hold a model to precisions and dates that it knows nothing of.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sigmaspace.tables.metrics.distances import without_gaps

#: A value is out of range when it lies beyond the real ones by this share of their range.
MARGIN = 0.25
#: A column has few values if it has at most this many, with enough rows for each.
MAX_FEW_VALUES = 30
MIN_ROWS_PER_VALUE = 10
MAX_DECIMALS = 9
#: How closely each type of float holds a decimal, relative to its size.
FLOAT64_ERROR = 1e-14
FLOAT32_ERROR = 2e-7
MAX_ROWS_FOR_DEPENDENCIES = 20_000
#: A dependency is first tried on this many rows, which rules out nearly all pairs cheaply.
SCREENING_ROWS = 500
#: Stands for a cell of a date column that names no day. No real date is so early.
NO_SUCH_DATE = -(2.0**62)

#: What is wrong, in words that follow "has", and a mask of the rows that it is wrong with.
Breach: TypeAlias = tuple[str, np.ndarray]


class BrokenRule(NamedTuple):
    """A rule for one column or two, and a mask of the rows that break it."""

    columns: tuple[int, ...]
    reason: str
    rows: np.ndarray

    @property
    def breaches(self) -> int:
        return int(self.rows.sum())


def broken_rules(
    samples: np.ndarray, real: np.ndarray, ordered: Sequence[bool], paired: np.ndarray
) -> list[BrokenRule]:
    """The rules of each column, and of each pair of the `paired` ones, that some samples break."""
    broken = []
    for index, is_ordered in enumerate(ordered):
        for reason, rows in _column_rules(samples[:, index], real[:, index], is_ordered):
            if rows.any():
                broken.append(BrokenRule((index,), reason, rows))
    return broken + _broken_dependencies(samples, real, paired)


def _column_rules(samples: np.ndarray, real: np.ndarray, ordered: bool) -> Iterator[Breach]:
    if not np.isnan(real).any():
        yield "a gap, where the real rows have none", np.isnan(samples)
    is_no_date = samples == NO_SUCH_DATE
    yield "a date that does not exist", is_no_date

    samples = np.where(is_no_date, np.nan, samples)
    is_present = ~np.isnan(samples)
    values, counts = np.unique(without_gaps(real), return_counts=True)
    if ordered and not _has_few_values(counts):
        for reason, rows in _number_rules(samples, values):
            yield reason, is_present & rows
        return
    if not ordered:
        values = values[values >= 0]  # a negative level is one that the model does not have
    yield "a value that the real rows never have", is_present & ~np.isin(samples, values)


def _has_few_values(counts: np.ndarray) -> bool:
    """Whether values with these counts are all that the column can hold."""
    rows = counts.sum()
    # By Good and Turing, the share of the rows whose value occurs once is the chance that a new row has a new one.
    is_complete = (counts == 1).sum() <= rows / 100
    return bool(is_complete and len(counts) <= min(MAX_FEW_VALUES, rows / MIN_ROWS_PER_VALUE))


def _number_rules(samples: np.ndarray, values: np.ndarray) -> Iterator[Breach]:
    """`values` are the distinct real ones, in rising order."""
    low = values[0]
    high = values[-1]
    if _is_date(values).all():
        yield "a date that does not exist", ~_is_date(samples)
    if low >= 0:
        yield "a negative value", samples < 0
    elif high <= 0:
        yield "a positive value", samples > 0
    margin = MARGIN * high - MARGIN * low  # high - low may overflow
    yield "a value far outside the real range", (samples < low - margin) | (samples > high + margin)
    yield from _lattice_rules(samples, values)


def _is_date(values: np.ndarray) -> np.ndarray:
    """Whether each number spells a day from the year 1000 to 2999 as YYYYMMDD."""
    in_range = (values >= 1000_01_01) & (values <= 2999_12_31) & (values == np.floor(values))
    years, rest = np.divmod(np.where(in_range, values, 0).astype(np.int64), 10_000)
    months, days = np.divmod(rest, 100)
    month = (12 * (years - 1970) + months - 1).astype("datetime64[M]")
    lengths = ((month + 1).astype("datetime64[D]") - month.astype("datetime64[D]")).astype(np.int64)
    return in_range & (months >= 1) & (months <= 12) & (days >= 1) & (days <= lengths)


@np.errstate(over="ignore", invalid="ignore")
def _lattice_rules(samples: np.ndarray, values: np.ndarray) -> list[Breach]:
    """Samples must have no more decimals than the real values, and keep to the widest step that parts those."""
    precision = _decimals_of(values)
    if precision is None:
        return []
    decimals, error = precision
    real_units = (np.nan_to_num(values) * 10.0**decimals).round()
    sample_units = np.nan_to_num(samples) * 10.0**decimals
    is_finer = np.abs(sample_units - sample_units.round()) > error * np.abs(sample_units)

    origin = real_units[0]
    step = max(int(np.gcd.reduce((real_units - origin).astype(np.int64))), 1)
    is_between = ~is_finer & ((sample_units.round() - origin) % step > 0)
    too_fine = {0: "a fraction", 1: "more than 1 decimal"}.get(decimals, f"more than {decimals} decimals")
    return [(too_fine, is_finer), (f"a value between the real steps of {step / 10**decimals:.12g}", is_between)]


def _decimals_of(values: np.ndarray) -> tuple[int, float] | None:
    """The fewest decimals that spell all of the values, and the relative error to which they do. None if none do."""
    errors = [FLOAT64_ERROR]
    if (values.astype(np.float32) == values).all():
        errors.append(FLOAT32_ERROR)
    for error in errors:
        for decimals in range(MAX_DECIMALS + 1):
            units = np.nan_to_num(values) * 10.0**decimals
            if np.abs(units).max() * error > 0.1:
                break  # rounding errors would pass for whole numbers
            if (np.abs(units - units.round()) <= error * np.abs(units)).all():
                return decimals, error
    return None


def _broken_dependencies(samples: np.ndarray, real: np.ndarray, paired: np.ndarray) -> list[BrokenRule]:
    """Where each real value of one column always comes with the same value of another, samples must do so too."""
    real = real[:MAX_ROWS_FOR_DEPENDENCIES]
    codes = [np.unique(np.r_[real[:, index], samples[:, index]], return_inverse=True)[1] for index in paired]
    real_codes, sample_codes = np.split(np.array(codes, np.int32), [len(real)], axis=1)
    # A value that is new is the fault of its column alone.
    is_known = np.array(list(map(np.isin, sample_codes, real_codes)))

    broken: dict[tuple[int, ...], BrokenRule] = {}
    for key, column in enumerate(real_codes):
        values, first_rows, places = np.unique(column, return_index=True, return_inverse=True)
        if not 1 < len(values) <= len(real) / MIN_ROWS_PER_VALUE:
            continue
        # For each sample, the first real row that has its value of the key.
        witnesses = first_rows[np.searchsorted(values, sample_codes[key]).clip(max=len(values) - 1)]
        for other in _determined_columns(real_codes, first_rows[places]):
            rows = is_known[key] & is_known[other] & (sample_codes[other] != real_codes[other, witnesses])
            if rows.any():
                columns = tuple(sorted((int(paired[key]), int(paired[other]))))
                broken[columns] = BrokenRule(columns, "a combination that the real rows never have", rows)
    return list(broken.values())


def _determined_columns(codes: np.ndarray, witnesses: np.ndarray) -> np.ndarray:
    """The columns of `codes` [C, N] in which each row agrees with its witness, the first row with the same key."""
    screened = np.flatnonzero((codes[:, witnesses[:SCREENING_ROWS]] == codes[:, :SCREENING_ROWS]).all(1))
    candidates = codes[screened]
    return screened[(candidates[:, witnesses] == candidates).all(1)]
