"""Writing sheets to a file as they come, so that memory holds one batch."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from sigmaspace.errors import InputError
from sigmaspace.files import atomic
from sigmaspace.tables.io.arrow import Array, matches, pa, pc, pq, strings
from sigmaspace.tables.io.cells import Origin
from sigmaspace.tables.io.excel import require_excel_room, write_excel
from sigmaspace.tables.io.formulas import guard
from sigmaspace.tables.io.frames import INDEX_PREFIX, pandas_metadata
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS

USUAL_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
#: So many rows are written at a time.
GROUP_ROWS = 2**16


def require_room(out: Path, rows: int, columns: int) -> None:
    """Refuse a table that the format of `out` cannot hold."""
    if out.suffix.lower() == ".xlsx":
        require_excel_room(rows, columns)


def write_sheets(sheets: Iterable[Sheet], out: Path) -> None:
    """Write the rows of one or more sheets that have the same columns, in the format that the ending of `out` names."""
    ending = out.suffix.lower()
    if ending not in WRITTEN_ENDINGS:
        raise InputError(f"A table cannot be written to {out}. End its name with one of: {', '.join(WRITTEN_ENDINGS)}.")
    rest = iter(sheets)
    first = next(rest, None)
    if first is None:
        raise InputError(f"There are no rows to write to {out}.")
    with atomic(out) as file:
        if ending == ".parquet":
            _write_parquet(first, rest, file)
        elif ending == ".xlsx":
            write_excel(first, rest, file, out)
        else:
            _write_text(first, rest, file, ending)


def _write_text(first: Sheet, rest: Iterator[Sheet], file: BinaryIO, ending: str) -> None:
    """Arrow's writer is not used, since it would quote every cell."""
    separator = _separator_for(first.origin, ending)
    needs_quotes = _pattern_to_quote(separator, len(first.fields))
    encoder = codecs.getincrementalencoder(first.origin.encoding)()  # which writes any byte-order mark once

    def write(columns: list[Array]) -> None:
        for start in range(0, len(columns[0]), GROUP_ROWS):
            cells = [_quoted(column[start : start + GROUP_ROWS], needs_quotes) for column in columns]
            lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
            file.write(encoder.encode(first.origin.newline.join([*lines, ""])))

    write([strings([guard(field.name)]) for field in first.fields])
    for sheet in itertools.chain([first], rest):
        write(sheet.texts())


def _separator_for(origin: Origin, ending: str) -> str:
    if origin.separator and origin.ending == ending:
        return origin.separator
    if origin.separator == ";" and ending == ".csv":  # its numbers may have decimal commas
        return ";"
    return USUAL_SEPARATORS[ending]


def _pattern_to_quote(separator: str, width: int) -> str:
    """A pattern for the cells that need quotes. An empty one needs them wherever it would otherwise vanish."""
    if width == 1:  # the reader would take any of these marks for the separator
        return '(?s).*["\r\n,;|\t ].*|'
    if separator == " ":
        return '(?s).*["\r\n ].*|'
    return f'(?s).*["\r\n{separator}].*'


def _quoted(cells: Array, pattern: str) -> Array:
    needs_quotes = matches(cells, pattern)
    if not needs_quotes.any():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, cells)


def _write_parquet(first: Sheet, rest: Iterator[Sheet], file: BinaryIO) -> None:
    names = [field.name or f"{INDEX_PREFIX}{place}__" for place, field in enumerate(first.fields)]
    table, storages = first.typed()
    waiting = [table.rename_columns(names)]
    schema = waiting[0].schema.with_metadata(pandas_metadata(names, storages))
    with pq.ParquetWriter(file, schema) as writer:
        for sheet in rest:
            if sum(map(len, waiting)) >= GROUP_ROWS:  # small row groups read slowly
                writer.write_table(pa.concat_tables(waiting))
                waiting = []
            table, _ = sheet.typed()
            waiting.append(table.rename_columns(names))
        writer.write_table(pa.concat_tables(waiting))
