"""Deciding whether a table's first row names its columns, or is data."""

import re
from collections import Counter

from sigmaspace.errors import InputError
from sigmaspace.tables.io.head_rows import HeadRow, value_columns
from sigmaspace.tables.io.number_headers import are_years, is_axis, is_count_a_header, is_evenly_spaced, numbers_in
from sigmaspace.tables.io.parsing.values import is_date_or_time

USUAL_NAME = re.compile(
    r"(?i)(.*[ _])?"
    r"(id|name|type|label|class|category|group|status|sex|gender|city|country|colou?r|text|title|email|code)"
)
#: What all of a column's cells may share and its name lack: a digit, an @, a space, a letter case, a length of one.
TRAITS = ("[0-9]", "@", " ", "^[A-Z]", "^[^A-Z]", "^.$", "^[^a-z]*$")
#: A word in a row that has values too is a name only above so many values for each word. A ticket may be either.
ODDS_BESIDE_VALUES = 20
REMEDY = "Pass --header if it names the columns, or --no-header if it is a row of data."


def is_header(owner: str, first: HeadRow, below: list[HeadRow], fits_model: bool) -> bool:
    """Whether the `first` row names the columns of the rows `below`. Doubt is an error, unless the row `fits_model`.

    That means that a model has as many columns, under other names, so that a doubtful row is data.
    """
    if _is_index_and_count(first, below):
        return True
    if not below:
        return not first.values
    if first.width > 1 and first.cells == _count_from_zero(first.width):
        return _count_is_header(owner, first, below, fits_model)
    if _has_words_above_values(first, below) or _heads_row_numbers(first, below):
        return True
    if first.values:
        return not fits_model and _values_are_names(owner, first, below)
    if not first.words or _words_are_data(first, below):
        return False
    if _words_stand_out(first, below):
        return not fits_model or len(first.words) > 1
    if fits_model:
        return False
    raise InputError(f"Row {first.line} of {owner} is all text, like the rows below it. {REMEDY}")


def _count_from_zero(length: int) -> list[str]:
    """The names that pandas gives to unnamed columns."""
    return [str(place) for place in range(length)]


def _is_index_and_count(first: HeadRow, below: list[HeadRow]) -> bool:
    """Whether the row is `,0,1,2`, as pandas writes above an index and unnamed columns."""
    return first.width > 1 and first.cells == ["", *_count_from_zero(first.width - 1)] and all(row[0] for row in below)


def _count_is_header(owner: str, first: HeadRow, below: list[HeadRow], fits_model: bool) -> bool:
    verdict = is_count_a_header([[row[place] for place in range(first.width)] for row in below])
    if verdict is None and not fits_model:
        raise InputError(f"Row {first.line} of {owner} is {', '.join(first.cells)}, as pandas' header is. {REMEDY}")
    return bool(verdict)


def _heads_row_numbers(first: HeadRow, below: list[HeadRow]) -> bool:
    """Whether the row starts with an empty cell above 0, 1, 2, which is pandas' index."""
    return not first[0] and len(below) > 1 and [row[0] for row in below] == _count_from_zero(len(below))


def _is_one_cell_short(first: HeadRow, below: list[HeadRow]) -> bool:
    """R's header has no cell for the index, so each name stands one place to the left of its column."""
    return all(row.width == first.width + 1 for row in below)


def _has_words_above_values(first: HeadRow, below: list[HeadRow]) -> bool:
    if first.values:
        return bool(first.words & value_columns(below, ODDS_BESIDE_VALUES))
    named_columns = set(first.words)
    if _is_one_cell_short(first, below):
        named_columns |= {place + 1 for place in first.words}
    return bool(named_columns & value_columns(below))


def _words_are_data(first: HeadRow, below: list[HeadRow]) -> bool:
    """Whether a row of words and gaps shows a sign that no header has."""
    numeric = value_columns(below)
    has_gaps_above_values = bool(numeric - {0, *first.words})
    starts_above_values = bool(first[0]) and 0 in numeric and not _is_one_cell_short(first, below)
    repeats_a_word = len({first[place] for place in first.words}) < len(first.words)
    if has_gaps_above_values or starts_above_values or repeats_a_word:
        return True
    if first.filled > 1:  # files that were joined repeat their whole header
        below = [row for row in below if row.cells != first.cells]
    return _words_recur(first, below)


def _words_recur(first: HeadRow, below: list[HeadRow]) -> bool:
    return any(row[place] == first[place] for row in below for place in first.words)


def _words_stand_out(first: HeadRow, below: list[HeadRow]) -> bool:
    is_repeated = first.filled > 1 and any(row.cells == first.cells for row in below)
    return not is_repeated and _any_word_stands_out(first, below)


def _any_word_stands_out(first: HeadRow, below: list[HeadRow]) -> bool:
    return any(_stands_out(first[place], [row[place] for row in below]) for place in first.words)


def _stands_out(word: str, column: list[str]) -> bool:
    """Whether a word that its column never repeats is unlikely to be one of the column's values."""
    cells = [cell for cell in column if cell]
    if not cells or USUAL_NAME.fullmatch(word):
        return True
    unrepeated = sum(count == 1 for count in Counter(cells).values())
    if unrepeated <= len(cells) / 4:
        return True
    shared_traits = [trait for trait in TRAITS if all(re.search(trait, cell) for cell in cells)]
    return len(cells) > 1 and any(not re.search(trait, word) for trait in shared_traits)


def _values_are_names(owner: str, first: HeadRow, below: list[HeadRow]) -> bool:
    """Whether the numbers or dates of a first row name their columns. Words beside them can settle a doubt."""
    places = sorted(first.values)
    has_names = bool(first.words) and not _words_recur(first, below)
    if len(places) >= 2 and all(is_date_or_time(first[place]) for place in places):
        has_dates_below = any(is_date_or_time(row[place]) for row in below for place in places)
        is_unlike = not has_dates_below and any(row.values for row in below)
        if is_unlike and has_names:
            return True
    else:
        numbers = numbers_in([[row[place] for place in places] for row in (first, *below)])
        top = numbers[0]
        rest = numbers[1:]
        word_stands_out = _any_word_stands_out(first, below)
        if has_names and (word_stands_out or len(top) > 2) and are_years(top, rest):
            return True
        is_unlike = is_axis(top, rest)
        if is_unlike and has_names and (word_stands_out or (len(top) > 2 and is_evenly_spaced(top))):
            return True
    if is_unlike:
        raise InputError(f"Row {first.line} of {owner} holds numbers, but unlike the rows below it. {REMEDY}")
    return False
