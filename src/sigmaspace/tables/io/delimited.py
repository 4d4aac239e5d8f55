"""Splitting a text file into cells, with the `csv` module."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError, notify
from sigmaspace.files.text import read_text
from sigmaspace.tables.io.arrow import Array, pa, pc, strings, to_numpy
from sigmaspace.tables.io.limits import MAX_COLUMNS, require_cells, require_width
from sigmaspace.tables.io.separators import find_separator

MAX_BYTES = 2**31 - 1
MAX_CELL_LETTERS = 2**24
#: The start of a file decides its separator and its line ending.
EXAMINED_LETTERS = 2**20
CONVERTED_ROWS = 128
BATCH_CELLS = 2**18
#: A batch's distinct texts must fit codes of two bytes.
MAX_BATCH_ROWS = 2**15
#: Fewer rows do not show whether a column repeats itself.
MIN_CODED_ROWS = 256


class NumberedRow(NamedTuple):
    """A row's cells, and the number of its last line. It has several if a quoted cell spans them."""

    line: int
    cells: list[str]


class TextFile:
    """A CSV file, or one whose cells are separated by semicolons, tabs, bars or spaces."""

    def __init__(self, path: Path, encoding: str | None = None, may_be_spaced: bool = True) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of 2 GiB for a text file. Save it as Parquet or .npy.")
        decoded = read_text(path, encoding)
        self.path = path
        self.encoding = decoded.encoding
        self.notes = decoded.notes("the file")

        text = decoded.text
        start = text[:EXAMINED_LETTERS]
        self.separator, self._is_aligned = find_separator(start, may_be_spaced, is_txt=path.suffix.lower() == ".txt")
        self.newline = "\n" if "\n" in start and "\r" not in start else "\r\n"
        self.has_quotes = '"' in text
        self._skips_spaces = self._is_aligned
        if self.has_quotes and self.separator != " ":
            self._skips_spaces = _has_spaces_before_quotes(text, self.separator)
            text = _with_padding_inside_quotes(text, self.separator)
        self._content = text.encode(errors="backslashreplace")  # a StringIO would take four bytes for each letter

    @property
    def excel_encoding(self) -> str:
        """The form of Unicode that Excel opens as it does this file. With no byte-order mark, it assumes ANSI."""
        if self.encoding in ("ascii", "utf-8"):
            return "utf-8"
        if self.encoding.startswith("utf-16"):
            return "utf-16"
        return "utf-8-sig"

    def rows(self, after: int = 0) -> Iterator[NumberedRow]:
        """The rows after a line, without blank lines."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LETTERS))  # it cannot be set for one reader
        # Unless it is strict, the reader takes all that follows an unclosed quote for one cell.
        reader = csv.reader(
            self._lines(after), delimiter=self.separator, skipinitialspace=self._skips_spaces, strict=True
        )
        line = after
        try:
            for cells in reader:
                line = after + reader.line_num
                if len(cells) > MAX_COLUMNS:
                    cells = self._trimmed(cells)
                if cells:
                    yield NumberedRow(line, cells)
        except csv.Error as error:
            if self.has_quotes:
                raise broken_quote(self.path, line + 1) from error
            raise InputError(f"{self.path} cannot be read as a CSV file ({error}). Save it as Parquet.") from error

    def _lines(self, after: int) -> Iterator[str]:
        lines = itertools.islice(io.TextIOWrapper(io.BytesIO(self._content), "utf-8", newline=""), after, None)
        if self._is_aligned:
            return (line.replace("\t", " ").strip() + "\n" for line in lines)
        return lines

    def _trimmed(self, cells: list[str]) -> list[str]:
        """A spreadsheet may end each row with thousands of empty cells."""
        if any(cells[MAX_COLUMNS:]):
            require_width(self.path, len(cells))
        return cells[:MAX_COLUMNS]

    def data_rows(self, after: int, width: int) -> Iterator[NumberedRow]:
        """The rows of a table of `width` columns that starts after a line, without comments and lines of spaces."""
        for row in self.rows(after):
            # A full row is data even if it starts with #, except between runs of spaces, where words are cells.
            may_be_no_data = self._is_aligned or len(row.cells) != width
            if may_be_no_data and self._is_comment_or_blank(row.cells, width):
                continue
            if self._is_aligned and len(row.cells) < width:
                raise InputError(
                    f"Row {row.line} of {self.path} has {len(row.cells)} of the {width} cells, and spaces cannot show "
                    "which are missing. Write NA in its gaps, or separate the cells with commas."
                )
            yield row

    def _is_comment_or_blank(self, cells: list[str], width: int) -> bool:
        is_lone_cell = len(cells) == 1 and width > 1
        if cells[0].startswith("#"):
            return is_lone_cell or self.separator == " "
        return is_lone_cell and not cells[0].strip()

    def columns(self, after: int, width: int) -> list[Array]:
        """The cells of `data_rows`, in at least `width` columns. Short rows end in empty cells.

        A column may be dictionary-encoded.
        """
        rows = (row.cells for row in self.data_rows(after, width))
        columns: list[list[Array]] = [[] for _ in range(width)]
        count = 0
        for batch in _batches(rows, width):
            longest = max(len(columns), pc.max(batch.value_lengths()).as_py())
            require_cells(self.path, (count + len(batch)) * longest)
            while len(columns) < longest:
                columns.append([pa.repeat("", count)])
            for chunks, cells in zip(columns, _transposed(batch, longest), strict=True):
                chunks.append(_compacted(cells, chunks))
            count += len(batch)
        return [pa.chunked_array(chunks or [strings([])]) for chunks in columns]


def _has_spaces_before_quotes(text: str, separator: str) -> bool:
    """Spaces before a cell are kept, unless they hide a quote, as in `1, "a, b"`."""
    return ' "' in text and re.search(f'(?:^|[{separator}\r\n]) +"', text) is not None


def _with_padding_inside_quotes(text: str, separator: str) -> str:
    """A strict reader refuses spaces after a quoted cell, so `"a" ,` becomes `"a ",`."""
    cell_end = f"(?=[{separator}\r\n]|$)"
    if not re.search(f'" +{cell_end}', text):
        return text
    up_to_closing_quote = f'(?<![^{separator}\r\n]) *"[^"]*(?:""[^"]*)*'
    return re.sub(f'({up_to_closing_quote})"( *){cell_end}', r'\1\2"', text)


def _batches(rows: Iterator[list[str]], width: int) -> Iterator[Array]:
    """The rows as Arrow arrays of lists. A few are converted at a time, while they are in the processor's cache."""
    batch_rows = min(BATCH_CELLS // width, MAX_BATCH_ROWS)
    while True:
        batch = itertools.islice(rows, batch_rows)
        parts = []
        while part := list(itertools.islice(batch, CONVERTED_ROWS)):
            parts.append(pa.array(part, pa.list_(pa.string())))
        if not parts:
            return
        yield pa.concat_arrays(parts)


def _transposed(rows: Array, width: int) -> Iterator[Array]:
    """The columns of an array of rows. A short row ends in empty cells."""
    cells = pa.concat_arrays([rows.flatten(), strings([""])])
    empty_cell = len(cells) - 1
    offsets = to_numpy(rows.offsets)
    for place in range(width):
        indices = offsets[:-1] + place
        yield cells.take(np.where(indices < offsets[1:], indices, empty_cell))


def _compacted(cells: Array, earlier_chunks: list[Array]) -> Array:
    """A column that starts with many repeats is held as codes of two bytes. A text takes four more than its letters."""
    if earlier_chunks:
        is_coded = pa.types.is_dictionary(earlier_chunks[0].type)
    else:
        is_coded = len(cells) >= MIN_CODED_ROWS and 2 * len(pc.unique(cells)) < len(cells)
    if is_coded:
        return cells.dictionary_encode().cast(pa.dictionary(pa.int16(), pa.string()))
    return cells


def broken_quote(path: object, line: int) -> InputError:
    return InputError(
        f"Line {line} of {path} opens a quote that is not closed where its cell ends. "
        'Close it, or write a quote inside a quoted cell twice, as in "5"" nail".'
    )


def read_rows(path: Path, encoding: str | None = None) -> dict[int, list[str]]:
    """The rows that hold anything, tidied, by line number. Spaces do not separate cells."""
    file = TextFile(path, encoding, may_be_spaced=False)
    for note in file.notes:
        notify(f"{path.name}: {note}.")
    rows = {}
    for line, untidy in file.rows():
        cells = [tidy(cell) for cell in untidy]
        is_markup = re.fullmatch("sep=.?|```[a-z]*", cells[0])  # Excel's hint, or a Markdown fence
        if any(cells) and not is_markup:
            rows[line] = cells
    return rows
