"""Writing sheets to a file as they come, so that memory holds one batch."""

import codecs
import datetime
import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

from sigmaspace.errors import InputError
from sigmaspace.files import atomic, writing
from sigmaspace.tables.io.arrow import Array, matches, pa, pc, pq, strings
from sigmaspace.tables.io.formulas import guard
from sigmaspace.tables.io.frames import pandas_metadata
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS
from sigmaspace.tables.io.storage import as_text, is_simple, unpacked

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_LETTERS, EXCEL_DIGITS = 1_048_575, 16_384, 32_767, 15
EXCEL_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
GROUP_ROWS = 2**16


def require_room(out: Path, rows: int, columns: int) -> None:
    """Refuse a table that the format of `out` cannot hold."""
    if out.suffix.lower() == ".xlsx" and (rows > EXCEL_ROWS or columns > EXCEL_COLUMNS):
        raise InputError(
            f"An Excel sheet holds at most {EXCEL_ROWS:,} rows of {EXCEL_COLUMNS:,} columns, and this table has "
            f"{rows:,} of {columns:,}. Write it to a .csv or .parquet file."
        )


def write_sheets(sheets: Iterable[Sheet], out: Path) -> None:
    """Write the rows of one or more sheets that have the same columns, in the format that the ending of `out` names."""
    if (ending := out.suffix.lower()) not in WRITTEN_ENDINGS:
        raise InputError(f"A table cannot be written to {out}. End its name with one of: {', '.join(WRITTEN_ENDINGS)}.")
    rest = iter(sheets)
    if (first := next(rest, None)) is None:
        raise InputError(f"There are no rows to write to {out}.")
    write = {".parquet": _write_parquet, ".xlsx": _write_excel}.get(ending, _write_text)
    with atomic(out) as file:
        write(first, itertools.chain([first], rest), file, out)


def _write_text(first: Sheet, sheets: Iterator[Sheet], file: BinaryIO, out: Path) -> None:
    """Arrow's writer would quote every cell."""
    ending, own = out.suffix.lower(), first.origin.separator
    separator = own if own and first.origin.ending == ending else {".csv": ",", ".tsv": "\t", ".txt": "\t"}[ending]
    if ending == ".csv" and own == ";":  # its numbers may have decimal commas
        separator = own
    # Any mark is quoted in a single column, since the reader would take it for the separator.
    special = f'["\r\n{separator}]' if len(first.fields) > 1 else '["\r\n,;|\t ]'
    empty = "|" if separator == " " or len(first.fields) == 1 else ""

    def quoted(cells: Array) -> Array:
        if not (needed := matches(cells, f"(?s).*{special}.*{empty}")).any():
            return cells
        return pc.if_else(
            needed, pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', ""), cells
        )

    encoder = codecs.getincrementalencoder(first.origin.encoding)()  # which writes any byte-order mark once
    header = [strings([guard(one.name)]) for one in first.fields]
    for columns in itertools.chain([header], (sheet.texts() for sheet in sheets)):
        for start in range(0, len(columns[0]), GROUP_ROWS):
            cells = [quoted(column[start : start + GROUP_ROWS]) for column in columns]
            lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
            file.write(encoder.encode(first.origin.newline.join([*lines, ""])))


def _write_parquet(first: Sheet, sheets: Iterator[Sheet], file: BinaryIO, out: Path) -> None:
    names = [one.name or f"__index_level_{place}__" for place, one in enumerate(first.fields)]
    table, storages = next(sheets).typed()
    waiting = [table.rename_columns(names)]
    schema = waiting[0].schema.with_metadata(pandas_metadata(names, storages))
    with pq.ParquetWriter(file, schema) as writer:
        for sheet in sheets:
            if sum(map(len, waiting)) >= GROUP_ROWS:  # small row groups read slowly
                writer.write_table(pa.concat_tables(waiting))
                waiting = []
            waiting.append(sheet.typed()[0].rename_columns(names))
        writer.write_table(pa.concat_tables(waiting))


def _write_excel(first: Sheet, sheets: Iterator[Sheet], file: BinaryIO, out: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "use_zip64": True, "nan_inf_to_errors": True}
    archive = io.BytesIO()  # if a write to the file failed, xlsxwriter would leave its archive open
    with (
        writing(f"A temporary copy of {out} in {tempfile.gettempdir()}"),
        tempfile.TemporaryDirectory() as folder,
        xlsxwriter.Workbook(archive, options | {"tmpdir": folder}) as book,
    ):
        page, count = book.add_worksheet(), 0
        formats = {kind: book.add_format({"num_format": format}) for kind, format in EXCEL_FORMATS.items()}
        for place, one in enumerate(first.fields):
            page.set_column(place, place, min(max(len(one.name) + 2, 19), 50))  # a date that does not fit shows as ###
            page.write_string(0, place, one.name)
        for sheet in sheets:
            require_room(out, count + len(sheet), len(sheet.fields))
            for row in zip(*map(_excel_cells, sheet.typed()[0].columns), strict=True):
                count += 1
                for place, cell in enumerate(row):
                    if isinstance(cell, str) and len(cell) > EXCEL_LETTERS:
                        raise InputError(
                            f"An Excel cell holds at most {EXCEL_LETTERS:,} characters, and one in the column "
                            f"'{first.fields[place].name}' has {len(cell):,}. Write it to a .csv or .parquet file."
                        )
                    if isinstance(cell, str):
                        page.write_string(count, place, cell)  # `write` would take it for a formula or a link
                    elif cell is not None:
                        page.write(count, place, cell, formats.get(type(cell)))
    file.write(archive.getbuffer())


def _excel_cells(array: Array) -> list[Any]:
    """What Excel would round or shift is written as text: long numbers, zones, and dates before March 1900."""
    array = unpacked(array)
    type, texts = array.type, as_text(array)
    if not is_simple(type) or getattr(type, "tz", None):
        return texts.to_pylist()
    if pa.types.is_floating(type):  # by way of text, float32's 0.1 stays 0.1
        return texts.cast(pa.float64()).to_pylist()
    if getattr(type, "unit", None) == "ns":
        coarser = pa.timestamp if pa.types.is_timestamp(type) else pa.time64 if pa.types.is_time(type) else pa.duration
        array = array.cast(coarser("us"), safe=False)

    def fits(cell: Any, text: str) -> bool:
        if isinstance(cell, int | Decimal):
            digits = text.rstrip("0") if "." in text else text
            return len(digits.lstrip("-0.").replace(".", "")) <= EXCEL_DIGITS
        return not isinstance(cell, datetime.date) or text >= "1900-03"

    return [cell if fits(cell, text) else text for cell, text in zip(array.to_pylist(), texts.to_pylist(), strict=True)]
