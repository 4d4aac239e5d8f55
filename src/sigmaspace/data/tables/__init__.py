"""Tables of mixed columns: reading them, finding each column's type, and writing rows back in the same spelling."""

from sigmaspace.data.tables.column import TYPES, UNSEEN, Column
from sigmaspace.data.tables.reading import read_sheet
from sigmaspace.data.tables.schema import Schema
from sigmaspace.data.tables.sheet import Numbers, Sheet
from sigmaspace.data.tables.sources import ENDINGS, WRITTEN_ENDINGS, is_table, library_of, split_source, tidy
from sigmaspace.data.tables.writing import require_room, write_sheets

__all__ = [
    "ENDINGS",
    "TYPES",
    "UNSEEN",
    "WRITTEN_ENDINGS",
    "Column",
    "Numbers",
    "Schema",
    "Sheet",
    "is_table",
    "library_of",
    "read_sheet",
    "require_room",
    "split_source",
    "tidy",
    "write_sheets",
]
