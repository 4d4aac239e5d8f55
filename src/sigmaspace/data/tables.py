"""Writing tables of results."""

import codecs
import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.files import atomic

Row = Mapping[str, Any]
#: What a spreadsheet would run. A plain negative number is no formula.
FORMULA = re.compile(r"(?!-[\d.,]+$)[-=+@\t\r]")


def write_rows(rows: Iterable[Iterable[Any]], path: Path) -> None:
    """UTF-8 with commas. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else str(value)

    with atomic(path) as file:
        csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace")).writerows(map(cell, row) for row in rows)


def write_table(rows: Sequence[Row], path: Path) -> None:
    """Figures keep seven digits."""
    values = ([float(f"{one:.7g}") if isinstance(one, float) else one for one in row.values()] for row in rows)
    write_rows([rows[0].keys(), *values], path)
