"""Finding a table's header among its first rows, below any titles."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.calendar import LAYOUTS, pattern_of
from sigmaspace.tables.columns.numerals import AMOUNT, SPELT, WIDE_NUMBER
from sigmaspace.tables.columns.units import unit_of
from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.number_headers import are_years, is_axis, is_count_a_header, is_even, numbers_in
from sigmaspace.tables.io.sources import tidy

#: How many rows and cells are looked at.
HEAD_ROWS, HEAD_CELLS = 300, 60_000
MAX_PREAMBLE_ROWS = 20
USUAL_NAME = re.compile(
    r"(?i)(.*[ _])?"
    r"(id|name|type|label|class|category|group|status|sex|gender|city|country|colou?r|text|title|email|code)"
)
REMEDY = "Pass --header if it names the columns, or --no-header if it is a row of data."


class Hints(NamedTuple):
    """What the caller knows of a table: `read_sheet`'s arguments, of which `known` is a model's names."""

    header: bool | None
    known: Sequence[str]
    keep_empty_rows: bool
    gaps: tuple[str, ...]


class Layout(NamedTuple):
    """`header` is None if there is none. The table's rows are those after the line `after`."""

    header: list[str] | None
    after: int
    width: int
    notes: list[str]


@cache
def _moment() -> re.Pattern[str]:
    return re.compile("|".join(re.sub(r"\(\?P<\w+>", "(?:", pattern_of(layout)) for layout in LAYOUTS))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, an amount, a date, a time, true or false."""
    if re.fullmatch(WIDE_NUMBER, cell):
        cell = unicodedata.normalize("NFKC", cell)
    if not re.search("[0-9]", cell):
        return cell.lower() in ("true", "false", "inf", "-inf")
    amount = re.fullmatch(AMOUNT, cell.replace("\u2212", "-").removeprefix("'"))
    if amount and any(re.fullmatch(one, amount["body"]) for one in SPELT.values()):
        return True
    return bool(_moment().fullmatch(cell))


class Row:
    def __init__(self, line: int, cells: Sequence[str], gaps: Sequence[str] = ()) -> None:
        self.line, self.cells = line, [tidy(cell) for cell in cells]
        self.filled = sum(map(bool, self.cells))
        present = {place for place, cell in enumerate(self.cells) if not is_gap(cell) and cell not in gaps}
        present = present or {place for place, cell in enumerate(self.cells) if cell.lower() == "none"}  # a name
        self.values = {place for place in present if is_value(self.cells[place])}
        self.words = present - self.values

    def __getitem__(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


def find_layout(owner: str, head: Sequence[tuple[int, list[str]]], hints: Hints, spaced: bool = False) -> Layout:
    """`head` holds the first rows by their line numbers."""
    header, known = hints.header, hints.known
    rows = [Row(line, cells, hints.gaps) for line, cells in head]
    rows = [row for row in rows if row.filled and not re.fullmatch("sep=.?", row[0])]
    if not rows:
        raise InputError(f"{owner} is empty.")
    rows = _without_comments(rows, known, spaced)
    units = None if header is False else _units_row(rows, bool(known))
    rows = [row for row in rows if row is not units]
    named = None if header is False else _named_row(rows, known)
    preamble = _count_preamble(rows)
    start = preamble + _first_row(owner, rows[preamble:], header) if named is None else named
    first, below = rows[start], rows[start + 1 :]
    if header is None:
        header = named is not None or _is_header(owner, first, below, len(known) == len(first.cells))
    after = first.line if header else max([0, *(line for line, _ in head if line < first.line)])
    while not header and any(line == after and not any(cells) for line, cells in head):  # empty rows may be rows
        after = max([0, *(line for line, _ in head if line < after)])
    lengths = Counter(len(row.cells) for row in (below if header and below else rows[start:]))
    notes = [f"the text above row {first.line:,} is taken for a title, and is left out"] if start else []
    if units and header and units.line > after:
        after = units.line
        notes.append(f"row {units.line:,} holds units, and is left out")
    names = [re.sub("^'(?=.*[^']$)", "", cell) for cell in first.cells]
    return Layout(names if header else None, after, lengths.most_common(1)[0][0], notes)


def _without_comments(rows: list[Row], known: Sequence[str], spaced: bool) -> list[Row]:
    """`numpy.savetxt` writes its header as the last comment."""
    count = next((place for place, row in enumerate(rows) if not row[0].startswith("#")), 0)
    if not count or not all(re.match("#( |$)", row[0]) or row.filled == 1 or spaced for row in rows[:count]):
        return rows
    last, rest = rows[count - 1], [row for row in rows[count:] if not (spaced and row[0].startswith("#"))]
    if not spaced and (last[0] in ("#", *known) or last[0].startswith("# of ")):
        return rows[count - 1 :] if last[0] != "#" or last.filled > 1 else rest
    if not spaced and last.filled == rest[0].filled == 1 and not last[0].startswith("# "):
        return rows[count - 1 :]
    cells = [last[0].lstrip("# "), *last.cells[1:]]
    names = Row(last.line, cells[1:] if spaced and not cells[0] else cells)
    return [names, *rest] if len(names.cells) == len(rest[0].cells) and rest[0].values else rest


def _named_row(rows: list[Row], known: Sequence[str]) -> int | None:
    """The first row, not far down, that is mostly a model's names or has them all."""
    names = {name.casefold() for name in known}
    for place, row in enumerate(rows[:20]):
        found = [spot for spot, cell in enumerate(row.cells) if cell.casefold() in names]
        alone = row.filled == 1 and any(other.filled > 1 for other in rows[place:])
        enough = len(found) == len(names) or 2 * len(found) > row.filled
        if found and enough and not alone and (row.words & set(found) or len(set(row.cells) & names) == len(names)):
            return place
        if row.values and row.filled > 2:
            break
    return None


def _value_columns(rows: list[Row], odds: int = 1) -> set[int]:
    """The columns that have more than `odds` values for each word."""
    values, words = (Counter(place for row in rows for place in getattr(row, kind)) for kind in ("values", "words"))
    return {place for place, count in values.items() if count > odds * words[place]}


def _count_preamble(rows: list[Row]) -> int:
    """How many rows above an empty line are too narrow to be part of the table below it."""
    count = 0
    for place in range(1, min(len(rows) - 1, MAX_PREAMBLE_ROWS)):
        follows_empty_line = rows[place].line > rows[place - 1].line + 1
        are_titles = all(row.words and 2 * row.filled <= rows[place].filled for row in rows[:place])
        if follows_empty_line and are_titles and rows[place].words:
            count = place
    return count


def _first_row(owner: str, rows: list[Row], header: bool | None) -> int:
    """The header or the first row of data. A title fills fewer cells than the table does."""
    usual = max(Counter(row.filled for row in rows).items(), key=lambda entry: (entry[1], entry[0]))[0]
    wide = [
        place
        for place, row in enumerate(rows)
        if row.filled + (len(row.cells) == 2 and not row[0]) >= max(usual - 1, min(usual, 2)) or not row.words
    ]
    numeric = _value_columns([rows[place] for place in wide[min((len(wide) + 1) // 2, len(wide) - 1) :]])
    data = next((place for place in wide if rows[place].values and not rows[place].words & numeric), len(rows))
    above = [place for place in wide if place < data and rows[place].words & numeric and not rows[place].values]
    if not above:
        first, second = rows[wide[0]], rows[wide[min(1, len(wide) - 1)]]
        is_title = len(first.cells) < len(second.cells) or second.line > first.line + 1
        return wide[1] if first.words and not second.values and first.filled < second.filled and is_title else wide[0]
    rivals = [place for place in above if rows[place].filled >= rows[above[-1]].filled > 1]
    if len(rivals) > 1 and header:
        return rivals[0]
    if len(rivals) > 1 and rivals[-2] == above[-2]:
        lines = " and ".join(str(rows[place].line) for place in above[-2:])
        raise InputError(
            f"Rows {lines} of {owner} both look like its header. Remove one, or pass --header if the second is data."
        )
    # Under a full header, a row that has gaps among its words is data.
    full = [place for place in above if rows[place].filled >= usual > 1]
    return full[-1] if full else above[-1]


def _is_header(owner: str, first: Row, below: list[Row], expected: bool) -> bool:
    """`expected` says that a model has as many columns, under other names, so that a doubtful row is data."""
    counted = [str(place) for place in range(len(first.cells))]
    indexed = first.cells == ["", *counted[:-1]] and all(row[0] for row in below)
    if len(counted) > 1 and indexed:  # as pandas heads unnamed columns
        return True
    if not below:
        return not first.values
    if len(counted) > 1 and first.cells == counted:
        verdict = is_count_a_header([[row[place] for place in range(len(counted))] for row in below])
        if verdict is None and not expected:
            raise InputError(f"Row {first.line} of {owner} is {', '.join(counted)}, as pandas' header is. {REMEDY}")
        return bool(verdict)
    shift = all(len(row.cells) == len(first.cells) + 1 for row in below)  # R's index has no name
    if first.words & _value_columns(below, 20 if first.values else 1):  # tickets may be numbers or words
        return True
    if shift and not first.values and {place + 1 for place in first.words} & _value_columns(below):
        return True
    if not first[0] and len(below) > 1 and all(row[0] == str(place) for place, row in enumerate(below)):
        return True  # it heads pandas' index
    if first.values or not first.words:
        return bool(first.values) and not expected and _numbers_are_names(owner, first, below)
    if _value_columns(below) - {0, *first.words} or (first[0] and 0 in _value_columns(below) and not shift):
        return False  # it has gaps where the others have numbers
    if len({first[place] for place in first.words}) < len(first.words):
        return False
    others = below if first.filled == 1 else [row for row in below if row.cells != first.cells]
    if any(row[place] == first[place] for row in others for place in first.words):
        return False
    if len(others) == len(below) and any(
        _stands_out(first[place], [row[place] for row in below]) for place in first.words
    ):
        return not expected or len(first.words) > 1
    if expected:
        return False
    raise InputError(f"Row {first.line} of {owner} is all text, like the rows below it. {REMEDY}")


def _stands_out(name: str, cells: list[str]) -> bool:
    """Whether a text that its column never repeats is unlikely to be one of its values."""
    if not (cells := [cell for cell in cells if cell]) or USUAL_NAME.fullmatch(name):
        return True
    lonely = sum(count == 1 for count in Counter(cells).values())
    marks = ("[0-9]", "@", " ", "^[A-Z]", "^[^A-Z]", "^.$", "^[^a-z]*$")
    unlike = any(all(re.search(mark, cell) for cell in cells) and not re.search(mark, name) for mark in marks)
    return lonely <= len(cells) / 4 or (unlike and len(cells) > 1)


def _numbers_are_names(owner: str, first: Row, below: list[Row]) -> bool:
    """Whether the numbers or dates of a first row name their columns. Words beside them can settle a doubt."""
    places = sorted(first.values)
    has_names = bool(first.words) and not any(row[place] == first[place] for row in below for place in first.words)
    if len(places) >= 2 and all(_moment().fullmatch(first[place]) for place in places):
        dated = any(_moment().fullmatch(row[place]) for row in below for place in places)
        is_unlike = is_regular = not dated and any(row.values for row in below)
    else:
        numbers = numbers_in([[row[place] for place in places] for row in (first, *below)])
        top, rest = numbers[0], numbers[1:]
        stands_out = any(_stands_out(first[place], [row[place] for row in below]) for place in first.words)
        if has_names and (stands_out or len(places) > 2) and are_years(top, rest):
            return True
        is_unlike = is_axis(top, rest)
        is_regular = is_unlike and (stands_out or (len(top) > 2 and is_even(top)))
    if is_regular and has_names:
        return True
    if is_unlike:
        raise InputError(f"Row {first.line} of {owner} holds numbers, but unlike the rows below it. {REMEDY}")
    return False


def _units_row(rows: list[Row], is_for_model: bool) -> Row | None:
    """A row of units, between a row of words and the first values."""
    usual = Counter(row.filled for row in rows).most_common(1)[0][0] // 2 + 1
    data = next((place for place, row in enumerate(rows) if row.values and row.filled >= usual), 0)
    if data < 2 or rows[data - 2].values or rows[data - 2].filled < max(rows[data - 1].filled, rows[data].filled - 1):
        return None
    return rows[data - 1] if _holds_units(rows[data - 1], rows[data:], is_for_model) else None


def _holds_units(row: Row, below: list[Row], is_for_model: bool) -> bool:
    """Whether the row under a header gives the units of the numbers, as kg, (m/s) or a dash for none."""
    cells = {place: cell for place, cell in enumerate(row.cells) if cell}
    numeric = set(cells) & _value_columns(below)
    if row.values or not numeric or any(other[place] == cells[place] for other in below for place in numeric):
        return False
    words = {place: cell for place, cell in cells.items() if not re.fullmatch("-+", cell)}
    if not words:
        return not is_for_model  # to which it may be a row of gaps to fill
    if numeric.isdisjoint(words):  # a row of data, such as a size of M beside gaps
        return False
    units = words.values()
    known = sum(
        bool(re.fullmatch(r"\(.*\)|\[.*]", cell)) or unit_of(cell).is_known for cell in units if not is_gap(cell)
    )
    return 2 * known > len(units)
