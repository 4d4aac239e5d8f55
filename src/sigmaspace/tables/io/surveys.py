"""What a workbook's XML says of its sheets, which their reader does not tell before it has built every cell."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from xml.parsers import expat
from zipfile import ZipFile

#: A row and a column, from 0.
Place = tuple[int, int]
Attributes = dict[str, str]
CELL_NAME = re.compile("([A-Z]{1,3})([0-9]{1,9})")


@dataclass
class Survey:
    """The cells of one sheet that hold anything.

    Attributes:
        last, rightmost: the cells in the last row and in the last column.
        letters: the length of their texts, where cells may share one.
        uncomputed: formulas that were saved without a result.
        merged: the first and last cell of each merged range, in the formats whose reader does not give them.
    """

    filled: int = 0
    top: int = 2**62
    left: int = 2**62
    last: Place = (-1, -1)
    rightmost: Place = (-1, -1)
    letters: int = 0
    uncomputed: list[Place] = field(default_factory=list)
    merged: list[tuple[Place, Place]] = field(default_factory=list)

    def add(self, row: int, column: int, rows: int = 1, columns: int = 1, letters: int = 0) -> None:
        """Count a block of equal cells."""
        corner = (row + rows - 1, column + columns - 1)
        self.filled += rows * columns
        self.letters += rows * columns * letters
        self.top = min(self.top, row)
        self.left = min(self.left, column)
        self.last = max(self.last, corner)
        if corner[1] > self.rightmost[1]:
            self.rightmost = corner

    @property
    def shape(self) -> tuple[int, int]:
        return (self.last[0] + 1 - self.top, self.rightmost[1] + 1 - self.left) if self.filled else (0, 0)


def cell_name(place: Place) -> str:
    row, column = place
    letters = ""
    while column >= 0:
        letters = chr(ord("A") + column % 26) + letters
        column = column // 26 - 1
    return f"{letters}{row + 1}"


@cache
def _column_of(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def survey_book(archive: ZipFile) -> dict[str, Survey]:
    """Each sheet by its name. There is none in a format that is not XML."""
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
    end: Callable[[str], object] = len,
    text: Callable[[str], object] | None = None,
) -> None:
    """Stream a member's elements, under their names without a prefix."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda name, attributes: start(name.rpartition(":")[2], attributes)
    parser.EndElementHandler = lambda name: end(name.rpartition(":")[2])
    parser.CharacterDataHandler = text
    with archive.open(member) as file:
        parser.ParseFile(file)


def _elements(archive: ZipFile, member: str, wanted: str) -> list[Attributes]:
    found: list[Attributes] = []
    _parse(archive, member, lambda name, attributes: found.append(attributes) if name == wanted else None)
    return [{key.rpartition(":")[2]: value for key, value in attributes.items()} for attributes in found]


def _survey_excel(archive: ZipFile) -> dict[str, Survey]:
    members = {name.lower(): name for name in archive.namelist()}
    links = _elements(archive, "xl/_rels/workbook.xml.rels", "Relationship")
    targets = {link["Id"]: posixpath.join("/xl", link["Target"]).lstrip("/").lower() for link in links}
    settings = _elements(archive, "xl/workbook.xml", "calcPr")
    awaits_excel = any(one.get("fullCalcOnLoad") in ("1", "true") for one in settings)
    lengths = _shared_lengths(archive, members.get("xl/sharedstrings.xml"))
    surveys = {}
    for entry in _elements(archive, "xl/workbook.xml", "sheet"):
        sheet = _ExcelSheet(lengths)
        if member := members.get(targets.get(entry.get("id", ""), "")):
            _parse(archive, member, sheet.start, sheet.end, sheet.text)
        # A program that cannot compute formulas saves 0 for each, and asks Excel to compute them on opening.
        if awaits_excel:
            sheet.survey.uncomputed += [place for place in sheet.zeros if place[1] not in sheet.computed_columns]
        surveys[entry["name"]] = sheet.survey
    return surveys


def _shared_lengths(archive: ZipFile, member: str | None) -> list[int]:
    """The length of each text that cells refer to by number."""
    lengths = [0]

    def count(text: str) -> None:
        lengths[-1] += len(text)

    if member:
        _parse(archive, member, lambda name, _: lengths.append(0) if name == "si" else None, text=count)
    return lengths[1:]


class _ExcelSheet:
    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths
        self.survey = Survey()
        self.zeros: list[Place] = []
        self.computed_columns: set[int] = set()
        self.row = self.column = -1
        self.kind = self.value = ""
        self.is_formula = self.in_value = False

    def start(self, name: str, attributes: Attributes) -> None:
        self.in_value = name in ("v", "t")
        if name == "c":
            self.kind = attributes.get("t", "n")
            self.value = ""
            self.is_formula = False
            self.column += 1
            if place := CELL_NAME.fullmatch(attributes.get("r", "").upper()):
                self.row, self.column = int(place[2]) - 1, _column_of(place[1])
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
            self._sort_formula()
        if self.value or self.is_formula or self.kind == "inlineStr":
            letters = self.lengths[int(self.value)] if self.kind == "s" and self.value else 0
            self.survey.add(self.row, self.column, letters=letters)

    def _sort_formula(self) -> None:
        if not self.value and self.kind != "str":  # an empty text is a result
            self.survey.uncomputed.append((self.row, self.column))
        elif self.value == "0":
            self.zeros.append((self.row, self.column))
        else:
            self.computed_columns.add(self.column)


class _OpenDocument:
    """Here a row or a cell may stand for any number of equal ones."""

    def __init__(self) -> None:
        self.surveys: dict[str, Survey] = {}
        self.survey = Survey()
        self.row = self.column = self.letters = 0
        self.rows = 1
        self.cell: Attributes = {}

    def start(self, name: str, attributes: Attributes) -> None:
        if name == "table":
            self.survey = self.surveys[attributes.get("table:name", "")] = Survey()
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
        place = (self.row, self.column)
        if any(key.startswith("office:") for key in self.cell):
            self.survey.add(*place, self.rows, columns, self.letters)
        height, width = (int(self.cell.get(f"table:number-{axis}-spanned", 1)) for axis in ("rows", "columns"))
        if height * width > 1:
            self.survey.merged.append((place, (self.row + height - 1, self.column + width - 1)))
