"""Gaps that have a reason, such as the shipping date of an order that was cancelled."""

import numpy as np
import torch

from sigmaspace.tables.rules.expressions import Cell, IsGap, quoted
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import MAX_CANDIDATES, Evidence
from sigmaspace.tables.rules.search.lookups import MAX_DISAGREEING, Key, Table, keys_of, supported_lookup, table_of
from sigmaspace.tables.rules.search.profiles import Profile

#: A key is checked if it accounts for this share of a column's gaps.
MIN_GAPS_EXPLAINED = 0.25


def find_gap_rules(evidence: Evidence) -> None:
    """Columns that are empty, or are not, for some values of a key or wherever another column is empty."""
    targets = [profile for profile in evidence.profiles if profile.has_gaps and profile.variety]
    keys = [Key(IsGap(Cell(target.place)), quoted(target.column.name), 1) for target in targets]
    keys += [key for key in keys_of(evidence) if not key.is_continuous] if targets else []
    screened = torch.from_numpy(evidence.screened)
    are_gaps = evidence.table[[target.place for target in targets]][:, evidence.screened_rows].isnan().numpy()

    candidates = []
    for key in keys:
        explained = _gaps_explained(key.expression(screened).numpy(), are_gaps, evidence.min_count)
        for index in np.flatnonzero(explained >= MIN_GAPS_EXPLAINED):
            if targets[index].place != key.place:
                candidates.append((-round(explained[index], 2), key.variety, key.place, key, targets[index]))

    decided: dict[int, int] = {}
    for *_, key, target in sorted(candidates, key=lambda candidate: candidate[:3])[:MAX_CANDIDATES]:
        if target.place in decided or _leads_to(key.place, target.place, decided):
            continue
        rule = _gap_rule(key, target, evidence)
        if rule:
            evidence.accept(rule)
            decided[target.place] = key.place


def _leads_to(start: int, end: int, decided: dict[int, int]) -> bool:
    while start in decided and start != end:
        start = decided[start]
    return start == end


def _gaps_explained(key_values: np.ndarray, are_gaps: np.ndarray, min_count: int) -> np.ndarray:
    """For each column of `are_gaps` [T, n], the share of its gaps whose key nearly always has one."""
    order = np.argsort(key_values, kind="stable")[: np.count_nonzero(~np.isnan(key_values))]
    _, starts, counts = np.unique(key_values[order], return_index=True, return_counts=True)
    if not len(order):
        return np.zeros(len(are_gaps))
    gaps = np.add.reduceat(are_gaps[:, order], starts, axis=1, dtype=np.int64)
    is_decided = (gaps >= (1 - MAX_DISAGREEING) * counts) & (counts >= max(min_count, 2))
    return (gaps * is_decided).sum(1) / np.maximum(are_gaps.sum(1), 1)


def _gap_rule(key: Key, target: Profile, evidence: Evidence) -> Rule | None:
    is_gap = IsGap(Cell(target.place))
    table = table_of(key, is_gap, evidence)
    # Where gaps only happen to be few, the key does not forbid them.
    attempts = [table, table._replace(entries=np.where(table.entries == 1, 1, np.nan))]
    for attempt in attempts:
        if (attempt.entries == 1).any():
            rule = supported_lookup(_gap_text(key, target, attempt), is_gap, key, attempt, evidence)
            if rule and (not rule.dirt or attempt is attempts[-1]):
                return rule
    return None


def _gap_text(key: Key, target: Profile, table: Table) -> str:
    name = quoted(target.column.name)
    if not isinstance(key.expression, IsGap):
        return f"{key.title} determines where {name} is empty"
    follows_its_gaps = (table.entries[table.keys == 1] == 1).any()
    if follows_its_gaps:
        return f"{name} is empty where {key.title} is"
    return f"{name} is empty where {key.title} is not"
