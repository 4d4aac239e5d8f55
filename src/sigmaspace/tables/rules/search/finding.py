"""The order in which the kinds of rule are sought."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.calendar_parts import find_calendar_parts
from sigmaspace.tables.rules.search.cycles import find_cycles
from sigmaspace.tables.rules.search.declared import declare
from sigmaspace.tables.rules.search.evidence import Evidence
from sigmaspace.tables.rules.search.formulas import find_formulas
from sigmaspace.tables.rules.search.gaps import find_gap_rules
from sigmaspace.tables.rules.search.lookups import find_lookups
from sigmaspace.tables.rules.search.one_hot import find_one_hot_groups
from sigmaspace.tables.rules.search.orders import find_orders

#: Those that decide a column wholly come first.
SEARCHES = (
    find_one_hot_groups,
    find_calendar_parts,
    find_formulas,
    find_lookups,
    find_orders,
    find_cycles,
    find_gap_rules,
)


def find_rules(
    schema: Schema,
    values: np.ndarray,
    holders: Sequence[np.ndarray] = (),
    is_borrowed: np.ndarray | None = None,
    declared: Sequence[str] = (),
    searches: bool = True,
    known: Sequence[Rule] = (),
) -> Sequence[Rule]:
    """The `declared` rules of a matrix of values [N, C], and then, if it `searches`, those that its rows keep.

    Args:
        holders: for each column, a number for each row. Rows that share one count once.
        is_borrowed: the cells that hold another row's category, in place of one that was too rare to keep.
        known: rules that are taken as they are, before any other.
    """
    if not (declared or searches):
        return []
    is_doubtful = schema.is_unseen(values)
    if is_borrowed is not None:
        is_doubtful |= is_borrowed
    evidence = Evidence(schema.columns, values, is_doubtful, holders, schema.min_count)
    with np.errstate(over="ignore", invalid="ignore"):  # a table may hold any float
        for rule in known:
            evidence.accept(rule, rule.construction)
        declare(list(declared), schema, evidence)
        for search in SEARCHES if searches else ():
            search(evidence)
    return evidence.rules
