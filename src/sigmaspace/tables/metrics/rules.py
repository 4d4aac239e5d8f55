"""Impossible values: those that break a rule which every real row keeps.

The rules come from the real values alone, so they hold a model to precisions and dates that it knows nothing of.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

#: A value is out of range when it lies beyond the real ones by this share of their range.
MARGIN = 0.25
#: A column has few values if it has at most so many, with so many rows for each.
FEW_VALUES, ROWS_FOR_A_VALUE = 30, 10
MAX_DECIMALS = 9
MAX_ROWS_FOR_DEPENDENCIES = 20_000
#: Stands for a cell of a date column that names no day. No real date is so early.
NO_SUCH_DATE = -(2.0**62)

#: What is wrong, in words that follow "has", and the rows that it is wrong with.
Breach = tuple[str, np.ndarray]


class Broken(NamedTuple):
    """A rule for one column or two, and a mask of the rows that break it."""

    columns: tuple[int, ...]
    reason: str
    rows: np.ndarray


def broken_rules(ours: np.ndarray, real: np.ndarray, ordered: Sequence[bool], paired: np.ndarray) -> list[Broken]:
    """The rules of each column, and of each pair of the `paired` ones, that some of our rows break."""
    found = [
        Broken((index,), *breach)
        for index, is_ordered in enumerate(ordered)
        for breach in _column_rules(ours[:, index], real[:, index], is_ordered)
    ]
    return [one for one in found if one.rows.any()] + list(_dependencies(ours, real, paired))


def _column_rules(ours: np.ndarray, real: np.ndarray, ordered: bool) -> Iterator[Breach]:
    values, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    if counts.sum() == len(real):
        yield "a gap, where the real rows have none", np.isnan(ours)
    yield "a date that does not exist", ours == NO_SUCH_DATE
    present = ~np.isnan(ours := np.where(ours == NO_SUCH_DATE, np.nan, ours))
    # By Good and Turing, the share of the rows whose value occurs once is the chance that a new row has a new one.
    few = len(values) <= min(FEW_VALUES, counts.sum() / ROWS_FOR_A_VALUE) and (counts == 1).sum() <= counts.sum() / 100
    if few or not ordered:
        yield "a value that the real rows never have", present & ~np.isin(ours, values[ordered | (values >= 0)])
        return
    low, high = values[0], values[-1]
    if _is_date(values).all():
        yield "a date that does not exist", present & ~_is_date(ours)
    if low >= 0 or high <= 0:
        yield f"a {'negative' if low >= 0 else 'positive'} value", ours < 0 if low >= 0 else ours > 0
    margin = MARGIN * high - MARGIN * low
    yield "a value far outside the real range", (ours < low - margin) | (ours > high + margin)
    for reason, rows in _lattice(ours, values):
        yield reason, present & rows


def _is_date(values: np.ndarray) -> np.ndarray:
    """Whether each number spells a day from the year 1000 to 2999 as YYYYMMDD."""
    spelt = (values >= 1000_01_01) & (values <= 2999_12_31) & (values == np.floor(values))
    years, rest = np.divmod(np.where(spelt, values, 0).astype(np.int64), 10_000)
    months, days = np.divmod(rest, 100)
    month = (12 * (years - 1970) + months - 1).astype("datetime64[M]")
    lengths = ((month + 1).astype("datetime64[D]") - month.astype("datetime64[D]")).astype(np.int64)
    return spelt & (months >= 1) & (months <= 12) & (days >= 1) & (days <= lengths)


@np.errstate(over="ignore", invalid="ignore")
def _lattice(ours: np.ndarray, values: np.ndarray) -> list[Breach]:
    """The fewest decimals that spell the real values, and the widest step that parts them, if there are any."""
    # An array of float32 holds a decimal only to its own precision.
    for error in (1e-14, 2e-7) if (values.astype(np.float32) == values).all() else (1e-14,):
        for decimals in range(MAX_DECIMALS + 1):
            known, made = (np.nan_to_num(x) * 10.0**decimals for x in (values, ours))
            if np.abs(known).max() * error > 0.1:
                break  # rounding errors would pass for whole numbers
            if (np.abs(known - known.round()) <= error * np.abs(known)).all():
                finer = np.abs(made - made.round()) > error * np.abs(made)
                origin = known[0].round()
                step = max(int(np.gcd.reduce((known.round() - origin).astype(np.int64))), 1)
                between = ~finer & ((made.round() - origin) % step > 0)
                return [
                    (f"more than {decimals} decimal{'s' * (decimals > 1)}" if decimals else "a fraction", finer),
                    (f"a value between the real steps of {step / 10**decimals:.12g}", between),
                ]
    return []


def _dependencies(ours: np.ndarray, real: np.ndarray, paired: np.ndarray) -> Iterator[Broken]:
    """Where each real value of one column always comes with the same value of another, our rows must do so too."""
    real = real[:MAX_ROWS_FOR_DEPENDENCIES]
    coded = [np.unique(np.r_[real[:, index], ours[:, index]], return_inverse=True)[1] for index in paired]
    known, made = np.split(np.array(coded, np.int32), [len(real)], axis=1)
    # A value that is new is the fault of its column alone.
    seen = np.array([np.isin(*pair) for pair in zip(made, known, strict=True)])
    found: dict[tuple[int, ...], Broken] = {}
    for key, column in enumerate(known):
        values, first, places = np.unique(column, return_index=True, return_inverse=True)
        if not 1 < len(values) <= len(real) / ROWS_FOR_A_VALUE:
            continue
        witnesses = first[np.searchsorted(values, made[key]).clip(max=len(values) - 1)]
        likely = np.flatnonzero((known[:, first[places[:500]]] == known[:, :500]).all(1))
        for other in likely[(known[likely][:, first[places]] == known[likely]).all(1)]:
            if (rows := seen[key] & seen[other] & (made[other] != known[other, witnesses])).any():
                columns = tuple(sorted((int(paired[key]), int(paired[other]))))
                found[columns] = Broken(columns, "a combination that the real rows never have", rows)
    yield from found.values()
