"""Splitting a text file into cells. Arrow reads a regular file, and the `csv` module one whose rows are uneven."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from sigmaspace.errors import InputError, notify
from sigmaspace.files.text import read_text
from sigmaspace.tables.columns.numerals import PLAIN
from sigmaspace.tables.io.arrow import Array, pa, pc, pcsv, strings
from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.header import is_value
from sigmaspace.tables.io.sources import MAX_COLUMNS, require_cells, require_width, tidy

MAX_BYTES = 2**31 - 1
CELLS_AT_ONCE = 2**18
BLOCK_BYTES = 2**20
MIN_CODED_ROWS, MAX_CODES = 256, 2**15


class TextFile:
    """A file of records. A record is a line that is not blank, or several if a quoted cell spans them."""

    def __init__(self, path: Path, encoding: str | None = None, spaces: bool = True) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of 2 GiB for a text file. Save it as Parquet or .npy.")
        decoded = read_text(path, encoding)
        self.path = path
        self.encoding = decoded.encoding
        self.notes = decoded.notes("the file")
        self.content = decoded.text.encode(errors="backslashreplace")  # Arrow takes only UTF-8
        start = decoded.text[: 2**20]
        self.separator, self.aligned = _separator(start, spaces, path.suffix.lower() == ".txt")
        self.newline = "\n" if "\n" in start and "\r" not in start else "\r\n"
        self._require_closed_quotes()

    @property
    def excel_encoding(self) -> str:
        """The form of Unicode that Excel opens as it does this file. With no byte-order mark, it assumes ANSI."""
        if self.encoding in ("ascii", "utf-8"):
            return "utf-8"
        return "utf-16" if self.encoding.startswith("utf-16") else "utf-8-sig"

    def _require_closed_quotes(self) -> None:
        """Both readers would take the rest of the file for one cell."""
        if b'"' not in self.content:
            return
        ends = f"{self.separator}\r\n" + "\t" * (self.separator == " ")
        cell = f' *(?:"[^"]*(?:""[^"]*)*" *|[^" {ends}][^{ends}]*)?(?:[{ends}]|$)'
        offsets = pa.array([0, len(self.content)], pa.int64()).buffers()[1]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(self.content)])
        if pc.match_substring_regex(whole, f"^(?:{cell})*$")[0].as_py():
            return
        place, pattern = 0, re.compile(cell.encode())
        while (match := pattern.match(self.content, place)) and match.end() > place:
            place = match.end()
        raise broken_quote(self.path, len((self.content[:place] + b".").splitlines()))

    def records(self, after: int = 0) -> Iterator[tuple[int, list[str]]]:
        """The records after a line, each with the number of its last line."""
        lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="")
        lines = itertools.islice(lines, after, None)
        if self.aligned:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self._skips_spaces)
        try:
            for row in reader:
                if len(row) > MAX_COLUMNS and any(row[MAX_COLUMNS:]):
                    require_width(self.path, len(row))
                if row:
                    yield after + reader.line_num, row[:MAX_COLUMNS] if len(row) > MAX_COLUMNS else row
        except csv.Error as error:
            raise InputError(f"{self.path} cannot be read as a CSV file ({error}). Save it as Parquet.") from error

    @cached_property
    def _skips_spaces(self) -> bool:
        """Spaces before a cell are kept, unless they hide a quote."""
        if self.separator == " " or b' "' not in self.content:
            return self.aligned
        return any(re.search(one.encode(), self.content) for one in (r'\A +"', f'[{self.separator}\r\n] +"'))

    def body(self, after: int, width: int) -> Iterator[tuple[int, list[str]]]:
        """The records after a line, without comments and lines of spaces."""
        for line, row in self.records(after):
            comment = row[0].startswith("#") and (self.separator == " " or len(row) == 1 < width)
            if not comment and (len(row) > 1 or width == 1 or row[0].strip()):
                if self.aligned and len(row) < width:
                    raise InputError(
                        f"Row {line} of {self.path} has {len(row)} of the {width} cells, and spaces cannot show which "
                        "are missing. Write NA in its gaps, or separate the cells with commas."
                    )
                yield line, row

    def columns(self, after: int, width: int) -> list[Array]:
        """The cells of `body`. There are at least `width` columns, and short rows end in empty cells.

        A column may be dictionary-encoded.
        """
        start = sum(
            map(len, itertools.islice(io.TextIOWrapper(io.BytesIO(self.content), "latin-1", newline=""), after))
        )
        padding = (b"  ", b"\t", b"\n ", b" \n", b" \r", b"\r ", b"#")
        if self.aligned:
            regular = not any(self.content.find(one, max(start - 1, 0)) >= 0 for one in padding)
            regular &= self.content[start : start + 1] != b" "
        else:
            regular = not self._skips_spaces
        if regular:
            require_cells(self.path, self.content.count(self.separator.encode()))
            with suppress(pa.ArrowInvalid):
                return self._regular_columns(start, width)
        chunks: list[list[Array]] = []
        rows = (row for _, row in self.body(after, width))
        count, longest = 0, width
        while batch := list(itertools.islice(rows, max(CELLS_AT_ONCE // width, 1))):
            count += len(batch)
            longest = max(longest, *map(len, batch))
            require_cells(self.path, count * longest)
            chunks.append([strings(cells) for cells in itertools.zip_longest(*batch, fillvalue="")])
        return [
            pa.chunked_array(
                [one[place] if place < len(one) else pa.repeat("", len(one[0])) for one in chunks], "string"
            )
            for place in range(max([width, *map(len, chunks)]))
        ]

    def _regular_columns(self, start: int, width: int) -> list[Array]:
        names = [str(place) for place in range(width)]
        batches = pcsv.open_csv(
            pa.BufferReader(pa.py_buffer(self.content)[start:]),
            pcsv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK_BYTES),
            pcsv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            pcsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        columns: list[list[Array]] = [[] for _ in names]
        for batch in batches:
            for chunks, cells in zip(columns, batch.columns, strict=True):
                _append(chunks, cells)
        return [pa.chunked_array(chunks or [strings([])]) for chunks in columns]


def _append(chunks: list[Array], cells: Array) -> None:
    """A column that starts with many repeats is held as codes of two bytes. A text takes four more than its letters."""
    if chunks:
        is_coded = pa.types.is_dictionary(chunks[0].type)
    else:
        is_coded = len(cells) >= MIN_CODED_ROWS and 2 * len(pc.unique(cells)) < len(cells)
    if not is_coded:
        chunks.append(cells)
        return
    for start in range(0, len(cells), MAX_CODES):
        codes = cells[start : start + MAX_CODES].dictionary_encode()
        chunks.append(codes.cast(pa.dictionary(pa.int16(), pa.string())))


def broken_quote(path: object, line: int) -> InputError:
    return InputError(
        f"Line {line} of {path} opens a quote that is not closed where its cell ends. "
        'Close it, or write a quote inside a quoted cell twice, as in "5"" nail".'
    )


def read_rows(path: Path, encoding: str | None = None) -> dict[int, list[str]]:
    """The rows that hold anything, tidied, by line number. Spaces do not separate cells."""
    file = TextFile(path, encoding, spaces=False)
    for note in file.notes:
        notify(f"{path.name}: {note}.")
    rows = ((line, [tidy(cell) for cell in row]) for line, row in file.records())
    return {line: row for line, row in rows if any(row) and not re.fullmatch("sep=.?|```[a-z]*", row[0])}


def _separator(text: str, spaces: bool, is_txt: bool) -> tuple[str, bool]:
    """Whichever mark most lines have, and whether a run of spaces is one mark.

    A comma comes last in a tie, since it may be a decimal mark.
    """
    lines = [line for line in re.split("[\r\n]+", re.sub(r'"[^"]*"', "q", text)) if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    counts = {mark: sum(mark in line for line in lines) for mark in ";\t|,"}
    mark = max(counts, key=counts.__getitem__)
    if spaces and lines:
        # Where every line has as many spaces but not as many words, two spaces hold a gap between them.
        whole = lines[:-1] if len(lines) > 200 else lines
        gapped = len({line.count(" ") for line in whole}) == 1 and len({len(line.split()) for line in whole[1:]}) > 1
        first = [" ".join(cell or "0" for cell in line.split(" ")) if gapped else line for line in lines[:200]]
        rare = 2 * sum(mark in line for line in first) < len(first)
        if (rare and _is_spaced(first, is_txt)) or (mark == "," and _are_spaced_decimals(first)):
            return " ", not gapped
    return mark if counts[mark] else ",", False


def _are_spaced_decimals(lines: list[str]) -> bool:
    """Whether the commas are all decimal marks, in numbers that spaces separate."""
    first, *rows = (line.split() for line in lines)
    if not rows or len(first) < 2 or any(len(row) != len(first) for row in rows):
        return False
    commas = sum("," in cell for cell in first)
    cells = itertools.chain(*rows, first if commas else ())
    numbers = all(re.fullmatch(f"{PLAIN}|-?[0-9]+,[0-9]+|nan", cell) for cell in cells)
    return numbers and commas != 1 and any("," in line for line in lines)


def _is_spaced(lines: list[str], is_txt: bool) -> bool:
    """Whether spaces separate cells, as opposed to the words of one column: names, addresses, dates or 1 234."""
    rows = [line.split() for line in lines]
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
    numbers = [sum(map(is_value, row)) for row in rows]
    if width < 2:
        return False
    if all(is_value(line.strip()) or is_gap(line.strip()) for line in lines[1:] or lines):
        unpadded = all(re.fullmatch(r"[-+]?[1-9][0-9]*(\.[0-9]+)?", cell) for row in rows[1:] for cell in row)
        return count == len(rows) and unpadded
    if 2 * sum(count == len(row) for count, row in zip(numbers, rows, strict=True)) > len(rows):
        return True
    if len(rows[0]) == 1 and (len(rows[1]) != width or numbers[1]):
        return False
    return count >= 0.8 * len(rows) - 1 and (
        is_txt or (2 * sum(map(bool, numbers)) >= len(rows) and count >= len(rows) - 1)
    )
