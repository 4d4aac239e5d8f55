"""Making a sheet from the columns of text below a file's header, without the rows and columns that hold no data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, matches, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Origin
from sigmaspace.tables.io.closing_rows import closing_row
from sigmaspace.tables.io.layout import Hints, TableLayout
from sigmaspace.tables.io.limits import require_cells
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.storage import StoredCells, unpacked

MAX_CLOSING_ROWS = 5
#: A column's first filled cell is sought in so many rows at a time.
SEARCHED_ROWS = 2048


def assemble(
    columns: list[Array],
    layout: TableLayout,
    origin: Origin,
    hints: Hints,
    typed_cells: Callable[[int, np.ndarray], StoredCells] | None = None,
) -> Sheet:
    """The sheet of these columns of text.

    A workbook's cells have types, which `typed_cells` gives for the place of a column and the indices of some rows.
    """
    kept, notes = _rows_to_keep(columns, origin, hints.keep_empty_rows)
    if not len(kept):
        raise InputError(
            f"{origin.name} has a header and no rows. If its only row is data, and not a header, pass --no-header."
        )
    none_is_skipped = len(kept) == kept[-1] + 1
    if none_is_skipped:
        columns = [column[: len(kept)] for column in columns]
    else:
        columns = [unpacked(column).take(kept) for column in columns]
        line_in_file = origin.line
        origin = replace(origin, line=lambda index: line_in_file(int(kept[index])))

    if layout.header is None:
        names = _names_without_header(columns, hints.known_names)
    else:
        names = _names_from_header(layout.header, layout.width, columns, origin)
    require_cells(origin.name, len(kept) * len(names))

    fields = []
    for place, name in names.items():
        if place >= len(columns):
            fields.append(Field(name, pa.repeat("", len(kept))))
        elif typed_cells:
            fields.append(Field(name, *typed_cells(place, kept)))
        else:
            fields.append(Field(name, columns[place]))
    return Sheet(fields, origin, layout.notes + notes, headed=layout.header is not None)


def _rows_to_keep(columns: list[Array], origin: Origin, keep_empty_rows: bool) -> tuple[np.ndarray, list[str]]:
    """The indices of the rows of data, and notes on the totals and footnotes after them."""
    filled = _filled_rows(columns)
    notes: list[str] = []
    while len(filled) and len(notes) < MAX_CLOSING_ROWS:
        last = int(filled[-1])
        content = closing_row([column[: last + 1] for column in columns])
        if content is None:
            break
        notes.append(f"row {origin.line(last):,} holds {content}, and is left out")
        filled = filled[:-1]
    if not keep_empty_rows:
        return filled, notes

    end_of_filled = int(filled.max(initial=-1)) + 1
    if notes:  # the empty rows before a closing row only set it apart
        return np.arange(end_of_filled), notes
    if 0 < end_of_filled < len(columns[0]):
        notes.append(f"the empty rows after row {origin.line(end_of_filled - 1):,} are taken as rows of gaps")
    return np.arange(len(columns[0])), notes


def _is_filled(cells: Array) -> np.ndarray:
    return ~matches(unpacked(cells), r"[\s\x{a0}]*")


def _filled_rows(columns: list[Array]) -> np.ndarray:
    """The indices of the rows that hold anything."""
    is_filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        is_filled |= _is_filled(column)
        if is_filled.all():
            break
    return np.flatnonzero(is_filled)


def _first_filled_rows(columns: list[Array]) -> dict[int, int]:
    """For the place of each column that holds anything, the index of its first filled cell."""
    first_rows = {}
    for place, column in enumerate(columns):
        for start in range(0, len(column), SEARCHED_ROWS):
            is_filled = _is_filled(column[start : start + SEARCHED_ROWS])
            if is_filled.any():
                first_rows[place] = start + int(is_filled.argmax())
                break
    return first_rows


def _names_without_header(columns: list[Array], known_names: Sequence[str]) -> dict[int, str]:
    """The name of each column to keep, by its place: a model's names if there are as many, and otherwise x0, x1, ..."""
    if len(known_names) == len(columns):
        return dict(enumerate(known_names))
    places = list(_first_filled_rows(columns))
    if len(known_names) == len(places):
        return dict(zip(places, known_names, strict=True))
    return {place: f"x{number}" for number, place in enumerate(places)}


def _names_from_header(header: list[str], width: int, columns: list[Array], origin: Origin) -> dict[int, str]:
    """The name of each column to keep, by its place. A first column with no name is a row index."""
    first_rows = _first_filled_rows(columns)
    has_one_more_column = width == len(header) + 1 and len(columns) - 1 in first_rows
    if has_one_more_column and all(header) and _is_index(unpacked(columns[0]), origin):
        header = ["", *header]  # R leaves the name of its index out

    names = {place: name for place, name in enumerate(header) if name}
    places = sorted({*names, *first_rows})
    for place in places[1:]:
        if place not in names:
            raise InputError(
                f"Row {origin.line(first_rows[place])} of {origin.name} has a cell in column {place + 1}, "
                "which has no name. Name it; or, if the numbers have decimal commas, save the file with semicolons "
                "between the cells."
            )
    return {place: names.get(place, "") for place in places}


def _is_index(column: Array, origin: Origin) -> bool:
    """Whether a column labels its rows, with distinct words or integers."""
    if len(column) < 2 or len(pc.unique(column)) < len(column):
        return False
    if not matches(column, "[0-9]{1,15}").all():
        return not matches(column, r"\s*[-+]?[0-9.,]+\s*").any()
    if origin.separator != ",":
        return True
    # Before a comma, integers may be the whole parts of decimals, so they must count from one.
    numbers = to_numpy(column.cast(pa.int64()))
    return bool((numbers == np.arange(1, len(numbers) + 1)).all())
