"""Rules as the JSON values that a model's file saves."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from sigmaspace.tables.rules.constructions import Derived, Flag, OneHot, Split
from sigmaspace.tables.rules.expressions import (
    Among,
    Arithmetic,
    Bands,
    CalendarPart,
    Cell,
    Constant,
    IsGap,
    Lookup,
    Phase,
)
from sigmaspace.tables.rules.rule import Axis, Rule

CLASSES: dict[str, Any] = {
    "rule": Rule,
    "axis": Axis,
    "derived": Derived,
    "split": Split,
    "one-hot": OneHot,
    "flag": Flag,
    "constant": Constant,
    "cell": Cell,
    "arithmetic": Arithmetic,
    "is-gap": IsGap,
    "among": Among,
    "phase": Phase,
    "calendar": CalendarPart,
    "lookup": Lookup,
    "bands": Bands,
}
NAMES = {cls: name for name, cls in CLASSES.items()}


def describe_rules(rules: Sequence[Rule]) -> list[Any]:
    return [_described(rule) for rule in rules]


def rules_from(descriptions: Sequence[Any]) -> list[Rule]:
    return [_built(description) for description in descriptions]


def _described(value: Any) -> Any:
    """An object is its class under "is", and those of its fields that differ from their defaults."""
    if isinstance(value, tuple):
        return list(value)
    if not is_dataclass(value):
        return value
    changed = [field.name for field in fields(value) if getattr(value, field.name) != field.default]
    return {"is": NAMES[type(value)], **{name: _described(getattr(value, name)) for name in changed}}


def _built(description: Any) -> Any:
    if isinstance(description, list | tuple):
        return tuple(description)
    if not isinstance(description, dict):
        return description
    return CLASSES[description["is"]](**{name: _built(value) for name, value in description.items() if name != "is"})
