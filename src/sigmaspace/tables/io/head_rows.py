"""The first rows of a file, with each cell sorted into a value, a word or a gap."""

from collections import Counter
from collections.abc import Sequence

from sigmaspace.data.names import tidy
from sigmaspace.tables.io.gap_marks import is_gap
from sigmaspace.tables.io.parsing.values import is_value


class HeadRow:
    """One of the rows among which the header is sought. Indexing past its end gives an empty cell.

    Attributes:
        line: its number in the file.
        filled: how many of its cells are not empty.
        values: the places of its numbers, dates, times and booleans.
        words: the places of its other cells that are not gaps.
    """

    def __init__(self, line: int, cells: Sequence[str], named_gaps: Sequence[str] = ()) -> None:
        self.line = line
        self.cells = [tidy(cell) for cell in cells]
        self.filled = sum(map(bool, self.cells))
        present = {place for place, cell in enumerate(self.cells) if not is_gap(cell) and cell not in named_gaps}
        if not present:  # with nothing but gaps beside it, "None" is a name
            present = {place for place, cell in enumerate(self.cells) if cell.lower() == "none"}
        self.values = {place for place in present if is_value(self.cells[place])}
        self.words = present - self.values

    def __getitem__(self, place: int) -> str:
        if place < len(self.cells):
            return self.cells[place]
        return ""

    @property
    def width(self) -> int:
        return len(self.cells)


def value_columns(rows: Sequence[HeadRow], odds: int = 1) -> set[int]:
    """The places of the columns that have more than `odds` values for each word."""
    values = Counter(place for row in rows for place in row.values)
    words = Counter(place for row in rows for place in row.words)
    return {place for place, count in values.items() if count > odds * words[place]}
