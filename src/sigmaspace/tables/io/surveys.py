"""Measuring a workbook's sheets from its XML, since the reader reports nothing before it has built every cell."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from xml.parsers import expat
from zipfile import ZipFile

Attributes = dict[str, str]
CELL_NAME = re.compile("([A-Z]{1,3})([0-9]{1,9})")


class CellAddress(NamedTuple):
    """A row and a column, each counted from 0."""

    row: int
    column: int

    def __str__(self) -> str:
        """As a spreadsheet names it, such as B7."""
        letters = ""
        column = self.column
        while column >= 0:
            letters = chr(ord("A") + column % 26) + letters
            column = column // 26 - 1
        return f"{letters}{self.row + 1}"


class CellRange(NamedTuple):
    first: CellAddress
    last: CellAddress


NOWHERE = CellAddress(-1, -1)


@dataclass
class Survey:
    """The count and the extent of the filled cells of one sheet.

    Attributes:
        last, rightmost: the cells in the last row and in the last column.
        letters: the total length of their texts, in which a shared text counts once for each cell.
        uncomputed: formulas that were saved without a result.
        merged: the merged ranges, in the formats whose reader does not give them.
    """

    filled: int = 0
    top: int = 2**62
    left: int = 2**62
    last: CellAddress = NOWHERE
    rightmost: CellAddress = NOWHERE
    letters: int = 0
    uncomputed: list[CellAddress] = field(default_factory=list)
    merged: list[CellRange] = field(default_factory=list)

    def add(self, row: int, column: int, rows: int = 1, columns: int = 1, letters: int = 0) -> None:
        """Count a block of equal cells."""
        corner = CellAddress(row + rows - 1, column + columns - 1)
        self.filled += rows * columns
        self.letters += rows * columns * letters
        self.top = min(self.top, row)
        self.left = min(self.left, column)
        self.last = max(self.last, corner)
        if corner.column > self.rightmost.column:
            self.rightmost = corner

    @property
    def shape(self) -> tuple[int, int]:
        if not self.filled:
            return 0, 0
        return self.last.row + 1 - self.top, self.rightmost.column + 1 - self.left


@cache
def _column_of(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def survey_book(archive: ZipFile) -> dict[str, Survey]:
    """The survey of each sheet, by name. A format that is not XML gives none."""
    names = archive.namelist()
    if "xl/workbook.xml" in names:
        return _survey_excel(archive)
    if "content.xml" in names:
        document = _OpenDocument()
        _parse(archive, "content.xml", document.start, document.end, document.text)
        return document.surveys
    return {}


def _parse(
    archive: ZipFile,
    member: str,
    start: Callable[[str, Attributes], object],
    end: Callable[[str], object] = lambda name: None,
    text: Callable[[str], object] | None = None,
) -> None:
    """Stream a member's elements, under their names without a prefix."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda name, attributes: start(_without_prefix(name), attributes)
    parser.EndElementHandler = lambda name: end(_without_prefix(name))
    parser.CharacterDataHandler = text
    with archive.open(member) as file:
        parser.ParseFile(file)


def _elements(archive: ZipFile, member: str, wanted: str) -> list[Attributes]:
    """The attributes of each element that has the `wanted` name."""
    found: list[Attributes] = []

    def collect(name: str, attributes: Attributes) -> None:
        if name == wanted:
            found.append({_without_prefix(key): value for key, value in attributes.items()})

    _parse(archive, member, collect)
    return found


def _without_prefix(name: str) -> str:
    return name.rpartition(":")[2]


def _survey_excel(archive: ZipFile) -> dict[str, Survey]:
    members = {name.lower(): name for name in archive.namelist()}
    links = _elements(archive, "xl/_rels/workbook.xml.rels", "Relationship")
    targets = {link["Id"]: posixpath.join("/xl", link["Target"]).lstrip("/").lower() for link in links}
    settings = _elements(archive, "xl/workbook.xml", "calcPr")
    awaits_excel = any(setting.get("fullCalcOnLoad") in ("1", "true") for setting in settings)
    lengths = _shared_lengths(archive, members.get("xl/sharedstrings.xml"))
    surveys = {}
    for entry in _elements(archive, "xl/workbook.xml", "sheet"):
        sheet = _ExcelSheet(lengths)
        target = targets.get(entry.get("id", ""), "")
        if target in members:
            _parse(archive, members[target], sheet.start, sheet.end, sheet.text)
        # A program that cannot compute formulas saves 0 for each, and asks Excel to compute them on opening.
        if awaits_excel:
            sheet.survey.uncomputed += [cell for cell in sheet.zeros if cell.column not in sheet.computed_columns]
        surveys[entry["name"]] = sheet.survey
    return surveys


def _shared_lengths(archive: ZipFile, member: str | None) -> list[int]:
    """The length of each text that cells refer to by number."""
    lengths = [0]

    def start(name: str, attributes: Attributes) -> None:
        if name == "si":
            lengths.append(0)

    def count(text: str) -> None:
        lengths[-1] += len(text)

    if member:
        _parse(archive, member, start, text=count)
    return lengths[1:]


class _ExcelSheet:
    """Handlers for a sheet's XML, in which `c` is a cell, `f` its formula, and `v` or `t` its value."""

    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths
        self.survey = Survey()
        self.zeros: list[CellAddress] = []
        self.computed_columns: set[int] = set()
        self.row = -1
        self.column = -1
        self.kind = ""
        self.value = ""
        self.is_formula = False
        self.in_value = False

    def start(self, name: str, attributes: Attributes) -> None:
        self.in_value = name in ("v", "t")
        if name == "c":
            self.kind = attributes.get("t", "n")
            self.value = ""
            self.is_formula = False
            self.column += 1
            address = CELL_NAME.fullmatch(attributes.get("r", "").upper())
            if address:
                self.column = _column_of(address[1])
                self.row = int(address[2]) - 1
        elif name == "f":
            self.is_formula = True
        elif name == "row":
            self.row = int(attributes.get("r", self.row + 2)) - 1
            self.column = -1

    def text(self, text: str) -> None:
        if self.in_value and not self.value:
            self.value = text

    def end(self, name: str) -> None:
        self.in_value = False
        if name != "c":
            return
        if self.is_formula:
            self._record_formula()
        if self.value or self.is_formula or self.kind == "inlineStr":
            is_shared_text = self.kind == "s" and self.value
            letters = self.lengths[int(self.value)] if is_shared_text else 0
            self.survey.add(self.row, self.column, letters=letters)

    def _record_formula(self) -> None:
        if not self.value and self.kind != "str":  # an empty text is a result
            self.survey.uncomputed.append(CellAddress(self.row, self.column))
        elif self.value == "0":
            self.zeros.append(CellAddress(self.row, self.column))
        else:
            self.computed_columns.add(self.column)


class _OpenDocument:
    """Handlers for OpenDocument's XML, in which a row or a cell may stand for any number of equal ones."""

    def __init__(self) -> None:
        self.surveys: dict[str, Survey] = {}
        self.survey = Survey()
        self.row = 0
        self.column = 0
        self.letters = 0
        self.rows = 1
        self.cell: Attributes = {}

    def start(self, name: str, attributes: Attributes) -> None:
        if name == "table":
            self.survey = Survey()
            self.surveys[attributes.get("table:name", "")] = self.survey
            self.row = 0
        elif name == "table-row":
            self.rows = int(attributes.get("table:number-rows-repeated", 1))
            self.column = 0
        elif name.endswith("table-cell"):
            self.cell = attributes
            self.letters = len(attributes.get("office:string-value", ""))
        elif name == "s":  # a run of spaces
            self.letters += int(attributes.get("text:c", 1))

    def text(self, text: str) -> None:
        self.letters += len(text)

    def end(self, name: str) -> None:
        if name == "table-row":
            self.row += self.rows
        elif name.endswith("table-cell"):
            columns = int(self.cell.get("table:number-columns-repeated", 1))
            self._add_cell(columns)
            self.column += columns

    def _add_cell(self, columns: int) -> None:
        if any(key.startswith("office:") for key in self.cell):
            self.survey.add(self.row, self.column, self.rows, columns, self.letters)
        height = int(self.cell.get("table:number-rows-spanned", 1))
        width = int(self.cell.get("table:number-columns-spanned", 1))
        if height * width > 1:
            first = CellAddress(self.row, self.column)
            last = CellAddress(self.row + height - 1, self.column + width - 1)
            self.survey.merged.append(CellRange(first, last))
