"""The days of the week and the hours of the day that a column of times keeps to."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch

from sigmaspace.tables.rules.calendar import FIRST_WEEKDAY, HOUR, WEEKDAYS
from sigmaspace.tables.rules.expressions import quoted, whole_multiples
from sigmaspace.tables.rules.search.evidence import FALSE_DISCOVERY_RATE, Evidence, is_kept, is_significant
from sigmaspace.tables.rules.search.patterns import Pattern, repeats_enough
from sigmaspace.tables.rules.search.profiles import Profile

#: A slot is closed if it has at most this share of the rows of a usual one.
MAX_CLOSED_SHARE = 0.15
#: A pattern with no closed slot is learnt if it is this far from even, in total variation.
MIN_UNEVENNESS = 0.1


def timetable_of(profile: Profile, evidence: Evidence) -> Pattern | None:
    """The days of the week and the hours of the day in which a column's times lie, or are commoner."""
    day = profile.per_unit
    step = profile.column.step
    exceptions = _placeholders(profile, evidence)
    is_usual = ~np.isnan(profile.values) & ~np.isin(profile.values, exceptions)
    _, first_rows = np.unique(evidence.holders[profile.place][is_usual], return_index=True)
    times = profile.values[is_usual][first_rows]
    complexity = math.log(len(evidence.columns))

    days = _slots(times, day, 7, complexity)
    hours = _slots(times, HOUR, 24, complexity) if step <= HOUR < day else None
    if days is None and hours is None:
        return None
    units = (*([7 * day] if days is not None else []), day, *([step] if step < day else []))
    name = quoted(profile.column.name)
    open_days = np.ones(7, bool) if days is None else days
    if hours is None or hours.all():
        text = f"{name} is on {_weekdays(open_days)}"
        if open_days.all():
            text = f"{name} follows the {'day of the week' if hours is None else 'time of day'}"
        return Pattern(text, units, day, 7, _indices(open_days), exceptions)

    is_open = _open_hours(times, open_days, hours, complexity)
    return Pattern(f"{name} is {_opening_hours(is_open)}", units, HOUR, is_open.size, _indices(is_open), exceptions)


def _placeholders(profile: Profile, evidence: Evidence) -> tuple[float, ...]:
    """The common values that lie at an end of the column, such as 9999-12-31."""
    values, _ = profile.tally
    return tuple(value for value in evidence.exceptions(profile.place) if value in (values[0], values[-1]))


def _slots(times: np.ndarray, wide: float, count: int, complexity: float) -> np.ndarray | None:
    """Which slots of a cycle are open, if the times are not even over them."""
    period = wide * count
    if not repeats_enough(times, period):
        return None
    slots = whole_multiples(torch.from_numpy(times), wide).numpy()
    # A last period that is cut short would favour its first slots.
    in_whole_periods = slots < slots.min() + (np.ptp(slots) + 1) // count * count
    counts = np.bincount((slots[in_whole_periods] % count).astype(np.int64), minlength=count)
    shares = counts / max(counts.sum(), 1)

    every = np.bincount((slots % count).astype(np.int64), minlength=count)
    is_closed = _closed(every, np.full(count, 1 / count), complexity)
    if is_closed.any():
        return ~is_closed
    divergence = (shares[shares > 0] * np.log(shares[shares > 0] * count)).sum()
    # A chi-squared variable of k degrees seldom passes k + 2 sqrt(k t) + 2 t (Laurent and Massart 2000).
    nats = complexity - math.log(FALSE_DISCOVERY_RATE)
    is_uneven = 2 * counts.sum() * divergence > count + 2 * math.sqrt(count * nats) + 2 * nats
    if is_uneven and np.abs(shares - 1 / count).sum() / 2 >= MIN_UNEVENNESS:
        return np.ones(count, bool)
    return None


def _closed(counts: np.ndarray, chances: np.ndarray, complexity: float) -> np.ndarray:
    """The slots that are empty, or all but, where chance would have filled them. They must be few runs of slots."""
    expected = chances * counts.sum()
    is_low = counts <= MAX_CLOSED_SHARE * expected
    usual = np.median((counts / np.maximum(expected, 1e-300))[~is_low]) if not is_low.all() else 0
    is_closed = (counts <= MAX_CLOSED_SHARE * usual * expected) & (expected > 0)
    runs = np.count_nonzero(is_closed & ~np.roll(is_closed, 1))
    share = counts[is_closed].sum() / max(counts.sum(), 1)
    chance = chances[is_closed].sum()
    complexity += 2 * runs * math.log(len(counts))
    if runs and is_kept(share, chance) and is_significant(counts.sum(), share, chance, complexity):
        return is_closed
    return np.zeros_like(is_closed)


def _open_hours(times: np.ndarray, days: np.ndarray, hours: np.ndarray, complexity: float) -> np.ndarray:
    """[7, 24], in which a day may close sooner than the others."""
    is_open = days[:, None] & hours
    counts = np.bincount((times // HOUR % is_open.size).astype(np.int64), minlength=is_open.size).reshape(7, 24)
    counts *= is_open
    for day in np.flatnonzero(days):
        others = counts.sum(0) - counts[day]
        is_open[day] &= ~_closed(counts[day], others / max(others.sum(), 1), complexity + math.log(7))
    return is_open


def _indices(is_open: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(is_open).tolist())


def _runs(is_open: Sequence[bool] | np.ndarray) -> list[tuple[int, int]]:
    """The first and the last index of each stretch that is open."""
    stretches = [list(group) for key, group in groupby(range(len(is_open)), lambda index: is_open[index]) if key]
    return [(stretch[0], stretch[-1]) for stretch in stretches]


def _weekdays(is_open: np.ndarray) -> str:
    runs = _runs(np.roll(is_open, FIRST_WEEKDAY))
    return " and ".join(
        WEEKDAYS[first] if first == last else f"{WEEKDAYS[first]} to {WEEKDAYS[last]}" for first, last in runs
    )


def _opening_hours(is_open: np.ndarray) -> str:
    timetables = dict.fromkeys(tuple(hours) for hours in np.roll(is_open, FIRST_WEEKDAY, axis=0).tolist() if any(hours))
    phrases = []
    for hours in timetables:
        days = (is_open == hours).all(1)
        stretches = " and ".join(f"{first}:00 to {last}:59" for first, last in _runs(hours))
        phrases.append(f"from {stretches}" if days.all() else f"on {_weekdays(days)} from {stretches}")
    return ", or ".join(phrases)
