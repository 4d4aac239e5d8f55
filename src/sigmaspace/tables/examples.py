"""Reading a table as examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sigmaspace.data.conditioners.base import LABEL, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.request import Request
from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import place_of
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.privacy.protection import MIN_COUNT, protected, training_rows


def read_table(source: Any, request: Request) -> tuple[Dataset, Any]:
    like = request.like
    schema = like.schema if isinstance(like, TableCodec) else request.schema
    known = like or schema
    names = known.names if known else ()
    sheet = read_sheet(source, header=request.header, known_names=names, encoding=request.encoding, gaps=request.gaps)
    if not known:
        sheet.require_named_gaps()
    sheet = sheet.with_gaps(schema.gaps if schema else ())
    vector = list(request.condition_columns or ())
    named = [name for name in request.condition_names if name != LABEL and sheet.has(name)]
    if set(vector) & set(named):  # as in items, a column with its own conditioner gives each of them a name
        named, vector = list(dict.fromkeys([*vector, *named])), []
    data = Dataset(np.empty(0), notes=list(sheet.notes), library=sheet.library)
    data.conditions = {name: Dataset(sheet.column(name)) for name in named}
    if vector:
        data.conditions[UNNAMED] = _vector(sheet, vector)
    columns = request.columns
    if (named or vector) and not like:
        columns = _without([*named, *vector], columns or sheet.names)
    if not (schema or request.typed):
        data.examples, data.names, data.whole = sheet.numbers(columns, request.missing)
        return data, request.labels
    data.schema = schema or _new_schema(sheet, columns, request)
    data.names = data.schema.names
    if request.splits == "fit":
        min_count = request.min_count or data.schema.min_count
        data.examples, data.groups, data.holders = training_rows(data.schema, sheet, min_count)
    else:
        data.examples = data.schema.values(sheet)
    if sheet.library and not like and data.schema.is_numeric and len(data.names) == len(sheet.names):
        data.numbers = _numbers_type(source)
    return data, request.labels


def _new_schema(sheet: Sheet, columns: Sequence[str] | None, request: Request) -> Schema:
    schema = Schema.infer(sheet, columns, request.types)
    chosen = [name for name in schema.names if place_of(name, list(request.types or ())) is not None]
    return protected(schema, sheet, request.min_count or MIN_COUNT, chosen)


def _vector(sheet: Sheet, columns: Sequence[str]) -> Dataset:
    for name in columns:
        if sheet.column(name).dtype.kind != "f":
            raise InputError(
                f"The condition '{name}' does not hold numbers. Remove it from --condition-columns, and fix it when "
                "you sample, with --where; or give it a conditioner (--conditioner)."
            )
    known = sheet.numbers(columns)
    return Dataset(known.values, names=known.names, whole=known.whole, form="table")


def _numbers_type(frame: Any) -> str:
    dtype = np.asarray(frame).dtype
    return dtype.name if dtype.kind in "buif" else "float64"


def _without(conditions: Sequence[str], columns: Sequence[str]) -> list[str]:
    taken = {name.casefold() for name in conditions}
    if not (rest := [name for name in columns if name.casefold() not in taken]):
        raise InputError("Every column is a condition, which leaves none to learn. Name fewer in --condition-columns.")
    return rest
