"""Finding the totals and footnotes that close a table."""

import re
from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.columns.measures import is_measure
from sigmaspace.tables.columns.numerals import Numerals
from sigmaspace.tables.io.arrow import Array, pc
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.header import is_value
from sigmaspace.tables.io.sources import tidy
from sigmaspace.tables.io.storage import unpacked

TOTAL = re.compile(r"(?i)(grand |sub)?tota(l|ls|le|al|ux)\W*|(gesamt)?summe\W*|(ins)?gesamt\W*|合计|合計|итого\W*")
#: These are also ordinary words, so they need the numbers to agree.
SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|all|overall|average|avg|mean)\b.*|.* totals?")
FOOTNOTE = re.compile(
    r"(?i)(sources?|notes?|quelle) ?:.*|(generated|exported|printed|created) (on|by|at) .*|[*#©] .*|```"
)


def closing_row(columns: Sequence[Array]) -> str | None:
    """What the last row of these columns of text holds, if it is not data: "totals" or "a footnote"."""
    if len(columns[0]) < 2:
        return None
    last = {place: tidy(column[-1].as_py()) for place, column in enumerate(columns)}
    last = {place: cell for place, cell in last.items() if not is_gap(cell)}
    values = [place for place, cell in last.items() if is_value(cell) or is_measure(cell)]
    words = [place for place in last if place not in values]
    if len(columns) > 1 and list(last) == [0] and FOOTNOTE.fullmatch(last[0]):
        return "a footnote"
    if not values:
        return None
    if not words:
        return "totals" if _are_sums(columns, values) else None
    for place in words:
        if not (TOTAL.fullmatch(last[place]) or SUMMARY.fullmatch(last[place])):
            continue
        if pc.any(pc.equal(pc.utf8_trim_whitespace(unpacked(columns[place][:-1])), last[place])).as_py():
            continue  # a category like any other
        among_values = all(is_value(tidy(cell)) for cell in columns[place][:-1][:5].to_pylist())
        certain = among_values or (TOTAL.fullmatch(last[place]) and len(words) == 1)
        if certain or any(_summands(columns[other], labelled=True) > 1 for other in values):
            return "totals"
    return None


def _are_sums(columns: Sequence[Array], places: list[int]) -> bool:
    """Whether enough numbers add up for it not to be chance, as it is in 1, 2, 3."""
    counts = []
    for place in places:
        if (count := _summands(columns[place])) < 0:
            return False
        counts.append(count)
    blank_label = len(places) < len(columns) and 0 not in places
    return sum(count for count in counts if count > 1) >= (3 if blank_label else 6)


def _summands(column: Array, labelled: bool = False) -> int:
    """How many numbers other than zero add up to the last, or -1 if they do not. A label allows a mean too."""
    cells = Cells("", column)
    best, shown = -1, (numerals := Numerals(cells)).shown_mark
    for mark in shown or ".,":
        reading = numerals if shown else Numerals(cells)
        reading.mark = mark
        numbers, (total,) = np.split(cells.spread(reading.values), [-1])
        if np.isnan(total) or not len(numbers := numbers[np.isfinite(numbers)]):
            continue
        # Each number was rounded on its own, after the total was taken.
        places = len(cells.spread(reading.digits)[-1].as_py().partition(".")[2])
        slack = min(10.0**-places * len(numbers) ** 0.5, 1e-3 * abs(total)) if places else 0
        with np.errstate(all="ignore"):
            is_sum = abs(numbers.sum() - total) <= slack + 1e-12 * abs(total)
            is_mean = labelled and abs(numbers.mean() - total) <= 0.5 * 10.0**-places
        if is_sum or is_mean:
            best = max(best, int(np.count_nonzero(numbers)) if labelled or abs(total) > np.abs(numbers).max() else 0)
    return best
