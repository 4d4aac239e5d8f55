"""Columns that another one determines: a country by its city, a month by its date, or a band by an age."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.rules.calendar import DAY, PARTS
from sigmaspace.tables.rules.expressions import (
    Among,
    Bands,
    CalendarPart,
    Cell,
    Expression,
    Lookup,
    quoted,
)
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.calendar_parts import complexity_of_pairs, dates_of
from sigmaspace.tables.rules.search.evidence import MAX_CANDIDATES, MAX_DIRT, Evidence
from sigmaspace.tables.rules.search.profiles import Profile

#: A key decides nothing for a value whose rows disagree this often.
MAX_DISAGREEING = 0.1
#: It must decide this share of a column's values.
MIN_DECIDED = 0.8
#: A pair is checked if rows that share a key disagree this much less often than any two rows do.
SCREEN = 0.4
MAX_KEYS = 50_000
MAX_BANDS = 16


class Key(NamedTuple):
    """What may determine a column. A `is_continuous` one does so in bands."""

    expression: Expression
    title: str
    variety: int
    is_continuous: bool = False

    @property
    def place(self) -> int:
        return self.expression.places[0]


class Table(NamedTuple):
    """The rising `keys` that enough rows hold, and the entry of each, which is NaN if it decides nothing."""

    keys: np.ndarray
    entries: np.ndarray
    share_decided: float

    def lookup(self, key: Expression) -> Lookup:
        entries = (None if math.isnan(entry) else entry for entry in self.entries.tolist())
        return Lookup(key, tuple(self.keys.tolist()), tuple(entries))

    @property
    def decided(self) -> int:
        return int((~np.isnan(self.entries)).sum())

    @property
    def complexity(self) -> float:
        """The logarithm of the number of ways to choose the keys that decide nothing."""
        count = len(self.keys)
        return math.lgamma(count + 1) - math.lgamma(self.decided + 1) - math.lgamma(count - self.decided + 1)


def find_lookups(evidence: Evidence) -> None:
    """The shortest tables come first, so that a country follows from its region, and the region from its city."""
    targets = [profile for profile in evidence.profiles if profile.variety > 1 and _repeats(profile)]
    candidates = _screened(
        list(keys_of(evidence)), targets, evidence.screened[[target.place for target in targets]], evidence
    )

    def priority(candidate: tuple[float, Key, Profile]) -> tuple[bool, bool, int, bool, int]:
        disagreeing, key, target = candidate
        lacks_key = np.isnan(evidence.screened[key.place]) & ~np.isnan(evidence.screened[target.place])
        is_partial = disagreeing > MAX_DIRT or (evidence.profile(key.place).has_gaps and lacks_key.any())
        is_dirty = disagreeing > 0 and not key.is_continuous
        return bool(is_partial), is_dirty, key.variety, not evidence.columns[key.place].ordered, key.place

    for _, key, target in sorted(candidates, key=priority)[:MAX_CANDIDATES]:
        if not evidence.can_make([target.place], [key.place]):
            continue
        rule = _bands(key, target, evidence) if key.is_continuous else _lookup(key, target, evidence)
        if rule:
            evidence.accept(rule, evidence.derived(rule, target.place, rule.right))


def _repeats(profile: Profile) -> bool:
    return profile.variety <= profile.tally[1].sum() / 3


def keys_of(evidence: Evidence) -> Iterator[Key]:
    screened = torch.from_numpy(evidence.screened)
    for profile in evidence.profiles:
        if profile.variety > 1 and (profile.variety <= MAX_KEYS or profile.column.ordered):
            yield Key(Cell(profile.place), quoted(profile.column.name), profile.variety, not profile.is_listed)
    for date in dates_of(evidence):
        for name, part in PARTS.items():
            expression = CalendarPart(date.seconds, name)
            values = expression(screened).numpy()
            variety = len(np.unique(values[~np.isnan(values)]))
            if variety > 1 and part.type in ("number", "month") and (part.length > 7 * DAY or date.scale == "date"):
                yield Key(expression, expression.spelt(evidence.names), variety)


def _screened(
    keys: list[Key], targets: list[Profile], values: np.ndarray, evidence: Evidence
) -> list[tuple[float, Key, Profile]]:
    """The pairs in which neighbours by the key seldom disagree on the target, whose screened `values` are [T, n]."""
    if not targets:
        return []
    rows = np.ascontiguousarray(values.T)
    chance = _disagreement(rows[:-1], rows[1:])
    is_banded = np.array([target.variety <= MAX_BANDS for target in targets])
    screened = torch.from_numpy(evidence.screened)
    candidates = []
    for key in keys:
        key_values = key.expression(screened).numpy()
        order = np.argsort(key_values, kind="stable")
        steps = np.diff(key_values[order])
        pairs = np.flatnonzero(steps >= 0 if key.is_continuous else steps == 0)
        disagreeing = _disagreement(rows[order[pairs]], rows[order[pairs + 1]])
        is_candidate = (disagreeing <= SCREEN * chance) & (chance > 0) & (is_banded | (not key.is_continuous))
        for index in np.flatnonzero(is_candidate):
            if targets[index].place != key.place:
                candidates.append((float(disagreeing[index]), key, targets[index]))
    return candidates


def _disagreement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each column of [n, T], the share of the rows in which both have a value, and those differ."""
    differences = first - second
    compared = len(differences) - np.isnan(differences).sum(0)
    agreeing = (differences == 0).sum(0)
    return 1 - agreeing / np.maximum(compared, 1)


def table_of(key: Key, target: Expression, evidence: Evidence) -> Table:
    """The commonest value of the target for each value of the key, where enough different rows hold the two."""
    places = [key.place, *target.places]
    key_values, target_values = (expression(evidence.table).numpy() for expression in (key.expression, target))
    rows = np.flatnonzero(~np.isnan(key_values + target_values) & evidence.trusted(places))
    keys, key_codes, key_counts = np.unique(key_values[rows], return_inverse=True, return_counts=True)
    values, value_codes = np.unique(target_values[rows], return_inverse=True)
    pairs, pair_codes, pair_counts = np.unique(
        key_codes * len(values) + value_codes, return_inverse=True, return_counts=True
    )
    if not len(pairs):
        return Table(keys, keys, 0.0)

    by_count = np.lexsort([pair_counts, pairs // len(values)])
    commonest = by_count[np.searchsorted(pairs // len(values), np.arange(len(keys)), "right") - 1]
    holders = evidence.counts_in_groups(rows, pair_codes, places)[commonest]
    disagreeing = key_counts - pair_counts[commonest]
    is_decided = (holders >= evidence.min_count) & (disagreeing <= np.maximum(MAX_DISAGREEING * key_counts, 1))
    entries = np.where(is_decided, values[pairs[commonest] % len(values)], np.nan)

    is_common = evidence.counts_in_groups(rows, key_codes, [key.place]) >= evidence.min_count
    share_decided = key_counts[is_decided].sum() / max(key_counts[is_common].sum(), 1)
    if key_counts[is_common].sum() < MIN_DECIDED * len(rows):
        share_decided = 0.0
    return _with_every_key(Table(keys[is_common], entries[is_common], float(share_decided)), key, evidence)


def _with_every_key(table: Table, key: Key, evidence: Evidence) -> Table:
    """A category or a part of a date that the table lacks must not take the entry of its neighbour."""
    if isinstance(key.expression, Cell) and evidence.columns[key.place].ordered:
        return table
    keys = np.unique(table.keys[:, None] + [-1, 0, 1])
    if isinstance(key.expression, Cell):
        keys = np.arange(len(evidence.columns[key.place].levels), dtype=np.float64)
    entries = np.full(len(keys), np.nan)
    entries[keys.searchsorted(table.keys)] = table.entries
    return table._replace(keys=keys, entries=entries)


def supported_lookup(text: str, left: Expression, key: Key, table: Table, evidence: Evidence) -> Rule | None:
    guard = Among(key.expression, tuple(table.keys.tolist()))
    rule = Rule(text, left, "==", table.lookup(key.expression), guard)
    return evidence.supported(rule, complexity_of_pairs(evidence) + table.complexity, fitted=table.decided)


def _lookup(key: Key, target: Profile, evidence: Evidence) -> Rule | None:
    table = table_of(key, Cell(target.place), evidence)
    if table.share_decided < MIN_DECIDED or len(np.unique(table.entries[~np.isnan(table.entries)])) < 2:
        return None
    return supported_lookup(
        f"{key.title} determines {quoted(target.column.name)}", Cell(target.place), key, table, evidence
    )


def _bands(key: Key, target: Profile, evidence: Evidence) -> Rule | None:
    """Each value of the target holds one stretch of the key."""
    places = [key.place, target.place]
    key_values, values = evidence.table[places].numpy()
    is_used = ~np.isnan(key_values + values) & evidence.trusted(places)
    levels = [
        level
        for level in target.tally[0].tolist()
        if evidence.count(is_used & (values == level), places) >= evidence.min_count
    ]
    stretches = {level: np.sort(key_values[is_used & (values == level)]) for level in levels}
    levels.sort(key=lambda level: np.median(stretches[level]))
    cuts = [_cut(stretches[low], stretches[high]) for low, high in pairwise(levels)]
    if not cuts or cuts != sorted(set(cuts)):
        return None
    text = f"{key.title} determines {quoted(target.column.name)}"
    rule = Rule(text, Cell(target.place), "==", Bands(key.expression, tuple(cuts), tuple(levels)))
    return evidence.supported(
        rule, complexity_of_pairs(evidence) + len(levels) * math.log(len(key_values)), fitted=len(levels)
    )


def _cut(low: np.ndarray, high: np.ndarray) -> float:
    """The greatest value of the lower band. It is the roundest that parts two rising arrays as well as any does."""
    values = np.union1d(low, high)
    errors = len(low) - low.searchsorted(values, "right") + high.searchsorted(values, "right")
    best = int(errors[:-1].argmin()) if len(values) > 1 else 0
    last, following = values[best], values[min(best + 1, len(values) - 1)]
    for digits in range(1, 16):
        cut = float(f"{last / 2 + following / 2:.{digits}g}")
        if last <= cut <= following:
            return math.nextafter(cut, -math.inf) if cut == following else cut
    return float(last)
