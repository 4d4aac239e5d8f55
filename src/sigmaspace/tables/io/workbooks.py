"""Reading the cells of Excel and OpenDocument workbooks."""

import datetime
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias
from xml.parsers import expat

import python_calamine as calamine

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, pa, strings
from sigmaspace.tables.io.column_names import listed, place_of
from sigmaspace.tables.io.limits import require_text, require_width
from sigmaspace.tables.io.storage import StoredCells, StoredType
from sigmaspace.tables.io.surveys import CellAddress, CellRange, Survey, survey_book

#: An empty cell is an empty text.
BookCell: TypeAlias = str | float | datetime.date | datetime.time | datetime.timedelta

MAX_BYTES = 2**30
#: The reader builds every cell between a sheet's corners. That count is the sheet's span.
MAX_SPAN = 2**26
#: A span above this is allowed only if enough of it is filled.
MAX_SPARSE_SPAN = 2**20
MAX_SPAN_PER_FILLED_CELL = 100
#: Excel keeps 15 digits, so a larger float is not an exact integer.
MAX_EXACT = 1e15
DAMAGE = (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, LookupError, RuntimeError, ValueError)


class Page(NamedTuple):
    """The cells of a sheet. Its rows start with the sheet's first, and its columns with the first that is used.

    Attributes:
        merged: the merged ranges, as indices into `rows`.
        uncomputed: for each row that has formulas with no result, the name of the first. They hold 0.
    """

    rows: list[list[BookCell]]
    merged: list[CellRange]
    uncomputed: dict[int, str]
    notes: list[str]

    def require_results(self, path: Path, start: int, stop: int) -> None:
        """Refuse a formula in these rows that was never computed."""
        for row, cell in sorted(self.uncomputed.items()):
            if start <= row < stop:
                raise InputError(
                    f"The formula in cell {cell} of {path} has no result, as the program that wrote it computed none. "
                    "Open the file in Excel and save it. "
                    "In LibreOffice, first choose Data > Calculate > Recalculate Hard."
                )

    def merge_down(self) -> None:
        """Copy each merged cell's value to its other rows, except those that hold nothing of their own."""
        if not self.merged:
            return
        is_used = [_count_filled(row) > 0 for row in self.rows]
        for first, last in self.merged:
            for row in range(first.row + 1, min(last.row + 1, len(self.rows))):
                if is_used[row]:
                    self.rows[row][first.column] = self.rows[first.row][first.column]

    def merge_across(self) -> None:
        """Copy each merged cell's value to its other columns. A cell that is alone in its row is a title, and stays."""
        for first, last in self.merged:
            if last.column == first.column:
                continue
            for row in self.rows[first.row : last.row + 1]:
                if _count_filled(row) > 1:
                    for column in range(first.column + 1, min(last.column + 1, len(row))):
                        row[column] = row[first.column]


def _count_filled(row: list[BookCell]) -> int:
    return len(row) - row.count("")


def read_book(path: Path, name: str | None) -> Page:
    """The named sheet, or else the first visible one that holds a table."""
    try:
        surveys = _survey(path)
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            return _read_page(path, book, name, surveys)
    except InputError:
        raise
    except (calamine.CalamineError, *DAMAGE) as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it as .xlsx with no password."
        ) from error


def _read_page(path: Path, book: calamine.CalamineWorkbook, name: str | None, surveys: dict[str, Survey]) -> Page:
    shapes = {
        entry.name: _shape(book, entry.name, surveys)
        for entry in book.sheets_metadata
        if entry.typ == calamine.SheetTypeEnum.WorkSheet
        and (name or entry.visible == calamine.SheetVisibleEnum.Visible)
    }
    chosen, notes = _choose(path, name, shapes)
    survey = surveys.get(chosen, Survey())
    _require_compact(path, chosen, survey)

    reader_gives_merged = not _is_open_document(path)
    sheet = book.get_sheet_by_name(chosen, load_merged_cells=reader_gives_merged)
    _require_span(path, sheet.height * sheet.width)
    require_width(path, sheet.width)
    merged = survey.merged
    if reader_gives_merged:
        merged = [CellRange(CellAddress(*first), CellAddress(*last)) for first, last in sheet.merged_cell_ranges or ()]
    return _page(sheet, merged, survey, notes)


def _is_open_document(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "content.xml" in archive.namelist()


def _survey(path: Path) -> dict[str, Survey]:
    """Check a zipped workbook's archive, and measure its sheets."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} is past the limit of 1 GiB when unpacked. Save it as Parquet or CSV.")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
            raise zipfile.BadZipFile("no spreadsheet packs its files in that way")
        damaged = archive.testzip()  # which also finds a member that is larger than it says
        if damaged:
            raise zipfile.BadZipFile(f"{damaged} is damaged")
        surveys = survey_book(archive)
    if _is_open_document(path):  # its reader builds every sheet at once
        for name, survey in surveys.items():
            _require_compact(path, name, survey)
    return surveys


def _shape(book: calamine.CalamineWorkbook, name: str, surveys: dict[str, Survey]) -> tuple[int, int]:
    if name in surveys:
        return surveys[name].shape
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.height, sheet.width


def _choose(path: Path, name: str | None, shapes: dict[str, tuple[int, int]]) -> tuple[str, list[str]]:
    """The sheet to read, and a note on any others that hold something."""
    candidates = list(shapes)
    if name is not None:
        place = place_of(name, candidates)
        if place is None:
            raise InputError(f"{path} has no sheet '{name}'. Its sheets: {listed(candidates)}.")
        candidates = [candidates[place]]

    filled = [sheet for sheet in candidates if min(shapes[sheet]) > 0]
    if not filled:
        raise InputError(f"{path} is empty.")
    tables = [sheet for sheet in filled if min(shapes[sheet]) > 1]  # a cover has one row or one column
    chosen = (tables or filled)[0]
    others = [sheet for sheet in filled if sheet != chosen]
    if not others:
        return chosen, []
    return chosen, [f"the sheet '{chosen}' is read, and not {listed(others)} (name another as {path.name}:SHEET)"]


def _require_compact(path: Path, name: str, survey: Survey) -> None:
    _, width = survey.shape
    span = (survey.last.row + 1) * width
    if span > max(MAX_SPARSE_SPAN, MAX_SPAN_PER_FILLED_CELL * survey.filled):
        farthest = " and ".join(dict.fromkeys([str(survey.last), str(survey.rightmost)]))
        raise InputError(
            f"The sheet '{name}' of {path} reaches as far as {farthest}, but only {survey.filled:,} of its {span:,} "
            "cells are filled. Delete the stray cells outside its table."
        )
    _require_span(path, span)
    require_text(path, survey.letters)


def _require_span(path: Path, cells: int) -> None:
    if cells > MAX_SPAN:
        raise InputError(f"{path} is past the limit of {MAX_SPAN:,} cells in a sheet. Save it as Parquet or CSV.")


def _page(sheet: calamine.CalamineSheet, merged: list[CellRange], survey: Survey, notes: list[str]) -> Page:
    top, left = sheet.start or (0, 0)
    rows: list[list[BookCell]] = [[] for _ in range(top)]
    rows += sheet.to_python()

    def is_inside(cell: CellAddress) -> bool:
        return top <= cell.row < len(rows) and left <= cell.column < left + sheet.width

    def shifted(cell: CellAddress) -> CellAddress:
        return CellAddress(cell.row, cell.column - left)

    uncomputed: dict[int, str] = {}
    for cell in survey.uncomputed:
        uncomputed.setdefault(cell.row, str(cell))
        if is_inside(cell):
            rows[cell.row][cell.column - left] = 0
    merged = [CellRange(shifted(first), shifted(last)) for first, last in merged if is_inside(first)]
    return Page(rows, merged, uncomputed, notes)


def cell_text(cell: BookCell) -> str:
    """A cell as a CSV file would hold it. A duration is in seconds."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and _is_exact_integer(cell):
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    return str(cell)


def _is_exact_integer(number: float) -> bool:
    return number % 1 == 0 and abs(number) < MAX_EXACT


def typed_column(cells: Sequence[BookCell]) -> StoredCells:
    """Cells of one type keep it. A mixture becomes text, and is then read as a text file is."""
    values = [None if cell == "" else cell for cell in cells]
    types = {type(value) for value in values if value is not None}
    if types and types <= {int, float}:
        array = _number_array(values)
    elif types == {datetime.date, datetime.datetime}:
        array = pa.array([_with_time_of_day(value) for value in values])
    elif len(types) == 1:
        array = pa.array(values)
    else:
        return StoredCells(strings(map(cell_text, cells)), StoredType())
    return StoredCells(array, StoredType.of(array))


def _number_array(cells: Sequence[BookCell | None]) -> Array:
    numbers = [float(cell) if isinstance(cell, int | float) else None for cell in cells]
    array = pa.array(numbers)
    if all(number is None or _is_exact_integer(number) for number in numbers):
        return array.cast(pa.int64())
    return array


def _with_time_of_day(cell: BookCell | None) -> BookCell | None:
    """The reader gives a midnight as a date."""
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    return cell
