"""Finding where a table starts in a file: below any comments and titles, and after its header and a row of units."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.tables.io.delimited import NumberedRow
from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.head_rows import HeadRow, value_columns
from sigmaspace.tables.io.header import is_header
from sigmaspace.tables.io.parsing.units import unit_of

#: So many rows are examined, or in a wide table only as many as have so many cells.
MAX_HEAD_ROWS = 300
MIN_HEAD_ROWS = 15
MAX_HEAD_CELLS = 60_000
MAX_PREAMBLE_ROWS = 20


class Hints(NamedTuple):
    """What the caller knows of a table. These are arguments of `read_sheet`."""

    header: bool | None
    known_names: Sequence[str]
    keep_empty_rows: bool
    gaps: tuple[str, ...]


class TableLayout(NamedTuple):
    """Where a table lies in its file.

    Attributes:
        header: the names of the columns, or None if it has none.
        after: the number of the line after which its rows of data start.
        width: how many cells most of them have.
        notes: what was left out above them.
    """

    header: list[str] | None
    after: int
    width: int
    notes: list[str]


def find_layout(owner: str, file_rows: Iterable[NumberedRow], hints: Hints, is_spaced: bool = False) -> TableLayout:
    """The layout that a file's first rows show. `is_spaced` says that spaces separate its cells."""
    head = _head(file_rows)
    rows = [HeadRow(line, cells, hints.gaps) for line, cells in head]
    rows = [row for row in rows if row.filled and not re.fullmatch("sep=.?", row[0])]
    if not rows:
        raise InputError(f"{owner} is empty.")
    rows = _without_comments(rows, hints.known_names, is_spaced)

    units = None
    start = None
    has_header = hints.header
    if hints.header is not False:
        units = _units_row(rows, is_for_model=bool(hints.known_names))
        rows = [row for row in rows if row is not units]
        start = _row_of_known_names(rows, hints.known_names)
    if start is not None:
        has_header = True
    else:
        preamble = _count_preamble(rows)
        start = preamble + _first_row(owner, rows[preamble:], hints.header)

    first, *below = rows[start:]
    if has_header is None:
        has_header = is_header(owner, first, below, fits_model=len(hints.known_names) == first.width)
    notes = []
    if start:
        notes.append(f"the text above row {first.line:,} is taken for a title, and is left out")
    if not has_header:
        return TableLayout(None, _line_before(first, head), _usual_width([first, *below]), notes)

    after = first.line
    if units and units.line > after:
        after = units.line
        notes.append(f"row {units.line:,} holds units, and is left out")
    names = [re.sub("^'(?=.*[^']$)", "", cell) for cell in first.cells]  # an apostrophe guards against formulas
    return TableLayout(names, after, _usual_width(below or [first]), notes)


def _head(rows: Iterable[NumberedRow]) -> list[NumberedRow]:
    head = []
    row_count = 0
    cell_count = 0
    for row in rows:
        head.append(row)
        if any(row.cells):
            row_count += 1
            cell_count += len(row.cells)
        if row_count >= MAX_HEAD_ROWS or (cell_count > MAX_HEAD_CELLS and row_count >= MIN_HEAD_ROWS):
            break
    return head


def _usual_width(rows: list[HeadRow]) -> int:
    return Counter(row.width for row in rows).most_common(1)[0][0]


def _line_before(first: HeadRow, head: list[NumberedRow]) -> int:
    """The last line above the data that holds anything. Empty rows between the two may be rows of gaps."""
    return max((row.line for row in head if row.line < first.line and any(row.cells)), default=0)


def _without_comments(rows: list[HeadRow], known_names: Sequence[str], is_spaced: bool) -> list[HeadRow]:
    """Drop the opening rows that start with #. The last is kept if it is a header, as `numpy.savetxt` writes."""
    count = next((place for place, row in enumerate(rows) if not row[0].startswith("#")), 0)
    are_comments = is_spaced or all(re.match("#( |$)", row[0]) or row.filled == 1 for row in rows[:count])
    if not count or not are_comments:
        return rows

    last = rows[count - 1]
    rest = rows[count:]
    if is_spaced:
        rest = [row for row in rest if not row[0].startswith("#")]
    elif last[0] == "#" and last.filled == 1:
        return rest
    elif _sign_is_in_a_name(last, rest[0], known_names):
        return [last, *rest]

    names = [last[0].lstrip("# "), *last.cells[1:]]
    if is_spaced and not names[0]:
        del names[0]
    if len(names) == rest[0].width and rest[0].values:
        return [HeadRow(last.line, names), *rest]
    return rest


def _sign_is_in_a_name(row: HeadRow, following: HeadRow, known_names: Sequence[str]) -> bool:
    """Whether a row's opening # belongs to its first cell, as in "#", "# of rooms" or a lone "#id"."""
    if row[0] == "#" or row[0] in known_names or row[0].startswith("# of "):
        return True
    return row.filled == following.filled == 1 and not row[0].startswith("# ")


def _row_of_known_names(rows: list[HeadRow], known_names: Sequence[str]) -> int | None:
    """The index of the first row, not far down, that is mostly a model's names or has them all."""
    names = {name.casefold() for name in known_names}
    for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]):
        places = {place for place, cell in enumerate(row.cells) if cell.casefold() in names}
        has_enough = len(places) == len(names) or 2 * len(places) > row.filled
        is_title = row.filled == 1 and any(other.filled > 1 for other in rows[index:])
        is_no_accident = bool(row.words & places) or names <= set(row.cells)  # a few numbers may match by chance
        if places and has_enough and is_no_accident and not is_title:
            return index
        if row.values and row.filled > 2:  # the data has begun
            break
    return None


def _count_preamble(rows: list[HeadRow]) -> int:
    """How many rows above an empty line are too narrow to be part of the table below it."""
    count = 0
    for index in range(1, min(len(rows) - 1, MAX_PREAMBLE_ROWS)):
        follows_empty_line = rows[index].line > rows[index - 1].line + 1
        are_titles = all(row.words and 2 * row.filled <= rows[index].filled for row in rows[:index])
        if follows_empty_line and are_titles and rows[index].words:
            count = index
    return count


def _first_row(owner: str, rows: list[HeadRow], has_header: bool | None) -> int:
    """The index of the header, or else of the first row of data. A title fills fewer cells than the table does."""
    row_counts = Counter(row.filled for row in rows)
    usual_filled = max(row_counts, key=lambda filled: (row_counts[filled], filled))
    wide = [row for row in rows if _is_wide(row, usual_filled)]
    candidates = _rows_of_words_above_data(wide)
    if not candidates:
        if len(wide) > 1 and _is_title_above(wide[0], wide[1]):
            return rows.index(wide[1])
        return rows.index(wide[0])

    last = candidates[-1]
    rivals = [row for row in candidates if row.filled >= last.filled > 1]
    if len(rivals) > 1 and has_header:
        return rows.index(rivals[0])
    if len(rivals) > 1 and rivals[-2] is candidates[-2]:
        raise InputError(
            f"Rows {rivals[-2].line} and {last.line} of {owner} both look like its header. "
            "Remove one, or pass --header if the second is data."
        )
    # Under a full header, a row that has gaps among its words is data.
    full = [row for row in candidates if row.filled >= usual_filled > 1]
    return rows.index((full or candidates)[-1])


def _is_wide(row: HeadRow, usual_filled: int) -> bool:
    """Whether a row is too full to be a title, or has no word to be one."""
    filled = row.filled
    if row.width == 2 and not row[0]:  # the empty name of an index counts
        filled += 1
    return filled >= max(usual_filled - 1, min(usual_filled, 2)) or not row.words


def _rows_of_words_above_data(rows: list[HeadRow]) -> list[HeadRow]:
    """The rows before the first row of data that have no values, and have a word above a column of values."""
    middle = min((len(rows) + 1) // 2, len(rows) - 1)
    numeric = value_columns(rows[middle:])
    found = []
    for row in rows:
        has_word_above_values = bool(row.words & numeric)
        if row.values and not has_word_above_values:
            break
        if has_word_above_values and not row.values:
            found.append(row)
    return found


def _is_title_above(first: HeadRow, second: HeadRow) -> bool:
    is_set_apart = first.width < second.width or second.line > first.line + 1
    return is_set_apart and bool(first.words) and not second.values and first.filled < second.filled


def _units_row(rows: list[HeadRow], is_for_model: bool) -> HeadRow | None:
    """A row of units, between a row of words and the first values."""
    usual_filled = Counter(row.filled for row in rows).most_common(1)[0][0]
    start = next((index for index, row in enumerate(rows) if row.values and 2 * row.filled > usual_filled), 0)
    if start < 2:
        return None
    header, units, first_data = rows[start - 2 : start + 1]
    if header.values or header.filled < max(units.filled, first_data.filled - 1):
        return None
    if _holds_units(units, rows[start:], is_for_model):
        return units
    return None


def _holds_units(row: HeadRow, below: list[HeadRow], is_for_model: bool) -> bool:
    """Whether the row under a header gives the units of the numbers, as kg, (m/s) or a dash for none."""
    cells = {place: cell for place, cell in enumerate(row.cells) if cell}
    numeric = set(cells) & value_columns(below)
    recurs = any(other[place] == cells[place] for other in below for place in numeric)
    if row.values or not numeric or recurs:
        return False
    words = {place: cell for place, cell in cells.items() if not re.fullmatch("-+", cell)}
    if not words:
        return not is_for_model  # to which it may be a row of gaps to fill
    if numeric.isdisjoint(words):  # a row of data, such as a size of M beside gaps
        return False
    return 2 * sum(map(_is_unit, words.values())) > len(words)


def _is_unit(cell: str) -> bool:
    is_bracketed = bool(re.fullmatch(r"\(.*\)|\[.*]", cell))
    return not is_gap(cell) and (is_bracketed or unit_of(cell).is_known)
