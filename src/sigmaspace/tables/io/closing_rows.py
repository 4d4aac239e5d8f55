"""Finding the totals and footnotes that close a table."""

import re
from collections.abc import Sequence

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.tables.io.arrow import Array, pc
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.parsing.measures import is_measure
from sigmaspace.tables.io.parsing.numerals import Numerals
from sigmaspace.tables.io.parsing.values import is_value
from sigmaspace.tables.io.storage import unpacked

TOTAL = re.compile(r"(?i)(grand |sub)?tota(l|ls|le|al|ux)\W*|(gesamt)?summe\W*|(ins)?gesamt\W*|合计|合計|итого\W*")
#: These are also ordinary words, so they need the numbers to agree.
SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|all|overall|average|avg|mean)\b.*|.* totals?")
FOOTNOTE = re.compile(
    r"(?i)(sources?|notes?|quelle) ?:.*|(generated|exported|printed|created) (on|by|at) .*|[*#©] .*|```"
)
#: In a row with no label, so many numbers must add up for it not to be chance, as it is in 1, 2, 3.
MIN_SUMMANDS = 6
#: Fewer are enough if the row's first cell, where a label would be, has no number.
MIN_SUMMANDS_AFTER_A_BLANK = 3


def closing_row(columns: Sequence[Array]) -> str | None:
    """What the last row of these columns of text holds, if it is not data: "totals" or "a footnote"."""
    if len(columns[0]) < 2:
        return None
    last_row = [tidy(column[-1].as_py()) for column in columns]
    present = [place for place, cell in enumerate(last_row) if not is_gap(cell)]
    if len(columns) > 1 and present == [0] and FOOTNOTE.fullmatch(last_row[0]):
        return "a footnote"

    values = [place for place in present if is_value(last_row[place]) or is_measure(last_row[place])]
    words = {place: last_row[place] for place in present if place not in values}
    if not values:
        return None
    if words:
        are_totals = _are_labelled_totals(columns, words, values)
    else:
        are_totals = _are_unlabelled_totals(columns, values)
    return "totals" if are_totals else None


def _are_labelled_totals(columns: Sequence[Array], words: dict[int, str], values: list[int]) -> bool:
    for place, word in words.items():
        if not TOTAL.fullmatch(word) and not SUMMARY.fullmatch(word):
            continue
        above = columns[place][:-1]
        is_category = pc.any(pc.equal(pc.utf8_trim_whitespace(unpacked(above)), word)).as_py()
        if is_category:
            continue
        is_under_values = all(is_value(tidy(cell)) for cell in above[:5].to_pylist())
        is_plain_total = len(words) == 1 and TOTAL.fullmatch(word)
        if is_under_values or is_plain_total:
            return True
        counts = (_count_summands(columns[other], is_labelled=True) for other in values)
        if any(count is not None and count > 1 for count in counts):
            return True
    return False


def _are_unlabelled_totals(columns: Sequence[Array], values: list[int]) -> bool:
    summands = 0
    for place in values:
        count = _count_summands(columns[place], is_labelled=False)
        if count is None:
            return False
        if count > 1:
            summands += count
    if 0 in values:
        return summands >= MIN_SUMMANDS
    return summands >= MIN_SUMMANDS_AFTER_A_BLANK


def _count_summands(column: Array, is_labelled: bool) -> int | None:
    """How many numbers other than zero add up to a column's last, or None if they do not. A label allows a mean too."""
    cells = Cells("", column)
    possible_marks = Numerals(cells).shown_mark or ".,"
    counts = [_count_summands_in(Numerals(cells, mark=mark), is_labelled) for mark in possible_marks]
    return max((count for count in counts if count is not None), default=None)


def _count_summands_in(numerals: Numerals, is_labelled: bool) -> int | None:
    values = numerals.cells.spread(numerals.values)
    total = values[-1]
    numbers = values[:-1][np.isfinite(values[:-1])]
    if np.isnan(total) or not len(numbers):
        return None

    _, _, decimals = numerals.cells.spread(numerals.digits)[-1].as_py().partition(".")
    last_digit = 10.0 ** -len(decimals)
    slack = 1e-12 * abs(total)
    if decimals:  # each number was rounded on its own, after the total was taken
        slack += min(last_digit * len(numbers) ** 0.5, 1e-3 * abs(total))
    with np.errstate(all="ignore"):
        is_sum = abs(numbers.sum() - total) <= slack
        is_mean = is_labelled and abs(numbers.mean() - total) <= last_digit / 2
    if not is_sum and not is_mean:
        return None
    if not is_labelled and abs(total) <= np.abs(numbers).max():  # an ordinary value, which proves nothing
        return 0
    return int(np.count_nonzero(numbers))
