"""Columns and pools as the JSON values that a model's file saves."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from sigmaspace.tables.columns.amounts import Amount, WrittenUnit
from sigmaspace.tables.columns.categories import Category
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.identifiers import Identifier
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.columns.times import Moment
from sigmaspace.tables.identifiers.pools import Pool
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing.number_style import NumberStyle
from sigmaspace.tables.io.storage import StoredType

CLASSES: dict[str, type[Column]] = {
    **dict.fromkeys(("category", "boolean", "code"), Category),
    **dict.fromkeys(("integer", "decimal", "money"), Quantity),
    **dict.fromkeys(("date", "time", "datetime"), Moment),
    "amount": Amount,
    "identifier": Identifier,
}


def describe_column(column: Column) -> dict[str, Any]:
    """A column's name, and those of its fields that differ from their defaults."""
    blank = type(column)(name="", type="")
    return _without_defaults(asdict(column), asdict(blank)) | {"name": column.name}


def column_from(description: Mapping[str, Any]) -> Column:
    fields = _with_tuples(description)
    if "storage" in fields:
        fields["storage"] = StoredType(**fields["storage"])
    if "style" in fields:
        fields["style"] = NumberStyle(**fields["style"])
    if "units" in fields:
        fields["units"] = tuple(map(WrittenUnit._make, fields["units"]))
    column = CLASSES[fields["type"]](**fields)
    column.store(Cells(column.name, column.write(np.zeros(1))))  # a damaged field fails here, and not while sampling
    return column


def pool_from(description: Mapping[str, Any]) -> Pool:
    return Pool(**_with_tuples(description))


def _without_defaults(fields: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    changed = {}
    for name, value in fields.items():
        if value == defaults[name]:
            continue
        if isinstance(value, dict):
            changed[name] = _without_defaults(value, defaults[name])
        else:
            changed[name] = value
    return changed


def _with_tuples(value: Any) -> Any:
    """A copy of a JSON value with tuples for its lists."""
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    if isinstance(value, list):
        return tuple(map(_with_tuples, value))
    return value
