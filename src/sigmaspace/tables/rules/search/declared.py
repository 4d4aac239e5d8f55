"""The rules that a user declares. Every sample keeps them, even if a few of the table's rows do not."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.categories import Category
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.rules.expressions import Cell, Expression, Lookup
from sigmaspace.tables.rules.parsing import RuleParser
from sigmaspace.tables.rules.rule import MAX_BROKEN, Rule
from sigmaspace.tables.rules.search.evidence import Evidence
from sigmaspace.tables.rules.search.orders import gain_of, min_gain


def declare(texts: list[str], schema: Schema, evidence: Evidence) -> None:
    """Equations come first, since only a construction can keep one."""
    rules = [rule for text in dict.fromkeys(texts) for rule in _parsed(text, schema, evidence)]
    for rule in sorted(rules, key=lambda rule: rule.operator != "=="):
        if rule.operator == "==":
            _declare_equation(rule, evidence)
        else:
            _declare_inequality(rule, evidence)


def _parsed(text: str, schema: Schema, evidence: Evidence) -> Iterator[Rule]:
    for rule in RuleParser(text, schema, lambda place: evidence.profile(place).exact).rules():
        profiles = [evidence.profile(place) for place in rule.places]
        scales = {profile.scale for profile in profiles}
        if {"month", "date"} <= scales:
            raise InputError(f"The rule '{text}' mixes months with days. Compare columns of one kind.")
        if None in scales:
            yield _between_categories(rule, text, evidence)
        else:
            yield rule


def _between_categories(rule: Rule, text: str, evidence: Evidence) -> Rule:
    """Two columns of categories may be equal or unequal, by their texts."""
    left, right = (evidence.columns[side.place] if isinstance(side, Cell) else None for side in (rule.left, rule.right))
    if not (isinstance(left, Category) and isinstance(right, Category) and rule.operator in ("==", "!=")):
        column = next(evidence.columns[place] for place in rule.places if evidence.profile(place).scale is None)
        raise InputError(
            f"The rule '{text}' takes '{column.name}' for a number or a time, and it is: {column}. "
            "Categories can only be == or != one another. If it does hold numbers, say so with --type."
        )
    places = {level: float(index) for index, level in enumerate(left.levels)}
    unlike = -2.0 if rule.operator == "!=" else None
    entries = tuple(places.get(level, unlike) for level in right.levels)
    return replace(rule, right=Lookup(rule.right, tuple(map(float, range(len(entries)))), entries))


def _require_kept(rule: Rule, evidence: Evidence) -> None:
    tested = evidence.test(rule)
    if not tested.rows:
        raise InputError(f"The rule '{rule.text}' applies to no row, since each has a gap in it. Remove it.")
    if tested.share_broken > MAX_BROKEN:
        is_broken = rule.is_broken(evidence.table).numpy() & evidence.trusted(rule.places)
        has_times = any(evidence.profile(place).scale in ("date", "time") for place in rule.places)
        hint = " Times count in days, so write 30 * minutes for half an hour." if has_times else ""
        raise InputError(
            f"{tested.share_broken:.0%} of the rows break the rule '{rule.text}', "
            f"first row {np.argmax(is_broken) + 1:,}. Correct the rule or the data.{hint}"
        )


def _formulas(rule: Rule, evidence: Evidence) -> dict[int, Expression]:
    """Each column that the rule can be solved for, with its formula in its own units."""
    formulas = {}
    for place in rule.places:
        own, other = (rule.left, rule.right) if place in rule.left.places else (rule.right, rule.left)
        formula = None if place in other.places else own.solved_for(place, other)
        if formula and evidence.can_make([place], formula.places):
            formulas[place] = formula
    return formulas


def _declare_equation(rule: Rule, evidence: Evidence) -> None:
    """It computes the column that it gives most exactly, to that column's rounding."""
    candidates = []
    for place, formula in _formulas(rule, evidence).items():
        profile = evidence.profile(place)
        result = Cell(place, 1.0, profile.rounded.absolute, profile.rounded.relative)
        solved = replace(rule, left=result, right=formula)
        stands_alone = profile.exact in (rule.left, rule.right)
        share_broken = round(evidence.test(solved).share_broken, 2)
        candidates.append(((share_broken, not stands_alone, -profile.entropy), place, solved))
    if not candidates:
        _require_kept(rule, evidence)
        if evidence.chance_of_breaking(rule) > 0.99:
            raise InputError(
                f"The rule '{rule.text}' cannot be solved for any column that the other rules leave free. "
                "Write it with one such column alone on a side."
            )
        evidence.accept(rule)
        return
    _, place, solved = min(candidates, key=lambda candidate: candidate[0])
    _require_kept(solved, evidence)
    evidence.accept(solved, evidence.derived(solved, place, solved.right))


def _declare_inequality(rule: Rule, evidence: Evidence) -> None:
    """The model learns the margin in place of a column, if that is narrower."""
    _require_kept(rule, evidence)
    formulas = _formulas(rule, evidence) if rule.operator != "!=" else {}
    gains = {
        place: gain_of(evidence.profile(place), formula, evidence) - min_gain(evidence.profile(place))
        for place, formula in formulas.items()
        if formula.places
    }
    if max(gains.values(), default=0) <= 0:
        evidence.accept(rule)
        return
    place = max(gains, key=gains.__getitem__)
    evidence.accept(rule, evidence.derived(rule, place, formulas[place], is_exact=False))
