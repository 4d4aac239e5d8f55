"""Patterns that repeat along one column: days of the week and hours, and the steps and endings of amounts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.rules.calendar import FIRST_WEEKDAY, HOUR, WEEKDAYS
from sigmaspace.tables.rules.constructions import Split
from sigmaspace.tables.rules.expressions import Among, Cell, Constant, Phase, quoted, whole_multiples
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import FALSE_DISCOVERY_RATE, MAX_DIRT, Evidence, is_kept, is_significant
from sigmaspace.tables.rules.search.profiles import Profile, common_step

MAX_COLUMNS = 1024
#: A pattern must be seen to repeat about so many times.
MIN_PERIODS = 3
#: A slot is closed if it has at most this share of the rows of a usual one.
MAX_CLOSED_SHARE = 0.15
#: A pattern with no closed slot is learnt if it is this far from even, in total variation.
MIN_UNEVENNESS = 0.1
#: The periods that endings are sought in, counted in a column's steps.
PERIODS = (
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    10,
    12,
    15,
    20,
    24,
    25,
    30,
    50,
    60,
    100,
    250,
    500,
    1000,
    2500,
    5000,
    10**4,
    10**5,
    10**6,
)
FINEST_STEP = 1e-4
MAX_ENDINGS = 12
MIN_ENDING_SHARE = 0.02
#: Endings must save so many nats, and a longer period so many more than a shorter one.
MIN_SAVING = 0.3
MIN_FURTHER_SAVING = 0.1


class Pattern(NamedTuple):
    """A cycle of `slots` that are each so `wide`, and those in which values may lie.

    Attributes:
        units: those of its `Split`.
        open: the indices of the slots that are. If all are, the pattern is only uneven.
    """

    text: str
    units: tuple[float, ...]
    wide: float
    slots: int
    open: tuple[int, ...]
    exceptions: tuple[float, ...]


def find_cycles(evidence: Evidence) -> None:
    """A column comes before those that are computed from it, in which its pattern may then be implied."""
    places = [place for place, column in enumerate(evidence.columns) if column.ordered and column.step]
    for place in sorted(places[:MAX_COLUMNS], key=lambda place: len(list(evidence.book.inputs_of(place)))):
        profile = evidence.profile(place)
        pattern = None
        if profile.is_measured and profile.scale == "date":
            pattern = _timetable(profile, evidence)
        elif profile.is_measured and _holds_amounts(profile):
            pattern = _endings(profile, evidence)
        if pattern:
            _accept(pattern, profile, evidence)


def _accept(pattern: Pattern, profile: Profile, evidence: Evidence) -> None:
    cell = Cell(profile.place)
    is_strict = len(pattern.open) < pattern.slots
    left = cell * 0 + 1
    if is_strict:
        left = Among(Phase(cell, pattern.wide, pattern.slots), tuple(map(float, pattern.open)))
    guard = Constant(1.0) - Among(cell, pattern.exceptions) if pattern.exceptions else None
    rule = Rule(pattern.text, left, "==", Constant(1.0), guard)
    rule = replace(rule, dirt=evidence.test(rule).dirt)

    if profile.place in evidence.book.makers:
        if is_strict and evidence.supported(rule, complexity=0):  # the pattern has paid for its own choice
            evidence.accept(rule)
    elif not profile.is_listed:
        has_one_ending = is_strict and len(pattern.open) == 1 and pattern.wide == pattern.units[-1] and not rule.dirt
        ending = float(f"{pattern.open[0] * pattern.wide:.12g}") if has_one_ending else None
        evidence.accept(rule, Split(profile.place, pattern.units, ending, pattern.exceptions))
    elif is_strict and not rule.dirt:  # a list of values keeps its pattern by itself
        evidence.accept(rule)


def _repeats_enough(values: np.ndarray, period: float) -> bool:
    """Whether the values spread over several periods, by the exponential of their entropy."""
    _, counts = np.unique(np.floor(values / period), return_counts=True)
    shares = counts / max(counts.sum(), 1)
    return bool(np.exp(-(shares * np.log(shares)).sum()) >= MIN_PERIODS)


# Times


def _timetable(profile: Profile, evidence: Evidence) -> Pattern | None:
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
    if not _repeats_enough(times, period):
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


# Amounts


class Endings(NamedTuple):
    """The common remainders of a period, the share of the rows that have one, and the nats that knowing them saves."""

    period: int
    common: np.ndarray
    share: float
    saving: float


def _holds_amounts(profile: Profile) -> bool:
    """The last digits of a long decimal say only how it was printed."""
    column = profile.column
    return isinstance(column, Quantity) and not column.digits and column.step >= FINEST_STEP and not column.origin


def _endings(profile: Profile, evidence: Evidence) -> Pattern | None:
    step = profile.column.step
    exceptions = evidence.exceptions(profile.place)
    values = profile.screened[~np.isin(profile.screened, exceptions)]
    if len(values) < 2 or np.abs(values).max() > 2**52 * step:
        return None
    units = (values / step).round().astype(np.int64)
    distinct = np.unique(units)

    best = None
    for period in sorted({*PERIODS, int(common_step(distinct - distinct[0], 1.0))} - {1}):
        if period * MIN_PERIODS > np.ptp(units) + period:
            break
        endings = _common_endings(units, period, evidence.min_count)
        is_better = endings.saving > (best.saving + MIN_FURTHER_SAVING if best else MIN_SAVING)
        if is_better and _repeats_enough(units, period) and _is_clear(endings, distinct, len(evidence.columns)):
            best = endings
    if best is None:
        return None
    return _pattern_of(best, profile, exceptions)


def _common_endings(units: np.ndarray, period: int, min_count: int) -> Endings:
    remainders, counts = np.unique(units % period, return_counts=True)
    is_common = counts >= max(max(MIN_ENDING_SHARE, 1.5 / period) * len(units), min_count)
    if not 0 < is_common.sum() <= MAX_ENDINGS:
        return Endings(period, remainders[:0], 0.0, 0.0)
    shares = counts[is_common] / len(units)
    rest = (len(units) - counts[is_common].sum()) / len(units)
    saving = (shares * np.log(shares * period)).sum()
    if rest:
        saving += rest * math.log(rest * period / (period - len(shares)))
    return Endings(period, remainders[is_common], 1 - rest, float(saving))


def _is_clear(endings: Endings, distinct: np.ndarray, columns: int) -> bool:
    """Each value counts once, since the rows that repeat one say nothing of a pattern."""
    share = float(np.isin(distinct % endings.period, endings.common).mean())
    chance = len(endings.common) / endings.period
    complexity = math.log(columns * len(PERIODS)) + len(endings.common) * math.log(endings.period)
    return share > chance and is_significant(len(distinct), share, chance, complexity)


def _pattern_of(endings: Endings, profile: Profile, exceptions: tuple[float, ...]) -> Pattern:
    step = profile.column.step
    period = float(f"{endings.period * step:.12g}")
    name = quoted(profile.column.name)
    multiple = f"a multiple of {period:.12g}"
    if endings.common.tolist() != [0]:
        multiple += " plus " + " or ".join(f"{ending * step:.12g}" for ending in endings.common)
    if endings.share < 1 - MAX_DIRT:
        return Pattern(f"{name} is often {multiple}", (period, step), step, 1, (0,), exceptions)
    is_other = ~np.isin((np.array(exceptions) / step).round() % endings.period, endings.common)
    if len(endings.common) == 1:  # a value that has the one ending stays whole anyway
        exceptions = tuple(np.array(exceptions)[is_other].tolist())
    open_slots = tuple(endings.common.tolist())
    return Pattern(f"{name} is {multiple}", (period, step), step, endings.period, open_slots, exceptions)
