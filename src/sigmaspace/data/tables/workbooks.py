"""Reading the cells of Excel and OpenDocument workbooks."""

import datetime
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sigmaspace.data.tables.arrow import Array, pa, strings
from sigmaspace.data.tables.sources import listed, place_of, require_width
from sigmaspace.data.tables.storage import Storage
from sigmaspace.errors import InputError

MOST_BYTES = 2**30


def read_book(path: Path, name: str | None) -> tuple[list[list[Any]], list[str]]:
    """The rows of the named sheet, or else of the first visible one that holds a table, and notes on that choice."""
    import python_calamine as calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                    raise InputError(f"{path} is past the limit of 1 GiB when unpacked. Save it as Parquet or CSV.")
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [one for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet]
            names = [one.name for one in sheets if name or one.visible == calamine.SheetVisibleEnum.Visible]
            if name is not None and (place := place_of(name, names)) is None:
                raise InputError(f"{path} has no sheet '{name}'. Its sheets: {listed(names)}.")
            loaded = [book.get_sheet_by_name(one) for one in (names if name is None else [names[place or 0]])]
            if not (filled := [sheet for sheet in loaded if sheet.height]):
                raise InputError(f"{path} is empty.")
            # A cover or a page of notes has one row or one column.
            chosen = next((sheet for sheet in filled if sheet.height > 1 and sheet.width > 1), filled[0])
            require_width(path, chosen.width)
            rows: list[list[Any]] = [*[[]] * (chosen.start or (0, 0))[0], *chosen.to_python()]
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it as .xlsx with no password."
        ) from error
    others = [sheet.name for sheet in filled if sheet is not chosen]
    note = f"the sheet '{chosen.name}' is read, and not {listed(others)} (name another as {path.name}:SHEET)"
    return rows, [note] if others else []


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
