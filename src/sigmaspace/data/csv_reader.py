"""Reading CSV files as spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sigmaspace.errors import InputError

ENDINGS = (".csv", ".tsv", ".txt")
MOST_COLUMNS, MOST_BYTES = 4096, 2**29
MISSING = ("", "na", "n/a", "nan", "null", "#n/a")
NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \u00a0\u202f\u2019]*([eE][-+]?\d+)?")
SPELLING = str.maketrans("\u2212", "-", "' \u00a0\u202f\u2019")
#: With this mark, a cell reads both as a fraction and as thousands.
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


class Table(NamedTuple):
    """`values` is float64 [rows, columns]. `whole` marks the columns that hold only integers.

    `header` and `cells` hold the text of every column in the file, and `places` say which of them were read.
    """

    values: np.ndarray
    names: list[str]
    whole: list[bool]
    header: list[str]
    cells: list[list[str]]
    places: list[int]


def tidy(text: str) -> str:
    """macOS stores accents apart from their letters, and spreadsheets pad cells."""
    return unicodedata.normalize("NFC", text).strip()


def read_rows(path: Path) -> tuple[dict[int, list[str]], str]:
    """The rows that hold anything, by line number, and the separator, which is whichever most lines have."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is past the limit of {MOST_BYTES >> 20} MiB for a CSV file. Save it as .npy.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = re.sub(r'"[^"]*"', "", text[: 2**20]).split("\n")
        # A comma comes last in a tie, since it may be a decimal mark.
        separator = max(";\t|,", key=lambda mark: sum(mark in line for line in lines))
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = {}
        for row in reader:
            if len(row) > MOST_COLUMNS and any(row[MOST_COLUMNS:]):
                raise InputError(f"{path} is past the limit of {MOST_COLUMNS:,} columns. Save it as .npy.")
            if any(cells := [tidy(cell) for cell in row]) and not re.fullmatch("sep=.?", cells[0]):
                rows[reader.line_num] = cells
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a UTF-8 CSV file ({error}). Save it as CSV UTF-8.") from error
    return rows, separator if any(separator in line for line in lines) else ","


class Sheet(NamedTuple):
    """A parsed file: its header, its rows by line number, and the name of each column that holds data."""

    path: Path
    separator: str
    header: list[str]
    rows: dict[int, list[str]]
    names: dict[int, str]

    def has(self, name: str) -> bool:
        return name.casefold() in (one.casefold() for one in self.names.values())

    def column(self, name: str) -> np.ndarray:
        """One column, as numbers if it holds no text, and otherwise as text."""
        index = _find(self.path, name, self.names)
        cells = [row[index] for row in self.rows.values()]
        is_text = any(cell.lower() not in MISSING and not NUMBER.fullmatch(cell.translate(SPELLING)) for cell in cells)
        return np.array(cells) if is_text else self.table([name]).values[:, 0]

    def table(self, columns: Sequence[str] | None = None, missing: bool = False) -> Table:
        """Every column, or the named ones in that order. With `missing`, an empty cell is NaN and not an error."""
        path, separator, header, rows, names = self
        used = list(names)
        if columns is not None and (any(header) or len(columns) != len(used) or set(columns) == set(names.values())):
            used = [_find(path, name, names) for name in columns]
        elif columns is not None:
            names = dict(zip(used, columns, strict=True))
        if twice := [name for name, count in Counter(names[index] for index in used).items() if count > 1]:
            raise InputError(f"The column '{twice[0]}' is named more than once. Name each once in --columns.")

        cells = [[row[index].translate(SPELLING) for index in used] for row in rows.values()]
        mark = _decimal_mark(path, (cell for row in cells for cell in row), separator)
        values = np.array([[_number(cell, mark) for cell in row] for row in cells])
        for row, column in np.argwhere(~np.isfinite(values)):
            if not (missing and cells[row][column].lower() in MISSING):
                line = list(rows)[row]
                held = f"holds '{cell}', which is not a number" if (cell := rows[line][used[column]]) else "is empty"
                raise InputError(
                    f"In {path}, row {line} of the column '{names[used[column]]}' {held}. "
                    "Put a number there, or name the columns to use with --columns."
                )
        kept = [index for index in range(len(header)) if index in names or any(row[index] for row in rows.values())]
        return Table(
            values,
            [names[index] for index in used],
            ((values == values.round()) | np.isnan(values)).all(0).tolist(),
            [names.get(index, "") for index in kept],
            [[row[index] for index in kept] for row in rows.values()],
            [kept.index(index) for index in used],
        )


def read_sheet(path: Path) -> Sheet:
    rows, separator = read_rows(path)
    if not rows:
        raise InputError(f"{path} is empty.")
    header, rows = _split_header(path, rows)
    width = max(map(len, [header or [], *rows.values()]))
    rows = {line: row + [""] * (width - len(row)) for line, row in rows.items()}
    header = [name.removeprefix("'") for name in header or []] + [""] * (width - len(header or []))
    used = [index for index in range(width) if header[index] or any(row[index] for row in rows.values())]
    if any(header):
        used = _without_strays(path, used, header, rows)
    names = {index: header[index] or f"x{place}" for place, index in enumerate(used)}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"{path} has several columns named '{repeated[0]}'. Give each its own name.")
    return Sheet(path, separator, header, rows, names)


def _split_header(path: Path, rows: dict[int, list[str]]) -> tuple[list[str] | None, dict[int, list[str]]]:
    """A title fills fewer cells than the table does. The first row that fills enough is the header, if it has text."""
    filled = {line: sum(map(bool, row)) for line, row in rows.items()}
    usual = max(Counter(filled.values()).most_common(), key=lambda entry: (entry[1], entry[0]))[0]

    def numbers(line: int) -> int:
        return sum(bool(NUMBER.fullmatch(cell)) for cell in rows[line])

    def wide(line: int) -> bool:
        return filled[line] >= max(usual - 1, min(usual, 2)) or numbers(line) == filled[line]

    lines = list(rows)
    start = next((index for index, line in enumerate(lines) if wide(line) and numbers(line)), None)
    if start is None:
        raise InputError(f"{path} holds no row of numbers. Its cells must be separated by commas, semicolons or tabs.")
    first, above = rows[lines[start]], [line for line in lines[:start] if wide(line)]
    following = rows[lines[min(start + 1, len(lines) - 1)]]
    numbered = not above and (
        (len(first) > 1 and first == [str(index) for index in range(len(first))])  # as pandas heads unnamed columns
        or any(
            a.lower() not in MISSING and not NUMBER.fullmatch(a) and NUMBER.fullmatch(b)
            for a, b in zip(first, following, strict=False)
        )
    )
    if len(above) > 1 and filled[above[-2]] >= filled[above[-1]] > 1:
        raise InputError(f"Rows {above[-2]} and {above[-1]} of {path} both look like its header. Remove one of them.")
    header = lines[start] if numbered else above[-1] if above else None
    body = {line: rows[line] for line in (lines[start:] if header is None else lines[lines.index(header) + 1 :])}
    if not body:
        raise InputError(f"{path} has a header and no rows.")
    return None if header is None else rows[header], body


def _without_strays(path: Path, used: list[int], header: list[str], rows: dict[int, list[str]]) -> list[int]:
    """A first column with no name is a row index, as pandas and R write one. Any other is a row that has slipped."""
    for index in used[1:]:
        if not header[index]:
            line = next(line for line, row in rows.items() if row[index])
            raise InputError(
                f"Row {line} of {path} has a cell in column {index + 1}, which has no name. Name it; or, if the "
                "numbers have decimal commas, save the file with semicolons between the cells."
            )
    return [index for index in used if header[index]]


def _find(path: Path, name: str, names: dict[int, str]) -> int:
    exact = [index for index, other in names.items() if other == tidy(name)]
    found = exact or [index for index, other in names.items() if other.casefold() == tidy(name).casefold()]
    if len(found) != 1:
        raise InputError(f"{path} has no column '{name}'. Its columns: {', '.join(list(names.values())[:50])}.")
    return found[0]


def _decimal_mark(path: Path, cells: Iterable[str], separator: str) -> str:
    """The first cell that can be read in only one way decides for the file."""
    unclear = None
    for cell in cells:
        if (marks := re.findall("[.,]", cell)) and NUMBER.fullmatch(cell):
            if not EITHER_WAY.fullmatch(cell):
                return {".": ",", ",": "."}[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]
            if marks != ["."] or separator == ";":
                unclear = unclear or cell
    if unclear:
        raise InputError(
            f"In {path}, {unclear} may be a fraction or a number of thousands, and no cell says which. "
            "Save it with no thousands separator, and with other than three decimals."
        )
    return "."


def _number(cell: str, mark: str) -> float:
    """NaN for what is not a number in this file's spelling."""
    thousands = {".": ",", ",": "."}[mark]
    if thousands in cell:
        whole, point, fraction = cell.partition(mark)
        if not GROUPED[thousands].fullmatch(whole):
            return math.nan
        cell = whole.replace(thousands, "") + point + fraction
    try:
        return math.nan if "_" in cell else float(cell.replace(mark, "."))
    except ValueError:
        return math.nan
