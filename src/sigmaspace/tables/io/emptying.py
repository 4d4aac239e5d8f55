"""Emptying the cells that a model cannot vary, which would otherwise pass from a real row into its variation."""

from collections.abc import Sequence
from dataclasses import replace

from sigmaspace.errors import notify
from sigmaspace.tables.io.arrow import matches, pa
from sigmaspace.tables.io.column_names import listed
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.storage import StoredType, as_text


def emptied_but_for(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """The sheet with cells only in the named columns, and in an index that merely numbers its rows."""
    kept = set(sheet.names_for(names))
    blank = pa.repeat("", len(sheet))
    fields = []
    emptied = []
    for field in sheet.fields:
        if field.name in kept or _numbers_rows(field):
            fields.append(field)
        else:
            fields.append(Field(field.name, blank, StoredType(label=field.storage.label)))
            emptied.append(field.name)
    if emptied:
        notify(f"The model cannot vary these columns, so they are left empty: {listed(emptied)}.")

    is_numbered = sheet.index is not None and sheet.index.dtype.kind in "iu" and sheet.index.name is None
    index = sheet.index if is_numbered else None
    return replace(sheet, fields=fields, index=index)


def _numbers_rows(field: Field) -> bool:
    return not field.name and bool(matches(as_text(field.cells), "[0-9]{1,9}").all())
