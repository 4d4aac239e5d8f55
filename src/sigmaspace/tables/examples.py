"""Reading a table as examples, and taking conditions from its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.reading import read_plain_array
from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.conditioners.base import LABEL, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.statistics import require_finite_numbers
from sigmaspace.errors import InputError
from sigmaspace.tables.columns.identifiers import fingerprints_of
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.datasets import TableDataset, TypedRows, TypedTable
from sigmaspace.tables.format import TableFormat
from sigmaspace.tables.io.column_names import place_of
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.privacy.protection import MIN_COUNT, protected, training_rows


@dataclass(frozen=True)
class TableRequest(ReadRequest):
    """How a table is to be read. Fields that are not described here are the options of `train`.

    Attributes:
        typed: whether the columns get types, of which `types` names some. Otherwise they must hold numbers.
        schema: the columns that a run's model already has, if it is resumed.
    """

    columns: Sequence[str] | None = None
    condition_columns: Sequence[str] | None = None
    typed: bool = False
    types: Mapping[str, str] | None = None
    header: bool | None = None
    gaps: Sequence[str] = ()
    min_count: int | None = None
    schema: Schema | None = None

    @property
    def known_schema(self) -> Schema | None:
        if isinstance(self.like, TableFormat):
            return self.like.schema
        return self.schema

    @property
    def wanted_columns(self) -> Sequence[str] | None:
        """A model's columns are found by their names."""
        if self.like and self.like.names:
            return self.like.names
        return self.columns


def read_table(source: Any, request: TableRequest) -> Dataset:
    """Read a table's file, a DataFrame or a `Sheet`."""
    array_request = request.as_type(ArrayRequest)
    if _is_read_by_position(source, request):
        array_request.refuse_header_and_types()
        return read_plain_array(source, array_request)
    array_request.refuse_resizing()
    if request.types and not request.typed:
        raise InputError("These options choose a codec that takes only numbers. Remove --type, or those options.")

    sheet = _open(source, request)
    notes = list(sheet.notes)
    conditions, condition_columns = _conditions(sheet, request)
    columns = request.wanted_columns
    if condition_columns and not request.like:
        columns = _without(condition_columns, columns or sheet.names)
    if request.known_schema or request.typed:
        data: Dataset = _typed_rows(source, sheet, columns, request)
    else:
        data = _plain_rows(sheet, columns, request.missing or request.sets_gaps_aside)
    data.conditions = conditions
    data.notes = notes
    return data


def as_typed_rows(data: Dataset, schema: Schema) -> TypedRows:
    """Rows for a model of typed columns. An array stands for a numeric table, with NaN in its gaps."""
    if isinstance(data, TypedRows):
        return data
    require_finite_numbers(np.nan_to_num(data.examples, posinf=np.inf, neginf=-np.inf))
    rows = TypedRows.of(data, schema=schema)
    rows.examples = schema.from_numbers(data.examples)
    return rows


def _is_read_by_position(source: Any, request: TableRequest) -> bool:
    """A DataFrame is taken for an array if nothing asks for its names, or if it holds numbers and its names repeat."""
    if isinstance(source, Path | Sheet):
        return False
    if not (request.typed or request.wanted_columns or request.condition_columns):
        return True
    has_repeated_names = getattr(source.columns, "has_duplicates", False)  # only pandas allows them
    return has_repeated_names and np.asarray(source).dtype.kind in "buif"


def _open(source: Any, request: TableRequest) -> Sheet:
    schema = request.known_schema
    known = request.like or schema
    names = known.names if known else ()
    sheet = read_sheet(source, header=request.header, known_names=names, encoding=request.encoding, gaps=request.gaps)
    if not known:
        sheet.require_named_gaps()
    if schema:
        return sheet.with_gaps(schema.gaps)
    return sheet.with_gaps(())


def _conditions(sheet: Sheet, request: TableRequest) -> tuple[dict[str, Dataset], list[str]]:
    """Return the conditions that the sheet holds, and their columns. `condition_columns` make one vector."""
    vector = list(request.condition_columns or ())
    named = [name for name in request.condition_names if name != LABEL and sheet.has(name)]
    if set(vector) & set(named):  # as in items, once one of them has its own conditioner, each goes by its name
        named = list(dict.fromkeys([*vector, *named]))
        vector = []
    conditions = {name: Dataset(sheet.column(name)) for name in named}
    if vector:
        _require_numbers(sheet, vector)
        conditions[UNNAMED] = _plain_rows(sheet, vector, missing=False)
    return conditions, [*named, *vector]


def _require_numbers(sheet: Sheet, condition_columns: Sequence[str]) -> None:
    for name in condition_columns:
        if sheet.column(name).dtype.kind != "f":
            raise InputError(
                f"The condition '{name}' does not hold numbers. Remove it from --condition-columns, and fix it when "
                "you sample, with --where; or give it a conditioner (--conditioner)."
            )


def _without(condition_columns: Sequence[str], columns: Sequence[str]) -> list[str]:
    taken = {name.casefold() for name in condition_columns}
    rest = [name for name in columns if name.casefold() not in taken]
    if not rest:
        raise InputError("Every column is a condition, which leaves none to learn. Name fewer in --condition-columns.")
    return rest


def _plain_rows(sheet: Sheet, columns: Sequence[str] | None, missing: bool) -> TableDataset:
    numbers = sheet.numbers(columns, missing)
    return TableDataset(numbers.values, names=numbers.names, whole=numbers.whole)


def _typed_rows(source: Any, sheet: Sheet, columns: Sequence[str] | None, request: TableRequest) -> TypedTable:
    schema = request.known_schema or _new_schema(sheet, columns, request)
    if request.splits == "fit":
        values, groups, holders, is_borrowed = training_rows(schema, sheet, request.min_count or schema.min_count)
        data = TypedTable(values, schema=schema, groups=groups, holders=holders, is_borrowed=is_borrowed)
    else:
        data = TypedTable(schema.values(sheet), schema=schema)
    data.names = schema.names
    data.keys = {name: fingerprints_of(sheet.cells(name)) for name in schema.repeating_keys if sheet.has(name)}
    data.library = sheet.library
    is_whole_numeric_frame = sheet.library and schema.is_numeric and len(schema.names) == len(sheet.names)
    if is_whole_numeric_frame and not request.like:
        data.numbers = _array_type(source)
    return data


def _new_schema(sheet: Sheet, columns: Sequence[str] | None, request: TableRequest) -> Schema:
    schema = Schema.infer(sheet, columns, request.types)
    typed_by_user = [name for name in schema.names if place_of(name, list(request.types or ())) is not None]
    return protected(schema, sheet, request.min_count or MIN_COUNT, typed_by_user)


def _array_type(frame: Any) -> str:
    dtype = np.asarray(frame).dtype
    if dtype.kind in "buif":
        return dtype.name
    return "float64"
