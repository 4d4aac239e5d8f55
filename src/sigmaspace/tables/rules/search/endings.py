"""The steps and endings of amounts, such as multiples of 0.25, or prices that end in .99."""

import math
from typing import NamedTuple

import numpy as np

from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.rules.expressions import quoted
from sigmaspace.tables.rules.search.evidence import MAX_DIRT, Evidence, is_significant
from sigmaspace.tables.rules.search.patterns import MIN_PERIODS, Pattern, repeats_enough
from sigmaspace.tables.rules.search.profiles import Profile, common_step

#: The periods that endings are sought in, counted in a column's steps.
SHORT_PERIODS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 24, 25, 30, 50, 60)
PERIODS = (*SHORT_PERIODS, 100, 250, 500, 1000, 2500, 5000, 10**4, 10**5, 10**6)
FINEST_STEP = 1e-4
MAX_ENDINGS = 12
MIN_ENDING_SHARE = 0.02
#: Endings must save so many nats, and a longer period so many more than a shorter one.
MIN_SAVING = 0.3
MIN_FURTHER_SAVING = 0.1


class Endings(NamedTuple):
    """The common remainders of a period, the share of the rows that have one, and the nats that knowing them saves."""

    period: int
    common: np.ndarray
    share: float
    saving: float


def holds_amounts(profile: Profile) -> bool:
    """The last digits of a long decimal say only how it was printed."""
    column = profile.column
    return isinstance(column, Quantity) and not column.digits and column.step >= FINEST_STEP and not column.origin


def endings_of(profile: Profile, evidence: Evidence) -> Pattern | None:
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
        if is_better and repeats_enough(units, period) and _is_clear(endings, distinct, len(evidence.columns)):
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
