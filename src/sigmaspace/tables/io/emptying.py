"""Emptying the cells that a model cannot vary, which would otherwise pass from a real row into its variation."""

from collections.abc import Sequence

from sigmaspace.errors import notify
from sigmaspace.tables.io.arrow import matches, pa
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.sources import listed
from sigmaspace.tables.io.storage import Storage, as_text


def emptied_but_for(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """The sheet with cells only in the named columns, and in an index that numbers its rows."""
    kept = set(sheet.names_for(names))
    others = [one for one in sheet.fields if one.name not in kept and not _numbers_rows(one)]
    if others:
        notify(f"The model cannot vary these columns, so they are left empty: {listed([one.name for one in others])}.")
    blank = pa.repeat("", len(sheet))
    fields = [
        Field(one.name, blank, Storage(label=one.storage.label)) if one in others else one for one in sheet.fields
    ]
    is_numbered = sheet.index is not None and sheet.index.dtype.kind in "iu" and sheet.index.name is None
    index = sheet.index if is_numbered else None
    return Sheet(fields, sheet.origin, sheet.notes, sheet.library, index, sheet.headed)


def _numbers_rows(field: Field) -> bool:
    return not field.name and bool(matches(as_text(field.cells), "[0-9]{1,9}").all())
