"""Columns that are a part of a date, such as its year or its hour."""

import math

import numpy as np
import torch

from sigmaspace.tables.rules.calendar import PARTS
from sigmaspace.tables.rules.expressions import (
    CalendarPart,
    quoted,
)
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import MAX_DIRT, Evidence
from sigmaspace.tables.rules.search.profiles import Profile

MAX_CALENDARS = 8


def find_calendar_parts(evidence: Evidence) -> None:
    """A part may count from 0 or from 1."""
    screened = torch.from_numpy(evidence.screened)
    targets = [profile for profile in evidence.profiles if profile.is_measured]
    candidates = []
    for date in dates_of(evidence):
        for name, part in PARTS.items():
            expression = CalendarPart(date.seconds, name)
            parts = expression(screened).numpy()
            for target in (target for target in targets if target.scale == part.type and target is not date):
                offsets = evidence.screened[target.place] / target.per_unit - parts
                compared = int(np.count_nonzero(~np.isnan(offsets)))
                for offset in (0.0, 1.0, -1.0):
                    agreeing = np.count_nonzero(np.abs(offsets - offset) < 1e-9) / max(compared, 1)
                    if agreeing >= 1 - 2 * MAX_DIRT:
                        candidates.append((agreeing, target, expression, offset))

    for _, target, expression, offset in sorted(candidates, key=lambda candidate: -candidate[0]):
        if evidence.can_make([target.place], expression.places):
            _accept_part(target, expression, offset, evidence)


def dates_of(evidence: Evidence) -> list[Profile]:
    """The finest first, since the others may be parts of them."""
    dates = [profile for profile in evidence.profiles if profile.is_measured and profile.scale in ("date", "month")]
    return sorted(dates, key=lambda date: -date.variety)[:MAX_CALENDARS]


def _accept_part(target: Profile, part: CalendarPart, offset: float, evidence: Evidence) -> None:
    right = part + offset if offset else part
    text = f"{quoted(target.column.name)} is {part.spelt(evidence.names)}"
    rule = evidence.supported(Rule(text, target.rounded, "==", right), complexity_of_pairs(evidence), fitted=1)
    if rule:
        evidence.accept(rule, evidence.derived(rule, target.place, target.exact.solved_for(target.place, right)))


def complexity_of_pairs(evidence: Evidence) -> float:
    """The logarithm of the number of pairs of a column and another, or a part of another."""
    return 2 * math.log(len(evidence.profiles)) + math.log(len(PARTS))
