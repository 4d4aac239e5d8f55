"""Writing tables of results as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.files import atomic
from sigmaspace.tables.io.formulas import guard

Row = Mapping[str, Any]


def table_bytes(rows: Sequence[Row]) -> bytes:
    """The rows as CSV with a header. Floats are rounded to seven significant digits."""
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    writer.writerow(map(_cell, rows[0].keys()))
    for row in rows:
        writer.writerow(map(_cell, row.values()))
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> str:
    if isinstance(value, str):
        return guard(value)
    if isinstance(value, float):
        return str(float(f"{value:.7g}"))
    return str(value)


def write_table(rows: Sequence[Row], path: Path) -> None:
    with atomic(path) as file:
        file.write(table_bytes(rows))
