"""What counts as a table, and how its columns are found by name."""

import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError, suggestion

TEXT_ENDINGS = (".csv", ".tsv", ".txt")
BOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ENDINGS = (*TEXT_ENDINGS, ".parquet", *BOOK_ENDINGS)
WRITTEN_ENDINGS = (*TEXT_ENDINGS, ".parquet", ".xlsx")
MAX_COLUMNS = 4096
MAX_CELLS, MAX_CELLS_IN_ANY_MEMORY = 2**29, 2**24
MAX_TEXT_BYTES = 2**31 - 1
#: What a short cell takes while it is read: its text, its value, and the work on its column.
BYTES_FOR_A_CELL = 16
NAMED_SHEET = re.compile(rf"(?is)(.*\.(?:{'|'.join(ending[1:] for ending in BOOK_ENDINGS)})):([^:/\\]+)")
CLASSES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}


def tidy(text: str) -> str:
    """macOS stores accents apart from their letters, and spreadsheets pad cells."""
    return unicodedata.normalize("NFC", text).strip()


def split_source(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file of a source, and the sheet that `BOOK.xlsx:SHEET` names."""
    match = NAMED_SHEET.fullmatch(os.fspath(source))
    return (Path(match[1]), match[2]) if match else (Path(source), None)


def library_of(source: Any) -> str | None:
    """The library of a table in memory. One that has not been imported cannot have made it."""
    if isinstance(source, getattr(sys.modules.get("polars"), "LazyFrame", ())):
        raise InputError("A Polars LazyFrame is a query, and holds no rows yet. Call its collect() first.")
    owners = (name for name, kind in CLASSES.items() if isinstance(source, getattr(sys.modules.get(name), kind, ())))
    return next(owners, None)


def is_table(source: Any) -> bool:
    """Whether this is a DataFrame, an Arrow table, or a path with a table's ending, which need not exist."""
    if not isinstance(source, str | os.PathLike):
        return library_of(source) is not None
    path = split_source(source)[0]
    return path.suffix.lower() in ENDINGS and not os.path.isdir(path)  # noqa: PTH112 (Path raises on a long name)


def require_width(owner: object, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{owner} is past the limit of {MAX_COLUMNS:,} columns. Save it as .npy.")


def require_cells(owner: object, cells: int) -> None:
    """Refuse more cells, the empty ones too, than the limit or the memory allows."""
    remedy = "Use some of its rows or columns."
    if cells > MAX_CELLS:
        raise InputError(f"{owner} is past the limit of {MAX_CELLS:,} cells. {remedy}")
    if cells > MAX_CELLS_IN_ANY_MEMORY:
        from sigmaspace.devices import CPU, require_memory  # it imports torch, which a small table does not need

        require_memory(cells * BYTES_FOR_A_CELL, CPU, f"The {cells:,} cells of {owner}", remedy)


def require_text(owner: object, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{owner} opens to more than the limit of 2 GiB of text. Use some of its rows or columns.")


def place_of(name: object, names: Sequence[str]) -> int | None:
    """Where a name is, in its own letter case or else in the only other."""
    if (wanted := tidy(str(name))) in names:
        return names.index(wanted)
    found = [place for place, other in enumerate(names) if other.casefold() == wanted.casefold()]
    return found[0] if len(found) == 1 else None


def find(name: object, names: Sequence[str], owner: str) -> int:
    if (place := place_of(name, names)) is None:
        hint = suggestion(str(name), names)
        if any(other.startswith(f"{name}=") for other in names):
            hint += " In a flag, write an equals sign within a column's name as \\=."
        raise InputError(f"{owner} has no column '{name}'.{hint} Its columns: {listed(names)}.")
    return place


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:50]) + (", ..." if len(names) > 50 else "")
