"""Reading any table into a sheet."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, matches, pa, pc, strings, to_numpy
from sigmaspace.tables.io.cells import Origin
from sigmaspace.tables.io.closing_rows import closing_row
from sigmaspace.tables.io.delimited import TextFile, broken_quote
from sigmaspace.tables.io.frames import columns_of_arrow, columns_of_pandas
from sigmaspace.tables.io.header import HEAD_CELLS, HEAD_ROWS, Hints, Layout, find_layout
from sigmaspace.tables.io.parquet import read_parquet
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.sources import (
    BOOK_ENDINGS,
    ENDINGS,
    library_of,
    require_cells,
    require_width,
    split_source,
    tidy,
)
from sigmaspace.tables.io.storage import Storage, unpacked
from sigmaspace.tables.io.workbooks import cell_text, read_book, typed_column

MAX_CLOSING_ROWS = 5


def read_sheet(
    source: Any,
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
    named = [gaps] if isinstance(gaps, str) else [str(gap) for gap in gaps or ()]
    return _read(source, Hints(header, known_names, keep_empty_rows, tuple(map(tidy, named))), encoding).with_gaps(
        named
    )


def _read(source: Any, hints: Hints, encoding: str | None) -> Sheet:
    if isinstance(source, Sheet):
        return source
    if library := library_of(source):
        return _named(_from_memory(source, library), hints.known)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} is not a table. Give a DataFrame, or a file: {', '.join(ENDINGS)}."
        )
    path, name = split_source(source)
    try:
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
        if path.suffix.lower() == ".parquet":
            return _from_columns(columns_of_arrow(read_parquet(path)), Origin(str(path)))
        if path.suffix.lower() in BOOK_ENDINGS:
            return _from_book(path, name, hints)
        return _from_text(path, hints, encoding)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}). Check the file.") from error


def _from_memory(source: Any, library: str) -> Sheet:
    require_width("The table", len(source.columns))
    if library == "pandas":
        return _from_columns(columns_of_pandas(source), Origin(), library, source.index)
    table = source.to_arrow() if library == "polars" else source
    return _from_columns(columns_of_arrow(table), Origin(), "polars" if library == "polars" else None)


def _named(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """A DataFrame of numbers that has as many columns as a model, but none of its names, is taken by position."""
    numeric = all(pa.types.is_integer(one.cells.type) or pa.types.is_floating(one.cells.type) for one in sheet.fields)
    if len(sheet.fields) != len(names) or any(sheet.names_for(names)) or not numeric:
        return sheet
    fields = [replace(one, name=name) for one, name in zip(sheet.fields, names, strict=True)]
    return Sheet(fields, sheet.origin, sheet.notes, sheet.library, sheet.index)


def _from_columns(
    columns: Iterable[tuple[str, Array, Storage]], origin: Origin, library: str | None = None, index: Any = None
) -> Sheet:
    fields = [Field(tidy(name), array, storage) for name, array, storage in columns]
    if not any(one.name for one in fields) or not len(fields[0].cells):
        raise InputError(f"{origin.subject} is empty.")
    return Sheet(fields, origin, (), library, index)


def _head(records: Iterator[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    head, rows, cells = [], 0, 0
    for line, row in records:
        head.append((line, row))
        rows, cells = rows + any(row), cells + len(row) * any(row)
        if rows >= HEAD_ROWS or (cells > HEAD_CELLS and rows >= 15):
            break
    return head


def _from_text(path: Path, hints: Hints, encoding: str | None) -> Sheet:
    file = TextFile(path, encoding)
    layout = find_layout(str(path), _head(file.records()), hints, file.separator == " ")
    layout = layout._replace(notes=file.notes + layout.notes)
    columns = file.columns(layout.after, layout.width)

    def line(index: int) -> int:
        """Only messages need this, so the file is read again."""
        records = TextFile(path, encoding).body(layout.after, layout.width) if path.is_file() else iter(())
        return next(itertools.islice(records, index, None), (layout.after + index + 1,))[0]

    origin = Origin(str(path), file.separator, path.suffix.lower(), file.newline, line, encoding=file.excel_encoding)
    del file
    pa.default_memory_pool().release_unused()
    _refuse_swallowed_rows(columns, origin)
    return _assembled(columns, layout, origin, hints)


def _from_book(path: Path, name: str | None, hints: Hints) -> Sheet:
    page = read_book(path, name)
    page.merge_down()
    texts = ((line, list(map(cell_text, row))) for line, row in enumerate(page.rows, 1) if row)
    layout = find_layout(str(path), _head(texts), hints)
    after = max(layout.after, next(place for place, row in enumerate(page.rows) if row))
    columns = [strings(map(cell_text, column)) for column in zip(*page.rows[after:], strict=True)] or [strings([])]
    page.merge_across()  # only now, since a title or a total would look like a row of data

    def typed(place: int, kept: np.ndarray) -> tuple[Array, Storage]:
        return typed_column([page.rows[after + row][place] for row in kept.tolist()])

    origin = Origin(str(path), line=lambda index: after + index + 1)
    sheet = _assembled(columns, layout._replace(notes=page.notes + layout.notes), origin, hints, typed)
    page.require_results(path, layout.after - 1, sheet.origin.line(len(sheet) - 1))
    return sheet


def _refuse_swallowed_rows(columns: list[Array], origin: Origin) -> None:
    """Two stray quotes make one cell of the rows between them. Its lines then have as many cells as rows do."""
    for column in map(unpacked, columns) if len(columns) > 1 else ():
        spanning = pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist() if len(column) else []
        for row in spanning if len(spanning) <= max(2, len(column) // 100) else ():
            cell = column[row].as_py()
            lines, cells = cell.count("\n"), cell.count(origin.separator)
            if cells == lines * (len(columns) - 1) > 1 and origin.separator != " " and ", " not in cell:
                raise broken_quote(origin.name, origin.line(row) - lines)


def _assembled(
    columns: list[Array],
    layout: Layout,
    origin: Origin,
    hints: Hints,
    typed: Callable[[int, np.ndarray], tuple[Array, Storage]] | None = None,
) -> Sheet:
    """The sheet of some columns of text, without the rows and columns that hold no data."""
    used, firsts = _filled(columns)
    notes, end = list(layout.notes), len(columns[0])
    for _ in range(MAX_CLOSING_ROWS):
        if not len(used) or not (kind := closing_row([column[: used[-1] + 1] for column in columns])):
            break
        notes.append(f"row {origin.line(int(used[-1])):,} holds {kind}, and is left out")
        used = used[:-1]
        end = used[-1] + 1 if len(used) else 0
    kept = np.arange(end) if hints.keep_empty_rows else used
    if hints.keep_empty_rows and len(used) and used[-1] + 1 < end:
        notes.append(f"the empty rows after row {origin.line(int(used[-1])):,} are taken as rows of gaps")
    if not len(kept):
        raise InputError(
            f"{origin.name} has a header and no rows. If its only row is data, and not a header, pass --no-header."
        )
    whole = len(kept) == kept[-1] + 1
    columns = [column[: len(kept)] if whole else unpacked(column).take(kept) for column in columns]
    if not whole:
        origin = replace(origin, line=lambda index, line=origin.line: line(int(kept[index])))  # type: ignore[misc]
    firsts = {place: int(np.searchsorted(kept, row)) for place, row in firsts.items() if row <= kept[-1]}
    names = _names(layout, columns, firsts, origin, hints.known)
    require_cells(origin.name, len(kept) * len(names))
    fields = []
    for place, name in names.items():
        if place >= len(columns):
            fields.append(Field(name, pa.repeat("", len(kept))))
        else:
            fields.append(Field(name, *typed(place, kept)) if typed else Field(name, columns[place]))
    return Sheet(fields, origin, notes, headed=layout.header is not None)


def _filled(columns: list[Array]) -> tuple[np.ndarray, dict[int, int]]:
    """The rows that hold anything, and the first of them in each column that has one."""
    is_used, firsts = np.zeros(len(columns[0]), bool), {}
    for place, column in enumerate(columns):
        is_filled = ~matches(unpacked(column), r"[\s\x{a0}]*")
        is_used |= is_filled
        if is_filled.any():
            firsts[place] = int(is_filled.argmax())
    return np.flatnonzero(is_used), firsts


def _names(
    layout: Layout, columns: list[Array], firsts: dict[int, int], origin: Origin, known: Sequence[str]
) -> dict[int, str]:
    """The name of each column to keep, by its place. A first column with no name is a row index."""
    used = list(firsts)
    if (header := layout.header) is None:
        places = list(range(len(columns))) if len(known) == len(columns) else used
        names = known if len(known) == len(places) else [f"x{place}" for place in range(len(places))]
        return dict(zip(places, names, strict=True))
    has_one_more = layout.width == len(header) + 1 and len(columns) - 1 in firsts
    if has_one_more and all(header) and _is_index(unpacked(columns[0]), origin):
        header = ["", *header]  # R leaves the name of its index out
    places = sorted({*used, *(place for place, name in enumerate(header) if name)})
    header = header + [""] * len(columns)
    for place in places[1:]:
        if not header[place]:
            raise InputError(
                f"Row {origin.line(firsts[place])} of {origin.name} has a cell in column {place + 1}, "
                "which has no name. Name it; or, if the numbers have decimal commas, save the file with semicolons "
                "between the cells."
            )
    return {place: header[place] for place in places}


def _is_index(column: Array, origin: Origin) -> bool:
    """With commas, rising numbers may be the whole parts of decimals, so they must count from one."""
    if len(pc.unique(column)) < len(column) or len(column) < 2:
        return False
    if not matches(column, "[0-9]{1,15}").all():
        return not matches(column, r"\s*[-+]?[0-9.,]+\s*").any()
    numbers = to_numpy(column.cast(pa.int64()))
    return origin.separator != "," or bool((numbers == np.arange(1, len(numbers) + 1)).all())
