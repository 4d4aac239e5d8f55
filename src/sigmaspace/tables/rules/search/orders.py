"""Columns that are never below others, or that stay close to them, as the end of a trip does to its start."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.rules.expressions import Arithmetic, Constant, Expression
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import MAX_CANDIDATES, MAX_DIRT, Evidence, is_significant
from sigmaspace.tables.rules.search.profiles import Profile, entropy

#: The difference is learnt in place of a column if that saves so many nats: for times, and for numbers.
MIN_GAIN_FOR_TIMES = -0.3
MIN_GAIN_FOR_NUMBERS = 0.5
#: With no order between the columns it must save this much, so that it is about twelve times narrower than either.
MIN_GAIN_WITHOUT_ORDER = 2.5
#: Columns that merely rise together have some rows out of order too. Those count as dirt if chance gives this share.
MIN_CHANCE_IF_DIRTY = 0.15
#: Of two columns that would gain about as much, the later or the larger is computed.
PREFERENCE = 0.25
#: The bounds of a column that are tried in pairs, as in high = max(open, close) + a difference.
MAX_PAIRED_BOUNDS = 3
PAIRED_ROWS = 2048
MAX_ORDERS = 64


class Order(NamedTuple):
    high: Profile
    low: Profile
    rule: Rule


class Difference(NamedTuple):
    """A column could be learnt as its difference from `base`, which would save `gain` nats."""

    gain: float
    target: Profile
    base: Expression
    rule: Rule


def find_orders(evidence: Evidence) -> None:
    """The tightest differences become coordinates. The orders that those do not imply are checked."""
    orders = list(_orders(evidence))
    differences = [*_ordered_differences(orders, evidence), *_close_pairs(orders, evidence)]
    rules_before = len(evidence.rules)
    for difference in sorted(differences, key=lambda difference: _priority(difference, evidence)):
        if len(evidence.rules) < rules_before + MAX_ORDERS:
            _accept_difference(difference, evidence)

    kept = {frozenset(rule.places) for rule in evidence.rules[rules_before:]}
    above: dict[int, set[int]] = defaultdict(set)
    for high, low, rule in orders:
        if not rule.dirt and _is_above(high.place, low.place, above):
            continue
        if not rule.dirt:
            above[low.place].add(high.place)
        if frozenset(rule.places) in kept:
            continue
        if len(evidence.rules) < rules_before + MAX_ORDERS and evidence.chance_of_breaking(rule) > 2 * rule.dirt:
            evidence.accept(rule)


def _priority(difference: Difference, evidence: Evidence) -> tuple[bool, float]:
    """A column is computed from one that has gaps only as a last resort, since it must then be sampled as well."""
    is_gap = np.isnan(evidence.screened[[difference.target.place, *difference.base.places]])
    lacks_base = is_gap[1:].any(0) & ~is_gap[0]
    is_larger = difference.rule.operator.startswith(">")
    return bool(lacks_base.any()), -difference.gain - PREFERENCE * is_larger


def _complexity(evidence: Evidence) -> float:
    return 2 * math.log(len(evidence.profiles))


def _is_above(high: int, low: int, above: dict[int, set[int]]) -> bool:
    """Whether a chain of orders leads from one column up to the other."""
    reached = {low}
    while more := set().union(*(above[place] for place in reached)) - reached:
        reached |= more
    return high in reached


def _comparable(evidence: Evidence) -> Iterator[tuple[list[Profile], np.ndarray, np.ndarray]]:
    """Each set of columns on one scale, with some of their real rows and of their shuffled ones, [columns, n]."""
    by_scale = defaultdict(list)
    for profile in evidence.profiles:
        if profile.is_measured and profile.variety > 2:
            by_scale[profile.scale].append(profile)
    for profiles in by_scale.values():
        places = [profile.place for profile in profiles]
        per_unit = np.array([[profile.per_unit] for profile in profiles])
        real = evidence.screened[places, :PAIRED_ROWS] / per_unit
        yield profiles, real, evidence.shuffled[places, :PAIRED_ROWS].numpy() / per_unit


def _orders(evidence: Evidence) -> Iterator[Order]:
    """Those that chance would break most often come first, since they are between neighbours in any chain."""
    candidates = []
    for profiles, real, shuffled in _comparable(evidence):
        observed = _shares_below(real)
        chance = _shares_below(shuffled)
        for high, low in np.argwhere((chance > 0) & (observed <= np.minimum(2 * MAX_DIRT, chance / 3))):
            candidates.append((chance[high, low], profiles[high], profiles[low]))

    candidates.sort(key=lambda candidate: -candidate[0])
    for chance, high, low in candidates[: MAX_CANDIDATES // 2]:
        rule = evidence.supported(_comparison(high.exact, ">=", low.exact, evidence.names), _complexity(evidence))
        if rule and (not rule.dirt or chance >= MIN_CHANCE_IF_DIRTY):
            yield Order(high, low, _strictest(rule, evidence))


def _shares_below(rows: np.ndarray) -> np.ndarray:
    """[i, j] is the share of the rows that have both columns, in which column i is below column j."""
    is_present = (~np.isnan(rows)).astype(np.float32)
    below = np.array([np.count_nonzero(column < rows, axis=1) for column in rows])
    return below / np.maximum(is_present @ is_present.T, 1)


def _comparison(left: Expression, operator: str, right: Expression, names: Sequence[str]) -> Rule:
    return Rule(f"{left.spelt(names)} {operator} {right.spelt(names)}", left, operator, right)


def _strictest(rule: Rule, evidence: Evidence) -> Rule:
    """The strict order, if no row has a tie and chance would give some."""
    strict = replace(_comparison(rule.left, ">", rule.right, evidence.names), dirt=rule.dirt)
    ties_by_chance = float((rule.excess(evidence.shuffled) == 0).double().mean()) * evidence.table.shape[1]
    if ties_by_chance >= 1 and not (rule.excess(evidence.table) == 0).any():
        return strict
    return rule


def _ordered_differences(orders: list[Order], evidence: Evidence) -> Iterator[Difference]:
    """Each column of an order as the other plus a difference, or as the nearer of two of its bounds plus one."""
    bounds = defaultdict(list)
    for high, low, rule in orders:
        flipped = _comparison(low.exact, rule.operator.replace(">", "<"), high.exact, evidence.names)
        bounds[high.place, "max"].append(_difference(high, low.exact, rule, evidence))
        bounds[low.place, "min"].append(_difference(low, high.exact, replace(flipped, dirt=rule.dirt), evidence))

    for (_, extreme), differences in bounds.items():
        tightest = sorted(differences, key=lambda difference: -difference.gain)[:MAX_PAIRED_BOUNDS]
        candidates = list(differences)
        for first, second in combinations(tightest, 2):
            base = Arithmetic(extreme, first.base, second.base)
            rule = _comparison(first.target.exact, first.rule.operator[0] + "=", base, evidence.names)
            both = _difference(first.target, base, replace(rule, dirt=max(first.rule.dirt, second.rule.dirt)), evidence)
            if both.gain > first.gain + 0.1:
                candidates.append(both)
        yield from (candidate for candidate in candidates if candidate.gain > min_gain(candidate.target))


def min_gain(target: Profile) -> float:
    return MIN_GAIN_FOR_NUMBERS if target.scale == "number" else MIN_GAIN_FOR_TIMES


def gain_of(target: Profile, formula: Expression, evidence: Evidence) -> float:
    """The nats that are saved by learning what a formula, in the column's own units, leaves of it.

    It counts against the formula that it is finer than the column, since both are then rounded.
    """
    values = evidence.screened[target.place]
    residuals = values - formula(torch.from_numpy(evidence.screened)).numpy()
    is_usual = np.isfinite(residuals) & ~np.isin(values, evidence.exceptions(target.place))
    step = target.column.step
    if step:
        residuals = (residuals / step).round() * step
    gain = entropy(values[is_usual], step) - entropy(residuals[is_usual], step)
    return gain if math.isfinite(gain) else -math.inf


def _difference(target: Profile, base: Expression, rule: Rule, evidence: Evidence) -> Difference:
    return Difference(gain_of(target, target.exact.solved_for(target.place, base), evidence), target, base, rule)


def _close_pairs(orders: list[Order], evidence: Evidence) -> Iterator[Difference]:
    """Columns that follow each other closely on either side, as a flight's arrival does its timetable."""
    ordered = {frozenset((order.high.place, order.low.place)) for order in orders}
    candidates = []
    for profiles, real, shuffled in _comparable(evidence):
        narrowing = _usual_distances(real[:, :256]) / np.maximum(_usual_distances(shuffled[:, :256]), 1e-300)
        for later, earlier in np.argwhere(np.tril(narrowing < math.exp(-MIN_GAIN_WITHOUT_ORDER), -1)):
            if frozenset((profiles[later].place, profiles[earlier].place)) not in ordered:
                candidates.append((narrowing[later, earlier], profiles[later], profiles[earlier]))

    candidates.sort(key=lambda candidate: candidate[0])
    for _, *pair in candidates[: MAX_CANDIDATES // 8]:
        for target, other in (pair, pair[::-1]):
            rule = _closeness(target, other, evidence)
            difference = rule and _difference(target, other.exact, rule, evidence)
            if difference and difference.gain > MIN_GAIN_WITHOUT_ORDER:
                yield difference


def _usual_distances(rows: np.ndarray) -> np.ndarray:
    """[i, j] is the mean distance between two columns, in the rows that have both. It is NaN if none has."""
    distances = np.ma.masked_invalid(np.abs(rows[:, None] - rows))
    return distances.mean(2).filled(np.nan)


def _closeness(target: Profile, other: Profile, evidence: Evidence) -> Rule | None:
    """That two columns are never further apart than a round number, which is twice what all but the rarest rows are."""
    names = evidence.names
    distance = Arithmetic("max", target.exact - other.exact, other.exact - target.exact)
    distances = distance(evidence.table).numpy()
    distances = np.sort(distances[~np.isnan(distances)])
    if len(distances) < evidence.min_count:
        return None
    limit = float(f"{2 * distances[-evidence.min_count]:.1g}")
    text = f"{target.exact.spelt(names)} stays near {other.exact.spelt(names)}"
    usual = Rule(text, distance, "<=", Constant(float(np.quantile(distances, 0.9))))
    chance = evidence.chance_of_breaking(usual)
    if chance <= 0.1 or not is_significant(evidence.test(usual).rows, 0.1, chance, _complexity(evidence) + 2):
        return None
    return Rule(text, distance, "<=", Constant(limit))


def _accept_difference(difference: Difference, evidence: Evidence) -> None:
    _, target, base, rule = difference
    if not evidence.can_make([target.place], base.places):
        return
    formula = target.exact.solved_for(target.place, base)
    if _is_implied(target, formula, evidence):
        return
    evidence.accept(rule, evidence.derived(rule, target.place, formula, is_exact=False))


def _is_implied(target: Profile, formula: Expression, evidence: Evidence) -> bool:
    """Whether the rules so far keep the column about as close to the formula as the real rows do."""
    real, shuffled = (
        (rows[target.place] - formula(rows)).abs().nanmedian()
        for rows in (torch.from_numpy(evidence.screened), evidence.shuffled)
    )
    return bool(shuffled <= 1.1 * real and evidence.book.makers.keys() & set(formula.places))
