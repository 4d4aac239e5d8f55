"""Reading the cells of Excel and OpenDocument workbooks."""

import datetime
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, pa, strings
from sigmaspace.tables.io.sources import listed, place_of, require_text, require_width
from sigmaspace.tables.io.storage import Storage
from sigmaspace.tables.io.surveys import Place, Survey, cell_name, survey_book

MAX_BYTES = 2**30
#: The reader builds every cell between a sheet's corners, so a large span may have only so many for each filled one.
MAX_SPAN, MAX_SPARSE_SPAN, MAX_CELLS_FOR_A_FILLED_ONE = 2**26, 2**20, 100
DAMAGE = (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, LookupError, RuntimeError, ValueError)


class Page(NamedTuple):
    """The cells of a sheet. Its rows start with the sheet's first, and its columns with the first that is used.

    Attributes:
        merged: the first and last cell of each merged range.
        uncomputed: the names of the cells whose formulas have no result, by their rows. They hold 0.
    """

    rows: list[list[Any]]
    merged: list[tuple[Place, Place]]
    uncomputed: dict[int, str]
    notes: list[str]

    def require_results(self, path: Path, start: int, stop: int) -> None:
        """Refuse a formula in these rows that was never computed."""
        if cells := [cell for row, cell in sorted(self.uncomputed.items()) if start <= row < stop]:
            raise InputError(
                f"The formula in cell {cells[0]} of {path} has no result, as the program that wrote it computed none. "
                "Open the file in Excel and save it. In LibreOffice, first choose Data > Calculate > Recalculate Hard."
            )

    def merge_down(self) -> None:
        """Give a merged cell's value to its other rows, but for those that hold nothing of their own."""
        used = [_count_filled(row) > 0 for row in self.rows] if self.merged else []
        for (top, left), (bottom, _) in self.merged:
            for row in range(top + 1, min(bottom + 1, len(self.rows))):
                if used[row]:
                    self.rows[row][left] = self.rows[top][left]

    def merge_across(self) -> None:
        """Give it to its other columns. A cell that is alone in its row is a heading, and is left as it is."""
        for (top, left), (bottom, right) in self.merged:
            for row in self.rows[top : bottom + 1] if right > left else ():
                if _count_filled(row) > 1:
                    row[left : right + 1] = [row[left]] * len(row[left : right + 1])


def _count_filled(row: list[Any]) -> int:
    return len(row) - row.count("")


def read_book(path: Path, name: str | None) -> Page:
    """The named sheet, or else the first visible one that holds a table."""
    import python_calamine as calamine

    try:
        surveys = _survey(path)
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [one for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet]
            names = [one.name for one in sheets if name or one.visible == calamine.SheetVisibleEnum.Visible]
            chosen, notes = _choose(path, name, {one: _shape(book, one, surveys) for one in names})
            survey = surveys.get(chosen, Survey())
            _require_compact(path, chosen, survey)
            gives_merged = not _is_open_document(path)
            sheet = book.get_sheet_by_name(chosen, load_merged_cells=gives_merged)
            _require_span(path, sheet.height * sheet.width)
            require_width(path, sheet.width)
            return _page(sheet, sheet.merged_cell_ranges if gives_merged else survey.merged, survey, notes)
    except InputError:
        raise
    except (calamine.CalamineError, *DAMAGE) as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it as .xlsx with no password."
        ) from error


def _is_open_document(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "content.xml" in archive.namelist()


def _survey(path: Path) -> dict[str, Survey]:
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} is past the limit of 1 GiB when unpacked. Save it as Parquet or CSV.")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
            raise zipfile.BadZipFile("no spreadsheet packs its files in that way")
        if damaged := archive.testzip():  # also a member that is larger than it says
            raise zipfile.BadZipFile(f"{damaged} is damaged")
        surveys = survey_book(archive)
    if _is_open_document(path):  # its reader builds every sheet at once
        for name, survey in surveys.items():
            _require_compact(path, name, survey)
    return surveys


def _shape(book: Any, name: str, surveys: dict[str, Survey]) -> tuple[int, int]:
    if name in surveys:
        return surveys[name].shape
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.height, sheet.width


def _choose(path: Path, name: str | None, shapes: dict[str, tuple[int, int]]) -> tuple[str, list[str]]:
    """The sheet to read, and a note on any others that hold something."""
    names = list(shapes)
    if name is not None:
        place = place_of(name, names)
        if place is None:
            raise InputError(f"{path} has no sheet '{name}'. Its sheets: {listed(names)}.")
        names = [names[place]]
    filled = [one for one in names if min(shapes[one])]
    if not filled:
        raise InputError(f"{path} is empty.")
    chosen = next((one for one in filled if min(shapes[one]) > 1), filled[0])  # a cover has one row or one column
    others = [one for one in filled if one != chosen]
    note = f"the sheet '{chosen}' is read, and not {listed(others)} (name another as {path.name}:SHEET)"
    return chosen, [note] if others else []


def _require_compact(path: Path, name: str, survey: Survey) -> None:
    span = (survey.last[0] + 1) * survey.shape[1]
    if span > max(MAX_SPARSE_SPAN, MAX_CELLS_FOR_A_FILLED_ONE * survey.filled):
        far = " and ".join(dict.fromkeys(map(cell_name, (survey.last, survey.rightmost))))
        raise InputError(
            f"The sheet '{name}' of {path} reaches as far as {far}, but only {survey.filled:,} of its {span:,} cells "
            "are filled. Delete the stray cells outside its table."
        )
    _require_span(path, span)
    require_text(path, survey.letters)


def _require_span(path: Path, cells: int) -> None:
    if cells > MAX_SPAN:
        raise InputError(f"{path} is past the limit of {MAX_SPAN:,} cells in a sheet. Save it as Parquet or CSV.")


def _page(sheet: Any, ranges: list[tuple[Place, Place]], survey: Survey, notes: list[str]) -> Page:
    top, left = sheet.start or (0, 0)
    rows: list[list[Any]] = [*[[]] * top, *sheet.to_python()]

    def holds(row: int, column: int) -> bool:
        return top <= row < len(rows) and left <= column < left + sheet.width

    for row, column in survey.uncomputed:
        if holds(row, column):
            rows[row][column - left] = 0
    uncomputed = {row: cell_name((row, column)) for row, column in reversed(survey.uncomputed)}
    merged = [((start[0], start[1] - left), (end[0], end[1] - left)) for start, end in ranges if holds(*start)]
    return Page(rows, merged, uncomputed, notes)


def cell_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return str(cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell)


def typed_column(cells: Sequence[Any]) -> tuple[Array, Storage]:
    """Cells of one type keep it. A mixture becomes text, and is then read as a text file is."""
    cells = [None if cell == "" else cell for cell in cells]
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds and kinds <= {int, float}:
        whole = all(cell is None or (cell % 1 == 0 and abs(cell) < 1e15) for cell in cells)
        array = pa.array([None if cell is None else float(cell) for cell in cells]).cast("int64" if whole else "double")
    elif kinds == {datetime.date, datetime.datetime}:  # a midnight comes as a date
        midnight = datetime.time()
        array = pa.array(
            [datetime.datetime.combine(one, midnight) if type(one) is datetime.date else one for one in cells]
        )
    elif len(kinds) == 1:
        array = pa.array(cells)
    else:
        return strings(["" if cell is None else cell_text(cell) for cell in cells]), Storage()
    return array, Storage.of(array)
