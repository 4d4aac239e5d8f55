"""Impossible values: those that break a rule which the real rows keep.

The rules come from the real values alone, so they hold a model to precisions and dates that it knows nothing of.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.identifiers.keys import count_distinct
from sigmaspace.tables.metrics.distances import without_gaps
from sigmaspace.tables.rules.constructions import Derived, rounded
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.rulebook import breaches

#: A value is out of range when it lies beyond the real ones by this share of their range.
MARGIN = 0.25
#: A column has few values if it has at most this many, with enough rows for each.
MAX_FEW_VALUES = 30
MIN_ROWS_PER_VALUE = 10
MAX_DECIMALS = 9
#: How closely each type of float holds a decimal, relative to its size.
FLOAT64_ERROR = 1e-14
FLOAT32_ERROR = 2e-7
#: Stands for a cell of a date column that names no day. No real date is so early.
NO_SUCH_DATE = -(2.0**62)

#: What is wrong, in words that follow "has", and a mask of the rows that it is wrong with.
Breach: TypeAlias = tuple[str, np.ndarray]


class BrokenRule(NamedTuple):
    """A rule for some columns, with masks of the samples that break it, and of the real rows that do.

    One between columns has a `text`.
    """

    columns: tuple[int, ...]
    reason: str
    samples: np.ndarray
    real: np.ndarray
    text: str = ""


class RealRows(NamedTuple):
    """The `values` [N, C] that samples are held to, and the `rules` between their columns.

    Attributes:
        holders: for each column, a number for each row. Rows that share one count once, as one person's do.
    """

    values: np.ndarray
    rules: Sequence[Rule] = ()
    holders: Sequence[np.ndarray] = ()

    def holders_of(self, place: int) -> np.ndarray:
        return self.holders[place] if self.holders else np.arange(len(self.values))


def broken_rules(columns: Sequence[Column], samples: np.ndarray, real: RealRows) -> list[BrokenRule]:
    """What each column can hold, and then the rules between them, as far as any sample or real row breaks those."""
    broken = []
    for index, column in enumerate(columns):
        breached = _column_rules(samples[:, index], real.values[:, index], real.holders_of(index), column.ordered)
        broken += [BrokenRule((index,), reason, rows, np.zeros(len(real.values), bool)) for reason, rows in breached]
    tables = [torch.tensor(table.T) for table in (with_gaps_for_false_dates(samples), real.values)]
    for rule in real.rules:
        finest_holders = max(map(real.holders_of, rule.places), key=count_distinct)
        broken += _breaches_of(rule, columns, tables, finest_holders)
    return [rule for rule in broken if rule.samples.any() or rule.real.any()]


def with_gaps_for_false_dates(samples: np.ndarray) -> np.ndarray:
    return np.where(samples == NO_SUCH_DATE, np.nan, samples)


def _column_rules(samples: np.ndarray, real: np.ndarray, holders: np.ndarray, ordered: bool) -> Iterator[Breach]:
    if not np.isnan(real).any():
        yield "a gap, where the real rows have none", np.isnan(samples)
    is_no_date = samples == NO_SUCH_DATE
    yield "a date that does not exist", is_no_date

    samples = np.where(is_no_date, np.nan, samples)
    is_present = ~np.isnan(samples)
    values = np.unique(without_gaps(real))
    if ordered and not _has_few_values(real, holders):
        for reason, rows in _number_rules(samples, values):
            yield reason, is_present & rows
        return
    if not ordered:
        values = values[values >= 0]  # a negative level is one that the model does not have
    yield "a value that the real rows never have", is_present & ~np.isin(samples, values)


def _has_few_values(column: np.ndarray, holders: np.ndarray) -> bool:
    """Whether a column's values are all that it can hold. Twenty people's salaries are not, in any number of rows."""
    is_present = ~np.isnan(column)
    values, codes = np.unique(column[is_present], return_inverse=True)
    if len(values) > MAX_FEW_VALUES:
        return False
    holdings = np.unique(holders[is_present] * len(values) + codes)
    counts = np.bincount(holdings % max(len(values), 1))
    rows = counts.sum()
    # By Good and Turing, the share of the rows whose value occurs once is the chance that a new row has a new one.
    is_complete = (counts == 1).sum() <= rows / 100
    return bool(is_complete and len(values) <= rows / MIN_ROWS_PER_VALUE)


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


def _breaches_of(
    rule: Rule, columns: Sequence[Column], tables: Sequence[Tensor], holders: np.ndarray
) -> Iterator[BrokenRule]:
    """A rule's breaches in the samples and the real rows, each [C, N]. A difference may also take only a few values."""
    samples, real = tables
    of_samples, of_real = (breaches(rule, rows, columns).numpy() for rows in (samples, real))
    yield BrokenRule(rule.places, f"a breach of the rule: {rule.text}", of_samples, of_real, rule.text)

    derived = rule.construction
    if isinstance(derived, Derived) and not derived.is_exact and not derived.exceptions:
        differences, real_differences = (
            rounded(rows[derived.place] - derived.expected(rows), derived.step).numpy() for rows in (samples, real)
        )
        if _has_few_values(real_differences, holders):
            is_new = ~np.isnan(differences) & ~np.isin(differences, real_differences) & ~of_samples
            yield BrokenRule(rule.places, "a difference that the real rows never have", is_new, np.zeros_like(of_real))
