"""Reading labels, and finding the classes that they name."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.formats.array_files import holds_array, read_array
from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.errors import InputError
from sigmaspace.tables.columns.respellings import folded, usual_spellings
from sigmaspace.tables.io.delimited import read_rows
from sigmaspace.tables.io.gap_marks import SHEET_ERROR
from sigmaspace.tables.io.sources import BOOK_ENDINGS, tidy
from sigmaspace.tables.io.workbooks import cell_text, read_book

HEADINGS = ("label", "labels", "class", "category", "target")
MAX_CLASSES = 50_000
#: Not 007, which is a name, nor 1,000, which may be a thousand.
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})([.,](?!000$)[0-9]+)?(e\+?[01]?[0-9])?")


def index_labels(labels: Any, count: int) -> tuple[np.ndarray, Classes]:
    """One label for each example -> their indices, and the classes in order of name, numbers by value."""
    labels = np.asarray(labels)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (count,):
        raise InputError(f"There are {count:,} examples, but the labels have shape {labels.shape}. Give one for each.")
    if labels.dtype.kind == "f":
        if (broken := ~np.isfinite(labels) | (labels != labels.round())).any():
            raise InputError(f"Label {broken.argmax()} is {labels[broken][0]}. Labels are names or whole numbers.")
        if (huge := np.abs(labels, dtype=np.float64) >= 2.0**63).any():
            raise InputError(f"Label {huge.argmax()} is {labels[huge][0]}, too large a number. Store it as text.")
        labels = labels.astype(np.int64)
    if labels.dtype.kind in "cV":
        raise InputError(f"The labels are of type {labels.dtype}. Labels are names or whole numbers.")
    labels = np.char.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels
    texts = [tidy(text) for text in labels.astype(str).tolist()]
    counts = Counter(texts)
    if len(counts) > MAX_CLASSES:
        raise InputError(f"The labels name {len(counts):,} classes, past the limit of {MAX_CLASSES:,}.")
    names = sorted(counts, key=lambda name: (not name.isdecimal(), Decimal(name) if name.isdecimal() else 0, name))
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices[text] for text in texts]), Classes(names, [counts[name] for name in names])


def folder_labels(files: Sequence[Path]) -> list[str] | None:
    """Each file's top sub-folder, or None if they do not fall into two or more. Paths are relative."""
    folders = [file.parts[0] if len(file.parts) > 1 else "" for file in files]
    if len(set(folders)) == 1:
        return None
    if "" in folders:
        raise InputError(
            f"Sub-folders are classes, but {files[folders.index('')]} is in none. Move it, or pass --no-classes."
        )
    return folders


def read_labels(path: Path, count: int, files: Sequence[Path] | None, encoding: str | None = None) -> Any:
    """A label for each example, from a `.npy`, IDX or CSV file or a workbook. The last two may name the images."""
    if path.suffix.lower() not in BOOK_ENDINGS and holds_array(path):
        return read_array(path)
    rows = _rows_of(path, encoding)
    header = next((line for line, row in rows.items() if _heading_in(row) is not None), None)
    if header is not None and sum(rows[header][_heading_in(rows[header]) or 0] in row for row in rows.values()) > 1:
        header = None  # a class that happens to be called "target"
    column = None if header is None else _heading_in(rows[header])
    rows = {line: row for line, row in rows.items() if header is None or line > header}
    if files is not None and (labels := _by_file_name(path, rows, column, files)):
        return _respelt(labels)
    if column is None and (files is None or len(rows) != count) and any(any(row[1:]) for row in rows.values()):
        raise InputError(f"{path} has several columns. Head the one that holds the classes 'label'.")
    if files is not None and any(sum(map(bool, row)) > 1 for row in rows.values()):
        raise InputError(f"No cell of {path} names one of the images, such as {files[0].as_posix()}.")
    labels = [_cell(path, line, row, column or 0) for line, row in rows.items()]
    if len(labels) != count:
        advice = "" if column is not None else " If it has a header, that must read 'label'."
        raise InputError(f"There are {count:,} examples, but {path} has {len(labels):,} labels.{advice}")
    return _respelt(labels)


def _rows_of(path: Path, encoding: str | None) -> dict[int, list[str]]:
    if path.suffix.lower() not in BOOK_ENDINGS:
        return read_rows(path, encoding)
    page = read_book(path, None)
    page.require_results(path, 0, len(page.rows))
    page.merge_down()
    rows = {line: [tidy(cell_text(cell)) for cell in row] for line, row in enumerate(page.rows, 1)}
    return {line: row for line, row in rows.items() if any(row)}


def _respelt(labels: list[str]) -> list[str]:
    """One spelling for each class: the usual one of a word, and 1 for the 1.0 or 1e+00 that programs write."""
    counts = Counter(labels)
    meant = _whole_numbers(counts) or usual_spellings(counts)
    return [meant[label] for label in labels]


def _whole_numbers(labels: Collection[str]) -> dict[str, str] | None:
    plain = {label: folded(label) for label in labels}
    if not all(NUMBER.fullmatch(text) for text in plain.values()):
        return None
    numbers = {label: Decimal(text.replace(",", ".")) for label, text in plain.items()}
    if any(number != int(number) for number in numbers.values()):
        return None
    return {label: str(int(number)) for label, number in numbers.items()}


def _heading_in(row: list[str]) -> int | None:
    return next((row.index(cell) for heading in HEADINGS for cell in row if cell.lower() == heading), None)


def _cell(path: Path, line: int, row: list[str], column: int) -> str:
    if column >= len(row) or not row[column]:
        raise InputError(f"Line {line} of {path} has no label. Give it one.")
    if re.fullmatch(f"#N/A|{SHEET_ERROR}", row[column]):
        raise InputError(f"Line {line} of {path} has the error {row[column]} for a label. Give it one.")
    return row[column]


def _by_file_name(path: Path, rows: dict[int, list[str]], column: int | None, files: Sequence[Path]) -> list[str]:
    """Labels from the rows that name an image by its relative path, name or stem. Empty if no row does."""
    spellings = [(tidy(text), file) for file in files for text in {file.as_posix(), file.name, file.stem}]
    uses = Counter(text for text, _ in spellings)
    known = {text: file for text, file in spellings if uses[text] == 1}
    # The column of names is the one that names the most images: a label may equal a stem by chance.
    named = {
        (index, known[text], line)
        for line, row in rows.items()
        for index, cell in enumerate(row)
        if index != column and any(row[1:]) and (text := cell.replace("\\", "/").removeprefix("./")) in known
    }
    if not named:
        return []
    name_column = Counter(index for index, _ in {(index, file) for index, file, _ in named}).most_common(1)[0][0]
    labels: dict[Path, str] = {}
    for _, file, line in sorted(entry for entry in named if entry[0] == name_column):
        if column is None and any(rows[line][2:]):
            raise InputError(f"{path} has several columns. Head the one that holds the classes 'label'.")
        label = _cell(path, line, rows[line], 1 - name_column if column is None else column)
        if labels.setdefault(file, label) != label:
            raise InputError(f"Line {line} of {path} labels {file} '{label}', but an earlier one has '{labels[file]}'.")
    if missing := [file.as_posix() for file in files if file not in labels]:
        raise InputError(f"{path} has no label for {len(missing):,} of the images: {', '.join(missing[:10])}.")
    return [labels[file] for file in files]
