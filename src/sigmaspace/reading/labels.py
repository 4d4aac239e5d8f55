"""Reading a file of labels: an array, a CSV file or a workbook."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike

from sigmaspace.arrays.formats.array_files import holds_array, read_array
from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError
from sigmaspace.tables.columns.respellings import folded, usual_spellings
from sigmaspace.tables.io.delimited import read_rows
from sigmaspace.tables.io.gap_marks import SHEET_ERROR
from sigmaspace.tables.io.sources import BOOK_ENDINGS
from sigmaspace.tables.io.workbooks import cell_text, read_book

#: The cells of each row that is not blank, by the number of its line.
Rows = dict[int, list[str]]

#: The headings of a column of labels, in order of preference.
HEADINGS = ("label", "labels", "class", "category", "target")
#: Not 007, which is a name, nor 1,000, which may be a thousand.
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})([.,](?!000$)[0-9]+)?(e\+?[01]?[0-9])?")


class Mention(NamedTuple):
    """A cell that names a file."""

    column: int
    file: Path
    line: int


def read_labels(path: Path, count: int, files: Sequence[Path] | None, encoding: str | None = None) -> ArrayLike:
    """A label for each of `count` examples. A CSV file or a workbook may list them by the names of their `files`."""
    is_workbook = path.suffix.lower() in BOOK_ENDINGS
    if not is_workbook and holds_array(path):
        return read_array(path)
    rows = _workbook_rows(path) if is_workbook else read_rows(path, encoding)
    column, rows = _without_header(rows)
    labels = _by_file_name(path, rows, column, files or ())
    return _respelt(labels or _in_order(path, rows, column, count, files))


def _workbook_rows(path: Path) -> Rows:
    page = read_book(path, None)
    page.require_results(path, 0, len(page.rows))
    page.merge_down()
    rows = {line: [tidy(cell_text(cell)) for cell in row] for line, row in enumerate(page.rows, 1)}
    return {line: row for line, row in rows.items() if any(row)}


def _without_header(rows: Rows) -> tuple[int | None, Rows]:
    """Return the column that is headed as labels, if any is, and the rows under its heading."""
    for header_line, header in rows.items():
        column = _heading_in(header)
        if column is None:
            continue
        if sum(header[column] in row for row in rows.values()) > 1:
            break  # a class that happens to be called "target"
        return column, {line: row for line, row in rows.items() if line > header_line}
    return None, rows


def _heading_in(row: list[str]) -> int | None:
    cells = [cell.lower() for cell in row]
    return next((cells.index(heading) for heading in HEADINGS if heading in cells), None)


def _in_order(path: Path, rows: Rows, column: int | None, count: int, files: Sequence[Path] | None) -> list[str]:
    has_several_columns = any(any(row[1:]) for row in rows.values())
    if has_several_columns and column is None and (files is None or len(rows) != count):
        raise _needs_heading(path)
    if files is not None and any(sum(map(bool, row)) > 1 for row in rows.values()):
        raise InputError(f"No cell of {path} names one of the images, such as {files[0].as_posix()}.")
    labels = [_label_in(path, line, row, column or 0) for line, row in rows.items()]
    if len(labels) != count:
        message = f"There are {count:,} examples, but {path} has {len(labels):,} labels."
        if column is None:
            message += " If it has a header, that must read 'label'."
        raise InputError(message)
    return labels


def _by_file_name(path: Path, rows: Rows, column: int | None, files: Sequence[Path]) -> list[str]:
    """Labels from the rows that name a file. Empty if no row does."""
    mentions = _mentions(rows, column, files)
    if not mentions:
        return []
    # A label may equal a stem by chance, so the column of names is the one that names the most files.
    distinct = {(mention.column, mention.file) for mention in mentions}
    name_column = Counter(index for index, _ in distinct).most_common(1)[0][0]
    label_column = 1 - name_column if column is None else column

    labels: dict[Path, str] = {}
    for _, file, line in sorted(mention for mention in mentions if mention.column == name_column):
        if column is None and any(rows[line][2:]):
            raise _needs_heading(path)
        label = _label_in(path, line, rows[line], label_column)
        if labels.setdefault(file, label) != label:
            raise InputError(f"Line {line} of {path} labels {file} '{label}', but an earlier one has '{labels[file]}'.")
    missing = [file.as_posix() for file in files if file not in labels]
    if missing:
        raise InputError(f"{path} has no label for {len(missing):,} of the images: {', '.join(missing[:10])}.")
    return [labels[file] for file in files]


def _mentions(rows: Rows, label_column: int | None, files: Sequence[Path]) -> list[Mention]:
    """The cells that name just one of the files, by its relative path, its name or its stem."""
    spellings = [(tidy(text), file) for file in files for text in {file.as_posix(), file.name, file.stem}]
    uses = Counter(text for text, _ in spellings)
    file_of = {text: file for text, file in spellings if uses[text] == 1}
    mentions = []
    for line, row in rows.items():
        if not any(row[1:]):
            continue
        for column, cell in enumerate(row):
            name = cell.replace("\\", "/").removeprefix("./")
            if column != label_column and name in file_of:
                mentions.append(Mention(column, file_of[name], line))
    return mentions


def _needs_heading(path: Path) -> InputError:
    return InputError(f"{path} has several columns. Head the one that holds the classes 'label'.")


def _label_in(path: Path, line: int, row: list[str], column: int) -> str:
    if column >= len(row) or not row[column]:
        raise InputError(f"Line {line} of {path} has no label. Give it one.")
    if re.fullmatch(f"#N/A|{SHEET_ERROR}", row[column]):
        raise InputError(f"Line {line} of {path} has the error {row[column]} for a label. Give it one.")
    return row[column]


def _respelt(labels: list[str]) -> list[str]:
    """One spelling for each class: the usual one of a word, and 1 for the 1.0 or 1e+00 that programs write."""
    counts = Counter(labels)
    spelling_of = _whole_numbers(counts) or usual_spellings(counts)
    return [spelling_of[label] for label in labels]


def _whole_numbers(labels: Collection[str]) -> dict[str, str] | None:
    """Each label as an integer, if all of them are whole numbers."""
    plain = {label: folded(label) for label in labels}
    if not all(NUMBER.fullmatch(text) for text in plain.values()):
        return None
    numbers = {label: Decimal(text.replace(",", ".")) for label, text in plain.items()}
    if any(number != int(number) for number in numbers.values()):
        return None
    return {label: str(int(number)) for label, number in numbers.items()}
