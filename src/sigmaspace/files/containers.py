"""Files that hold several things, of which a new result could stand for only one."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from sigmaspace.errors import InputError, require_extra

SHEET = re.compile(r"xl/(worksheets|chartsheets)/[^/]+\.xml")


def several_in(path: Path) -> str | None:
    """What a file holds, in words, if it is a workbook of several sheets or an HDF5 file of several datasets."""
    ending = path.suffix.lower()
    with suppress(OSError, InputError, zipfile.BadZipFile):
        if ending in (".xlsx", ".xlsm") and _count_sheets(path) > 1:
            return "several sheets"
        if ending in (".h5", ".hdf5") and _count_datasets(path) > 1:
            return "several datasets"
    return None


def _count_sheets(path: Path) -> int:
    with zipfile.ZipFile(path) as book:
        return sum(bool(SHEET.fullmatch(name)) for name in book.namelist())


def _count_datasets(path: Path) -> int:
    h5py = require_extra("h5py", "hdf5")
    # Another program may have the file open, and its lock would make it look unreadable.
    with h5py.File(path, "r", locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        return sum(isinstance(file[name], h5py.Dataset) for name in names)
