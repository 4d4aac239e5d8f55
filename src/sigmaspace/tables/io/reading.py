"""Reading any table into a sheet."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, pa, pc, strings
from sigmaspace.tables.io.assembly import assemble
from sigmaspace.tables.io.cells import Origin
from sigmaspace.tables.io.delimited import NumberedRow, TextFile, broken_quote
from sigmaspace.tables.io.frames import Frame, columns_of_arrow, columns_of_pandas
from sigmaspace.tables.io.layout import Hints, TableLayout, find_layout
from sigmaspace.tables.io.limits import require_width
from sigmaspace.tables.io.parquet import read_parquet
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.sources import BOOK_ENDINGS, ENDINGS, library_of, split_source
from sigmaspace.tables.io.storage import StoredCells, unpacked
from sigmaspace.tables.io.workbooks import cell_text, read_book, typed_column


def read_sheet(
    source: object,
    *,
    header: bool | None = None,
    known_names: Sequence[str] = (),
    keep_empty_rows: bool = False,
    encoding: str | None = None,
    gaps: Sequence[str] | None = None,
) -> Sheet:
    """Read a text file, a Parquet file, a workbook, `BOOK.xlsx:SHEET`, a DataFrame or an Arrow table.

    Args:
        header: whether the first row names the columns. By default the cells decide, and doubt is an error.
        known_names: a model's columns, which settle that doubt, and name those of a file with no header.
        keep_empty_rows: whether a row of only separators is a row of gaps. Otherwise it is skipped.
        encoding: that of a text file. By default its bytes decide.
        gaps: texts that mark a gap, beside the usual ones.
    """
    if isinstance(gaps, str):
        gaps = [gaps]
    named_gaps = tuple(tidy(str(gap)) for gap in gaps or ())

    if isinstance(source, Sheet):
        sheet = source
    elif isinstance(source, str | os.PathLike):
        sheet = _from_file(source, Hints(header, known_names, keep_empty_rows, named_gaps), encoding)
    else:
        sheet = _named_by_position(_from_memory(source), known_names)
    return sheet.with_gaps(named_gaps)


def _from_file(source: str | os.PathLike[str], hints: Hints, encoding: str | None) -> Sheet:
    path, sheet_name = split_source(source)
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        if path.suffix.lower() == ".parquet":
            return _from_columns(columns_of_arrow(read_parquet(path)), Origin(str(path)))
        if path.suffix.lower() in BOOK_ENDINGS:
            return _from_book(path, sheet_name, hints)
        return _from_text(path, hints, encoding)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}). Check the file.") from error


def _from_memory(table: Frame) -> Sheet:
    library = library_of(table)
    if library is None:
        raise InputError(f"A {type(table).__name__} is not a table. Give a DataFrame, or a file: {', '.join(ENDINGS)}.")
    require_width("The table", len(table.columns))
    if library == "pandas":
        return replace(_from_columns(columns_of_pandas(table), Origin()), library=library, index=table.index)
    if library == "polars":
        return replace(_from_columns(columns_of_arrow(table.to_arrow()), Origin()), library=library)
    return _from_columns(columns_of_arrow(table), Origin())


def _named_by_position(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """A DataFrame of numbers that has as many columns as a model, but none of its names, takes them in order."""
    types = [field.cells.type for field in sheet.fields]
    is_numeric = all(pa.types.is_integer(type) or pa.types.is_floating(type) for type in types)
    if not is_numeric or len(sheet.fields) != len(names) or any(sheet.names_for(names)):
        return sheet
    return replace(sheet, fields=[replace(field, name=name) for field, name in zip(sheet.fields, names, strict=True)])


def _from_columns(columns: Iterable[tuple[str, StoredCells]], origin: Origin) -> Sheet:
    fields = [Field(tidy(name), cells.array, cells.storage) for name, cells in columns]
    if not any(field.name for field in fields) or not len(fields[0].cells):
        raise InputError(f"{origin.subject} is empty.")
    return Sheet(fields, origin)


def _from_text(path: Path, hints: Hints, encoding: str | None) -> Sheet:
    file = TextFile(path, encoding)
    layout = find_layout(str(path), file.rows(), hints, is_spaced=file.separator == " ")
    layout = layout._replace(notes=file.notes + layout.notes)
    columns = file.columns(layout.after, layout.width)
    origin = Origin(
        str(path),
        file.separator,
        path.suffix.lower(),
        file.newline,
        line=partial(_line_in_file, path, encoding, layout),
        encoding=file.excel_encoding,
    )
    if file.has_quotes and file.separator != " ":
        _refuse_swallowed_rows(columns, origin)
    del file  # which holds the whole text
    pa.default_memory_pool().release_unused()
    return assemble(columns, layout, origin, hints)


def _line_in_file(path: Path, encoding: str | None, layout: TableLayout, index: int) -> int:
    """The line of the row of data at an index. Only messages need this, so the file is read again."""
    if path.is_file():
        rows = TextFile(path, encoding).data_rows(layout.after, layout.width)
        row = next(itertools.islice(rows, index, None), None)
        if row is not None:
            return row.line
    return layout.after + index + 1


def _refuse_swallowed_rows(columns: list[Array], origin: Origin) -> None:
    """Two stray quotes make one cell of the rows between them. Its lines then have as many cells as rows do.

    That is valid CSV, so no parser notices it.
    """
    if len(columns) < 2 or not len(columns[0]):
        return
    for column in map(unpacked, columns):
        spanning = pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist()
        usually_spans_lines = len(spanning) > max(2, len(column) // 100)
        if usually_spans_lines:
            continue
        for row in spanning:
            cell = column[row].as_py()
            line_breaks = cell.count("\n")
            separators = cell.count(origin.separator)
            is_prose = ", " in cell
            if separators > 1 and separators == line_breaks * (len(columns) - 1) and not is_prose:
                raise broken_quote(origin.name, origin.line(row) - line_breaks)


def _from_book(path: Path, sheet_name: str | None, hints: Hints) -> Sheet:
    page = read_book(path, sheet_name)
    page.merge_down()
    rows = (NumberedRow(line, list(map(cell_text, row))) for line, row in enumerate(page.rows, 1) if row)
    layout = find_layout(str(path), rows, hints)
    layout = layout._replace(notes=page.notes + layout.notes)

    first_used = next(index for index, row in enumerate(page.rows) if row)
    start = max(layout.after, first_used)
    body = page.rows[start:]
    columns = [strings(map(cell_text, column)) for column in zip(*body, strict=True)] or [strings([])]
    page.merge_across()  # only for the typed cells, since a title or a total would then look like a row of data

    def typed_cells(place: int, kept: np.ndarray) -> StoredCells:
        return typed_column([body[row][place] for row in kept.tolist()])

    origin = Origin(str(path), line=lambda index: start + index + 1)
    sheet = assemble(columns, layout, origin, hints, typed_cells)
    page.require_results(path, layout.after - 1, sheet.origin.line(len(sheet) - 1))
    return sheet
