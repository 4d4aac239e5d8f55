"""Reading files of captions: one caption, a caption on each line, or rows of CSV or JSON."""

import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from sigmaspace.arrays.folders import File
from sigmaspace.errors import InputError
from sigmaspace.files.text import Decoded, decode
from sigmaspace.tables.io.delimited import read_rows

#: In order of preference.
CAPTION_COLUMNS = ("text", "caption", "prompt")
MAX_CAPTION_BYTES = 2**16
MAX_LIST_BYTES = 2**30
NEWLINE = re.compile(r"\r\n?|\n")


class CaptionRow(NamedTuple):
    """A row of a file, with the number of its line. Its caption may be empty."""

    line: int
    cells: dict[str, Any]
    caption: str


class CaptionFiles:
    """Reads files in a named `encoding`, or else detects each file's, and remembers what it found for `notes`."""

    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding
        self._letters: dict[str, set[str]] = defaultdict(set)
        self._names: dict[str, list[Path]] = defaultdict(list)

    def notes(self) -> list[str]:
        """A line for each encoding other than UTF-8, however many files have it."""
        notes = []
        for encoding, names in self._names.items():
            owner = names[0].name if len(names) == 1 else f"The text of {len(names):,} caption files"
            notes += Decoded("".join(self._letters[encoding]), encoding).notes(owner)
        return notes

    def caption(self, file: File) -> str:
        """The whole of a file as one caption."""
        return self._text(file, MAX_CAPTION_BYTES).strip()

    def lines(self, file: File) -> list[str]:
        lines = NEWLINE.split(self._text(file, MAX_LIST_BYTES).removesuffix("\n").removesuffix("\r"))
        return [_within_limit(line, number, file) for number, line in enumerate(lines, 1)]

    def rows(self, file: File) -> list[CaptionRow]:
        parse = _csv_rows if file.name.suffix.lower() == ".csv" else _json_rows
        rows = parse(self._text(file, MAX_LIST_BYTES), file.name)
        present = {name for cells in rows.values() for name in cells}
        column = next((name for name in CAPTION_COLUMNS if name in present), "text")
        found = []
        for line, cells in rows.items():
            caption = cells.get(column) or ""
            if not isinstance(caption, str):
                raise InputError(f"Line {line} of {file.name} must have one text as its {column}, not {caption!r:.60}.")
            found.append(CaptionRow(line, cells, _within_limit(caption, line, file).strip()))
        return found

    def _text(self, file: File, limit: int) -> str:
        decoded = decode(_content(file, limit), self.encoding, file.name)
        self._letters[decoded.encoding].update(decoded.text)
        self._names[decoded.encoding].append(file.name)
        return decoded.text


def _content(file: File, limit: int) -> bytes:
    try:
        with file.open() as opened:
            content = opened.read(limit + 1)
    except InputError:
        raise
    except Exception as error:  # a zip may be damaged in many ways
        raise InputError(f"{file.name} cannot be read as text: {error}. Save it again.") from error
    if len(content) > limit:
        raise InputError(f"{file.name} is past the limit of {limit:,} bytes for such a file of captions. Shorten it.")
    return content


def _within_limit(caption: str, line: int, file: File) -> str:
    if len(caption) > MAX_CAPTION_BYTES:
        raise InputError(
            f"Line {line} of {file.name} is past the limit of {MAX_CAPTION_BYTES:,} characters for a caption. "
            "Shorten it."
        )
    return caption


def _json_rows(text: str, name: Path) -> dict[int, dict[str, Any]]:
    rows = {}
    for number, line in enumerate(NEWLINE.split(text), 1):
        if not line.strip():
            continue
        try:
            rows[number] = {key.lower(): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"Line {number} of {name} is not a JSON object. Give one on each line.") from error
    return rows


def _csv_rows(text: str, name: Path) -> dict[int, dict[str, Any]]:
    rows = _csv_cells(text, name)
    header_line = next((line for line, row in rows.items() if _heads_captions(row)), None)
    if header_line is None:
        return {}
    header = [cell.lower().replace(" ", "_") for cell in rows[header_line]]
    body = {line: row for line, row in rows.items() if line > header_line}
    for line, row in body.items():
        if any(row[len(header) :]):
            raise InputError(
                f"Line {line} of {name} has more cells than its header. Put a caption that holds the separator "
                "in double quotes."
            )
    return {line: dict(zip(header, row, strict=False)) for line, row in body.items()}


def _csv_cells(text: str, name: Path) -> dict[int, list[str]]:
    """The reader of tables takes a path, and this text may be from a zip."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, name.name)
        copy.write_bytes(text.encode())
        try:
            return read_rows(copy, "utf-8")
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(name))) from error


def _heads_captions(row: list[str]) -> bool:
    return any(cell.lower() in CAPTION_COLUMNS for cell in row)
