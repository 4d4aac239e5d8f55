"""Groups of columns of two values, of which at most one is on in any row."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sigmaspace.tables.columns.categories import TRUTH
from sigmaspace.tables.rules.constructions import OneHot
from sigmaspace.tables.rules.expressions import Among, Cell, Constant, quoted, total
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import MAX_DIRT, Evidence

MAX_FLAGS = 1024
#: A column that is not beside a group joins it only if chance would have put both on in so many rows.
MIN_OVERLAP_BY_CHANCE = 8
#: Dirty rows may put both on in this share of those.
MAX_OVERLAP = 0.35
MAX_NAMED = 4


class Flag(NamedTuple):
    place: int
    off: float
    on: float


def find_one_hot_groups(evidence: Evidence) -> None:
    flags = [flag for flag in _flags(evidence) if evidence.can_make([flag.place])][:MAX_FLAGS]
    count = len(flags)
    while flags:
        group = _group(flags, evidence)
        is_accepted = len(group) > 1 and _accept(group, count, evidence)
        flags = [flag for flag in flags if flag not in (group if is_accepted else group[:1])]


def _flags(evidence: Evidence) -> Iterator[Flag]:
    """The booleans, and the columns of 0 and 1."""
    for place, column in enumerate(evidence.columns):
        if column.type == "boolean" and len(column.levels) == 2:
            on = float(TRUTH.get(column.levels[1].lower(), column.levels[1] == "1.0"))
            yield Flag(place, 1 - on, on)
        elif column.type in ("integer", "decimal"):
            values = evidence.table[place].numpy()
            screened = evidence.screened[place]
            if _is_binary(screened) and _is_binary(values) and (values == 1).any():
                yield Flag(place, 0.0, 1.0)


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _group(flags: list[Flag], evidence: Evidence) -> list[Flag]:
    """The first flag, and those after it that are hardly ever on when an earlier member is."""
    first, *others = flags
    group = [first]
    is_any_on = evidence.screened[first.place] == first.on
    for flag in others:
        is_on = evidence.screened[flag.place] == flag.on
        by_chance = is_any_on.mean() * is_on.sum()
        is_beside = flag.place == group[-1].place + 1
        if (is_beside or by_chance >= MIN_OVERLAP_BY_CHANCE) and (is_on & is_any_on).sum() <= MAX_OVERLAP * by_chance:
            group.append(flag)
            is_any_on |= is_on
    return group


def _accept(group: list[Flag], flag_count: int, evidence: Evidence) -> bool:
    members, off, on = zip(*group, strict=True)
    count = total([Among(Cell(flag.place), (flag.on,)) for flag in group])
    is_contiguous = members[-1] - members[0] == len(members) - 1
    complexity = math.log(flag_count) * (2 if is_contiguous else len(members))

    names = [quoted(evidence.names[place]) for place in members]
    listed = ", ".join(names) if len(names) <= MAX_NAMED else f"{names[0]}, {names[1]}, ..., {names[-1]}"
    exactly = Rule(f"exactly one of {listed} is on", count, "==", Constant(1.0))
    at_most = Rule(f"at most one of {listed} is on", count, "<=", Constant(1.0))
    if evidence.test(exactly).share_broken <= MAX_DIRT:
        rule = evidence.supported(exactly, complexity)
    else:
        rule = evidence.supported(at_most, complexity)
    if rule is None:
        return False

    gaps = evidence.table[list(members)].isnan().numpy()
    has_own_gaps = evidence.count(gaps.sum(0) % len(members) > 0, members) >= evidence.min_count
    if has_own_gaps:
        evidence.accept(rule)
    else:
        evidence.accept(rule, OneHot(members, off, on, has_second=evidence.test(at_most).is_dirty))
    return True
