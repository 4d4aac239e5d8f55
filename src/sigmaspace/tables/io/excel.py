"""Writing sheets as an Excel workbook, without letting Excel round, shift or run any cell."""

import datetime
import io
import itertools
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

from sigmaspace.errors import InputError
from sigmaspace.files import writing
from sigmaspace.tables.io.arrow import Array, pa
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.storage import as_text, is_simple, unpacked

#: Below the header.
MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384
MAX_LETTERS = 32_767
MAX_DIGITS = 15
#: Excel counts days as if 1900 had been a leap year, so earlier dates are shifted.
FIRST_MONTH = "1900-03"
#: In characters. A date that does not fit its column shows as ###.
MIN_WIDTH = 19
MAX_WIDTH = 50
NUMBER_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def require_excel_room(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(
            f"An Excel sheet holds at most {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns, and this table has "
            f"{rows:,} of {columns:,}. Write it to a .csv or .parquet file."
        )


def write_excel(first: Sheet, rest: Iterator[Sheet], file: BinaryIO, out: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "use_zip64": True, "nan_inf_to_errors": True}
    archive = io.BytesIO()  # if a write to the file failed, xlsxwriter would leave its archive open
    with (
        writing(f"A temporary copy of {out} in {tempfile.gettempdir()}"),
        tempfile.TemporaryDirectory() as folder,
        xlsxwriter.Workbook(archive, options | {"tmpdir": folder}) as book,
    ):
        page = _PageWriter(book, [field.name for field in first.fields])
        for sheet in itertools.chain([first], rest):
            page.append(sheet)
    file.write(archive.getbuffer())


class _PageWriter:
    """Adds a worksheet with a header to an XlsxWriter workbook, and then rows to that."""

    def __init__(self, book: Any, names: list[str]) -> None:
        self.names = names
        self.page = book.add_worksheet()
        self.formats = {type: book.add_format({"num_format": format}) for type, format in NUMBER_FORMATS.items()}
        self.row = 0
        for place, name in enumerate(names):
            self.page.set_column(place, place, min(max(len(name) + 2, MIN_WIDTH), MAX_WIDTH))
            self.page.write_string(self.row, place, name)

    def append(self, sheet: Sheet) -> None:
        require_excel_room(self.row + len(sheet), len(sheet.fields))
        table, _ = sheet.typed()
        for cells in zip(*map(_excel_cells, table.columns), strict=True):
            self.row += 1
            for place, cell in enumerate(cells):
                if isinstance(cell, str):
                    self._write_text(place, cell)
                elif cell is not None:
                    self.page.write(self.row, place, cell, self.formats.get(type(cell)))

    def _write_text(self, place: int, text: str) -> None:
        if len(text) > MAX_LETTERS:
            raise InputError(
                f"An Excel cell holds at most {MAX_LETTERS:,} characters, and one in the column "
                f"'{self.names[place]}' has {len(text):,}. Write it to a .csv or .parquet file."
            )
        self.page.write_string(self.row, place, text)  # `write` would take it for a formula or a link


def _excel_cells(array: Array) -> list[object]:
    """What Excel would round or shift is written as text: long numbers, zones, and dates before March 1900."""
    array = unpacked(array)
    texts = as_text(array)
    has_zone = pa.types.is_timestamp(array.type) and array.type.tz
    if has_zone or not is_simple(array.type):
        return texts.to_pylist()
    if pa.types.is_floating(array.type):  # by way of text, float32's 0.1 stays 0.1
        return texts.cast(pa.float64()).to_pylist()
    cells = _without_nanoseconds(array).to_pylist()
    return [cell if _is_exact(cell, text) else text for cell, text in zip(cells, texts.to_pylist(), strict=True)]


def _without_nanoseconds(array: Array) -> Array:
    """Python's times and durations end at the microsecond."""
    for with_unit in (pa.timestamp, pa.time64, pa.duration):
        if array.type == with_unit("ns"):
            return array.cast(with_unit("us"), safe=False)
    return array


def _is_exact(cell: object, text: str) -> bool:
    """Whether Excel can hold a cell, which `text` spells, as it is."""
    if isinstance(cell, int | Decimal):
        if "." in text:
            text = text.rstrip("0")
        significant = text.lstrip("-0.").replace(".", "")
        return len(significant) <= MAX_DIGITS
    if isinstance(cell, datetime.date):
        return text >= FIRST_MONTH
    return True
