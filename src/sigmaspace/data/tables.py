"""Writing tables of results."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.files import atomic

Row = Mapping[str, Any]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(rows: Sequence[Row], path: Path) -> None:
    """UTF-8 with commas. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(FORMULA_STARTS):
            return f"'{value}"
        return f"{value:.7g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(map(cell, row.values()) for row in rows)])
    with atomic(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))
