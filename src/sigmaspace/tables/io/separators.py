"""Choosing what separates the cells of a text file.

The rule is ours, because the sniffers of `csv`, CleverCSV and DuckDB each split some files with decimal commas, such as
`891,50 €;608`, at the comma. They also cannot tell columns of numbers between spaces from one column of addresses.
"""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.parsing.numerals import PLAIN
from sigmaspace.tables.io.parsing.values import is_value

#: In order of preference. A comma comes last, since it may be a decimal mark.
MARKS = ";\t|,"
#: So many lines decide whether spaces separate cells.
EXAMINED_LINES = 200


class Separator(NamedTuple):
    """In an aligned file, a run of spaces and tabs counts as one `mark`."""

    mark: str
    is_aligned: bool = False


def find_separator(text: str, may_be_space: bool, is_txt: bool) -> Separator:
    """Whichever mark most lines of the text have, or else spaces. A file that ends in .txt more often has those."""
    lines = _data_lines(text)
    counts = {mark: sum(mark in line for line in lines) for mark in MARKS}
    mark = max(MARKS, key=counts.__getitem__)
    if may_be_space and lines:
        spaces = _find_spaces(lines, mark, is_txt)
        if spaces:
            return spaces
    if not counts[mark]:  # a single column
        return Separator(",")
    return Separator(mark)


def _data_lines(text: str) -> list[str]:
    """The lines that are neither blank nor comments, with a letter in place of each quoted text."""
    unquoted = re.sub(r'"[^"]*"', "q", text)
    lines = [line for line in re.split("[\r\n]+", unquoted) if line.strip()]
    return [line for line in lines if not line.startswith("#")] or lines


def _find_spaces(lines: list[str], commonest_mark: str, is_txt: bool) -> Separator | None:
    has_gaps = _has_gaps_between_spaces(lines)
    examined = lines[:EXAMINED_LINES]
    if has_gaps:
        examined = [" ".join(cell or "0" for cell in line.split(" ")) for line in examined]
    spaces = Separator(" ", is_aligned=not has_gaps)

    mark_is_rare = 2 * sum(commonest_mark in line for line in examined) < len(examined)
    if mark_is_rare and _spaces_separate(examined, is_txt):
        return spaces
    if commonest_mark == "," and _commas_are_decimal_marks(examined):
        return spaces
    return None


def _has_gaps_between_spaces(lines: list[str]) -> bool:
    """Where every line has as many spaces but not as many words, two spaces hold a gap between them."""
    if len(lines) > EXAMINED_LINES:
        lines = lines[:-1]  # the text may end within a line
    space_counts = {line.count(" ") for line in lines}
    word_counts = {len(line.split()) for line in lines[1:]}
    return len(space_counts) == 1 and len(word_counts) > 1


def _commas_are_decimal_marks(lines: list[str]) -> bool:
    """Whether every comma is within a number, in rows of numbers that spaces separate."""
    first, *rows = (line.split() for line in lines)
    if not rows or len(first) < 2 or any(len(row) != len(first) for row in rows):
        return False
    commas_in_first = sum("," in cell for cell in first)
    if commas_in_first == 1 or not any("," in line for line in lines):
        return False
    if commas_in_first:  # so it is no header
        rows.append(first)
    return all(re.fullmatch(f"{PLAIN}|-?[0-9]+,[0-9]+|nan", cell) for cell in itertools.chain(*rows))


def _spaces_separate(lines: list[str], is_txt: bool) -> bool:
    """Whether spaces separate cells, as opposed to the words of one column: names, addresses, dates or 1 234."""
    rows = [line.split() for line in lines]
    width, rows_of_that_width = Counter(map(len, reversed(rows))).most_common(1)[0]
    if width < 2:
        return False

    each_line_is_one_value = all(is_value(line.strip()) or is_gap(line.strip()) for line in lines[1:] or lines)
    if each_line_is_one_value:  # a group of thousands may begin with a zero, and a number does not
        are_numbers = all(re.fullmatch(r"[-+]?[1-9][0-9]*(\.[0-9]+)?", cell) for row in rows[1:] for cell in row)
        return are_numbers and rows_of_that_width == len(rows)

    value_counts = [sum(map(is_value, row)) for row in rows]
    rows_of_only_values = sum(count == len(row) for count, row in zip(value_counts, rows, strict=True))
    if 2 * rows_of_only_values > len(rows):
        return True

    has_one_heading = len(rows[0]) == 1 and (len(rows[1]) != width or value_counts[1] > 0)
    if has_one_heading:
        return False
    if is_txt:
        return rows_of_that_width >= 0.8 * len(rows) - 1
    rows_with_values = sum(count > 0 for count in value_counts)
    return 2 * rows_with_values >= len(rows) and rows_of_that_width >= len(rows) - 1
