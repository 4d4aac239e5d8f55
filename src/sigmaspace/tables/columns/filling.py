"""Putting sampled values into some cells of a user's table, in the spelling and the types that it has."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.inference import natural_column
from sigmaspace.tables.io.arrow import Array, joined, pa, pc
from sigmaspace.tables.io.cells import UNNAMED_TABLE, Cells, Origin, counted_from_one
from sigmaspace.tables.io.formulas import guarded
from sigmaspace.tables.io.sheet import Field, Sheet, store_as_text
from sigmaspace.tables.io.storage import StoredCells, StoredType, as_text, from_text, unpacked


@dataclass
class _Spellings:
    """How a sheet spells a model's columns, and the natural types of its others. Each takes a pass over all rows."""

    respelt: dict[Column, Column] = field(default_factory=dict)
    natural: dict[Field, Column | None] = field(default_factory=dict)


#: A sheet is filled one batch at a time, so this is remembered for as long as the sheet lives.
_SPELLINGS: WeakKeyDictionary[Sheet, _Spellings] = WeakKeyDictionary()


def with_natural_types(sheet: Sheet) -> Sheet:
    """The sheet, in which columns of text are stored as booleans, numbers or dates wherever that loses nothing."""
    return replace(sheet, fields=[_with_natural_type(sheet, column) for column in sheet.fields])


def _with_natural_type(sheet: Sheet, column: Field) -> Field:
    if column.store is not store_as_text:  # it has a type already
        return column
    return replace(column, store=partial(_store_naturally, sheet, column))


def _store_naturally(sheet: Sheet, whole: Field, cells: Cells) -> StoredCells:
    """Store some cells in the type that suits their whole column, so that every batch gets the same."""
    natural = _SPELLINGS.setdefault(sheet, _Spellings()).natural
    if whole not in natural:
        natural[whole] = natural_column(sheet.cells_of(whole))
    column = natural[whole]
    if column:
        return column.store(cells)
    return store_as_text(cells)


def _as_spelt_in(sheet: Sheet, name: str, column: Column) -> Column:
    respelt = _SPELLINGS.setdefault(sheet, _Spellings()).respelt
    if column not in respelt:
        respelt[column] = column.spelt_like(sheet.cells(name))
    return respelt[column]


def fill(
    sheet: Sheet,
    columns: Sequence[Column],
    values: np.ndarray,
    sampled: np.ndarray,
    rows: np.ndarray,
    first_serial: int,
) -> Sheet:
    """Some `rows` of a sheet, with `values` in the cells that are marked as `sampled`. Both are [rows, columns]."""
    if not values.shape == sampled.shape == (len(rows), len(columns)):
        raise ValueError(f"{len(rows)} rows cannot be filled from shapes {values.shape} and {sampled.shape}.")
    fields = [_take(_with_natural_type(sheet, column), rows) for column in sheet.fields]
    places = {column.name: place for place, column in enumerate(fields)}

    names = sheet.names_for([column.name for column in columns])
    for column, name, column_values, mask in zip(columns, names, values.T, sampled.T, strict=True):
        if name is None:  # the sheet lacks this column
            place = len(fields)
            storage = StoredType(declared=not sheet.origin.separator)
            fields.append(Field(column.name, pa.nulls(len(rows), pa.string()), storage))
        else:
            place = places[name]
            column = _as_spelt_in(sheet, name, column)
        texts = column.write(np.where(mask, column_values, np.nan), first_serial)
        fields[place] = _filled_field(fields[place], column, texts, mask, sheet.origin)

    origin = replace(sheet.origin, name=UNNAMED_TABLE, line=counted_from_one, decimal_mark=lambda: sheet.decimal_mark)
    index = None if sheet.index is None else sheet.index[rows]
    return Sheet(fields, origin, library=sheet.library, index=index)


def _take(column: Field, rows: np.ndarray) -> Field:
    """Only the chunks that hold these rows are joined, so that a batch does not cost as much as the whole."""
    last = int(rows.max(initial=0))
    first = int(rows.min(initial=last))
    cells = column.cells[first : last + 1]
    if not column.storage.declared:
        cells = unpacked(cells)
    return replace(column, cells=joined(cells).take(rows - first))


def _filled_field(old: Field, column: Column, texts: Array, mask: np.ndarray, origin: Origin) -> Field:
    """The `old` cells, with `texts` wherever `mask` is true."""
    if origin.separator:
        texts = guarded(texts)
    if origin.separator or not old.storage.declared:
        return Field(old.name, pc.if_else(mask, texts, old.cells.fill_null("")), store=column.store)
    new = column.store(Cells(old.name, texts, origin=Origin(gaps=origin.gaps)))
    storage = replace(new.storage, declared=True)
    return Field(old.name, _merged(mask, new.array, old.cells, storage), storage)


def _merged(mask: np.ndarray, new: Array, old: Array, storage: StoredType) -> Array:
    """`new` where `mask` is true, and elsewhere `old`, converted to the storage of the new cells."""
    if old.type == new.type and storage.categories is None:
        return pc.if_else(mask, new, old)
    old_texts = as_text(old)
    if storage.holds_text or old_texts.null_count < len(old):
        converted = from_text(old_texts, storage.type)
    else:
        converted = pa.scalar(None, storage.type)
    return storage.pack(pc.if_else(mask, unpacked(new), converted))
