"""Writing tables of results as CSV."""

import codecs
import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from sigmaspace.files import atomic
from sigmaspace.tables.io.formulas import guard

Row = Mapping[str, Any]


def _write(rows: Iterable[Iterable[Any]], file: BinaryIO) -> None:
    def cell(value: Any) -> Any:
        return guard(value) if isinstance(value, str) else str(value)

    csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace")).writerows(map(cell, row) for row in rows)


def table_bytes(rows: Sequence[Row]) -> bytes:
    """Return the rows as CSV with a header, rounding floats to seven significant digits."""
    values = ([float(f"{one:.7g}") if isinstance(one, float) else one for one in row.values()] for row in rows)
    _write([rows[0].keys(), *values], file := io.BytesIO())
    return file.getvalue()


def write_table(rows: Sequence[Row], path: Path) -> None:
    with atomic(path) as file:
        file.write(table_bytes(rows))
