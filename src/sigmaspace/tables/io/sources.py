"""What counts as a table: the endings of files, and the classes of tables in memory."""

import os
import re
import sys
from pathlib import Path

from sigmaspace.errors import InputError

TEXT_ENDINGS = (".csv", ".tsv", ".txt")
BOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ENDINGS = (*TEXT_ENDINGS, ".parquet", *BOOK_ENDINGS)
WRITTEN_ENDINGS = (*TEXT_ENDINGS, ".parquet", ".xlsx")
NAMED_SHEET = re.compile(rf"(?is)(.*\.(?:{'|'.join(ending[1:] for ending in BOOK_ENDINGS)})):([^:/\\]+)")
#: Each library's class of tables.
TABLE_CLASSES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}


def split_source(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file of a source, and the sheet that `BOOK.xlsx:SHEET` names."""
    match = NAMED_SHEET.fullmatch(os.fspath(source))
    if match:
        return Path(match[1]), match[2]
    return Path(source), None


def library_of(source: object) -> str | None:
    """The library of a table in memory, or None for anything else."""
    if _is_instance(source, "polars", "LazyFrame"):
        raise InputError("A Polars LazyFrame is a query, and holds no rows yet. Call its collect() first.")
    for library, class_name in TABLE_CLASSES.items():
        if _is_instance(source, library, class_name):
            return library
    return None


def _is_instance(source: object, library: str, class_name: str) -> bool:
    """This imports nothing, since a library that has not been imported cannot have made the object."""
    return isinstance(source, getattr(sys.modules.get(library), class_name, ()))


def is_table(source: object) -> bool:
    """Whether this is a DataFrame, an Arrow table, or a path with a table's ending, which need not exist."""
    if not isinstance(source, str | os.PathLike):
        return library_of(source) is not None
    path, _ = split_source(source)
    return path.suffix.lower() in ENDINGS and not os.path.isdir(path)  # noqa: PTH112 (Path raises on a long name)
