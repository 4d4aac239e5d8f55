"""Finding the type of a column from its cells and its name, or making it of the type that the user chose."""

import re
from contextlib import suppress

import numpy as np

from sigmaspace.errors import InputError, suggestion
from sigmaspace.tables.columns.amounts import Amount
from sigmaspace.tables.columns.categories import MAX_LEVELS, TRUTH, ZERO_AND_ONE, Category, boolean_words
from sigmaspace.tables.columns.column import TYPES, Column
from sigmaspace.tables.columns.identifiers import Identifier
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.columns.times import Moment
from sigmaspace.tables.identifiers import headings
from sigmaspace.tables.identifiers.headings import says, words_of
from sigmaspace.tables.identifiers.recognising import FEW, are_personal, kind_of_numbers, kind_of_text
from sigmaspace.tables.io.arrow import Array, matches, only, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing.calendar import pattern_of
from sigmaspace.tables.io.parsing.measures import Measures, find_amounts
from sigmaspace.tables.io.parsing.numerals import AMOUNT, MINUS, Numerals
from sigmaspace.tables.io.parsing.times import ParsedTimes, parse_times
from sigmaspace.tables.io.storage import is_simple

#: Why a column is left out.
EMPTY = "empty"
TEXT = "free text"
NESTED = "lists, records or bytes"

CODE_HEADING = re.compile(r"(.* )?(zip|(zip|post|postal) ?code|plz|fips|code)")
#: Dates that are spelt as plain numbers: each layout, and a pattern for a recent date in it.
COMPACT_DATES = {"%Y%m%d": "(19|20)[0-9]{6}", "%Y%m%d%H%M%S": "(19|20)[0-9]{12}"}
#: Cells that do not fit are mistakes if there are at most so many for each one that does.
MAX_STRAY_NUMBERS = 0.02
MAX_STRAY_TIMES = 0.2
#: So are any number of them that have so few different texts, such as "refused", among many different values.
MAX_STRAY_WORDS = 5
SAMPLE_SIZE = 500
CHOOSE_AGAIN = "Correct it, or choose another --type."


def infer_column(cells: Cells, type: str | None = None) -> Column | str:
    """The column that these cells make, or the reason why they are left out. `type` is the user's choice."""
    if not is_simple(cells.raw.type):
        return NESTED
    if not cells.present_words.any():
        return EMPTY
    if type is not None:
        return _as_chosen(cells, type)
    if cells.storage.categories is not None:
        return _as_categorical(cells)
    if not cells.present.any():  # only marks, such as * and **
        return Category.of(cells, "category")
    if _are_boolean_words(cells):
        return Category.of(cells, "boolean")
    if cells.storage.holds_text and are_personal(_sample(cells), 0.8):
        return Identifier.of(cells)
    return _as_amounts(cells) or _as_numbers(cells) or _as_times(cells) or _as_words(cells)


def natural_column(cells: Cells) -> Column | None:
    """A column that can give cells of text a better type and lose nothing, if there is one."""
    has_codes = matches(cells.texts, r"[0+][0-9]+").any()
    if has_codes or not cells.present.any():
        return None
    with suppress(InputError):
        if _are_boolean_words(cells):
            return Category.of(cells, "boolean")
        numerals = Numerals(cells)
        if numerals.all_fit and not numerals.strays.any():
            return Quantity.of(numerals)
        times = parse_times(cells)
        if times and (times.fits == cells.present).all():
            return Moment.of(cells, times)
    return None


def _sample(cells: Cells) -> Array:
    """Texts that are not gaps, from all over the column."""
    places = np.flatnonzero(cells.present)
    return cells.texts.take(places[:: max(len(places) // SAMPLE_SIZE, 1)])


def _are_boolean_words(cells: Cells) -> bool:
    return boolean_words(cells) not in (None, ZERO_AND_ONE)


def _is_headed_as_key(cells: Cells) -> bool:
    return says(cells.name, headings.KEY, headings.PERSON_KEY, headings.CONTACT)


def _is_headed_as_code(cells: Cells) -> bool:
    return bool(CODE_HEADING.fullmatch(words_of(cells.name)))


def _as_categorical(cells: Cells) -> Column | str:
    """A categorical dtype holds categories, unless they identify someone or, with no order, are prose."""
    if cells.storage.holds_text and not cells.storage.ranked:
        return _as_words(cells)
    kind = kind_of_text(cells)
    if kind:
        return Identifier.of(cells, kind)
    return Category.of(cells, "category")


def _as_amounts(cells: Cells) -> Column | None:
    if _is_headed_as_key(cells) or _is_headed_as_code(cells):
        return None
    measures = find_amounts(cells)
    if measures is None:
        return None
    if not measures.all_fit:
        is_gap_with_unit = cells.present & ~measures.present
        _refuse_strays(cells, measures.fits | is_gap_with_unit, "an amount", MAX_STRAY_NUMBERS)
        return None
    return Amount.of_measures(measures)


def _as_numbers(cells: Cells) -> Column | None:
    if not matches(pc.replace_substring(_sample(cells), MINUS, "-"), AMOUNT).any():
        return None
    numerals = Numerals(cells)
    if not numerals.all_fit:
        if not _is_headed_as_code(cells):
            _refuse_strays(cells, numerals.fits, "a number", MAX_STRAY_NUMBERS)
        return None
    cells.refuse(numerals.strays, "which is too large a number", "Correct it, or leave it empty.")
    if numerals.symbol or (numerals.values % 1 > 0).any() or "duration" in cells.storage.arrow:
        return Quantity.of(numerals)

    # Integers may be labels or dates, and not quantities.
    kind = kind_of_numbers(cells)
    if kind:
        return Identifier.of(cells, kind)
    dates = _compact_dates(cells)
    if dates:
        return Moment.of(cells, dates)
    return _as_codes(numerals) or Quantity.of(numerals)


def _as_codes(numerals: Numerals) -> Column | None:
    """Integers are labels if they have leading zeros, or if they repeat and are huge or headed as codes."""
    cells = numerals.cells
    is_padded = (matches(cells.texts, "[0-9]+") == cells.present).all() and matches(cells.texts, "0[0-9]+").any()
    is_huge = numerals.exceeds_float and numerals.integers() is not None
    if not numerals.is_plain or not (is_padded or is_huge or _is_headed_as_code(cells)):
        return None

    distinct = cells.count_distinct(cells.present)
    rows = cells.counts[cells.present].sum()
    if is_padded:
        is_nearly_unique = distinct > FEW and distinct > 0.9 * rows
        if distinct > MAX_LEVELS or (is_nearly_unique and not _is_headed_as_code(cells)):
            return Identifier.of(cells)
        return Category.of(cells, "code")
    repeats = distinct <= min(max(FEW, rows / 2), MAX_LEVELS)
    if not repeats or (is_huge and Quantity.of(numerals).origin):  # an origin makes them exact as quantities
        return None
    return Category.of(cells, "code")


def _compact_dates(cells: Cells) -> ParsedTimes | None:
    """Numbers such as 20240131, if every one is a date."""
    for layout, pattern in COMPACT_DATES.items():
        if matches(_sample(cells), pattern).all():
            dates = ParsedTimes(only(cells.texts, cells.present), layout)
            if (dates.fits == cells.present).all():
                return dates
    return None


def _as_times(cells: Cells) -> Column | None:
    times = parse_times(cells)
    if times is None:
        return None
    if (times.fits == cells.present).all():
        return Moment.of(cells, times)
    _refuse_strays(cells, times.fits, "a date or a time like the others", MAX_STRAY_TIMES)
    return None


def _refuse_strays(cells: Cells, fits: np.ndarray, expected: str, max_share: float) -> None:
    """A few words among many values are mistakes, which must not turn the whole column into categories."""
    strays = cells.present & ~fits
    fitting_rows = cells.counts[fits].sum()
    stray_rows = cells.counts[strays].sum()
    if fitting_rows <= stray_rows or _is_headed_as_key(cells):
        return
    are_rare = fitting_rows >= 2 and stray_rows <= max(1, max_share * fitting_rows)
    are_few_words = cells.count_distinct(strays) <= MAX_STRAY_WORDS and cells.count_distinct(fits) > FEW
    if are_rare or are_few_words or not cells.storage.holds_text:
        remedy = (
            "Correct it or leave it empty, or name it as a gap with --gap, "
            f"or pass --type '{cells.name}=category' to take each value as a name."
        )
        cells.refuse(strays, f"which is not {expected}", remedy)


def _as_words(cells: Cells) -> Column | str:
    """Text is categories if it repeats. Otherwise it is prose, which is left out, or identifiers."""
    kind = kind_of_text(cells)
    if kind:
        return Identifier.of(cells, kind)
    texts, counts = cells.tally(cells.present_words)
    sample = texts[:1000]
    mean_words = to_numpy(pc.count_substring_regex(sample, r"\S+")).mean()
    mean_letters = to_numpy(pc.utf8_length(sample)).mean()
    is_prose = _is_prose(sample, mean_words, mean_letters)

    repeats = len(texts) <= min(counts.sum() / 2, MAX_LEVELS)
    if repeats:
        # Most rows may say "No comment", while each of the others has words of its own.
        are_remarks = is_prose and (counts == 1).sum() > max(5, 0.75 * len(texts))
        are_many_and_long = len(texts) > 50 and (mean_words >= 8 or mean_letters >= 80)
        if are_remarks or are_many_and_long:
            return TEXT
        return Category.of(cells, "category")
    if is_prose:
        return TEXT
    never_repeats = len(texts) == counts.sum() > 2
    are_codes_or_names = matches(sample, r".*[0-9]{3}.*|\p{Lu}\S+,? \p{Lu}.*").all()
    if len(texts) > FEW or (never_repeats and are_codes_or_names):
        return Identifier.of(cells)
    return Category.of(cells, "category")


def _is_prose(texts: Array, mean_words: float, mean_letters: float) -> bool:
    are_sentences = mean_words >= 3 and matches(texts, r"(?s).*\pL.* \p{Ll}+.*").mean() > 0.5
    are_chinese_sentences = mean_letters >= 12 and matches(texts, r"(?s).*\p{Han}.*").mean() > 0.5
    return bool(mean_words >= 6 or are_sentences or are_chinese_sentences)


def _as_chosen(cells: Cells, choice: str) -> Column | str:
    """The column of the type that the user gave as `TYPE` or `TYPE:FORMAT`."""
    type, _, format = choice.partition(":")
    type = type.strip().lower()
    if type not in TYPES:
        hint = suggestion(type, TYPES)
        raise InputError(f"'{type}' is not a type of column.{hint} --type takes one of: {', '.join(TYPES)}.")
    if format and (type not in ("date", "time", "datetime") or "(?P" not in pattern_of(format)):
        raise InputError(f"--type cannot take '{choice}'. Only dates and times have a format, as in date:%d/%m/%Y.")

    if type == "text":
        return TEXT
    if type == "identifier":
        return Identifier.of(cells, kind_of_text(cells) or "key")
    if type in ("category", "code"):
        return Category.of(cells, type)
    if not cells.present.any():
        return EMPTY
    if type == "boolean":
        is_boolean = matches(cells.texts, rf"(?i:{'|'.join(TRUTH)})|[01]\.0")
        cells.refuse(cells.present & ~is_boolean, "which is neither true nor false", CHOOSE_AGAIN)
        return Category.of(cells, type)
    if type == "amount":
        return Amount.of_measures(Measures(cells))
    if type in ("integer", "decimal", "money"):
        return _as_chosen_numbers(cells, type)
    return _as_chosen_times(cells, type, format, choice)


def _as_chosen_numbers(cells: Cells, type: str) -> Column:
    thousands = "" if type == "decimal" else ".,"
    measures = find_amounts(cells, thousands)
    if measures:
        return Amount.of_measures(measures)
    numerals = Numerals(cells, thousands)
    cells.refuse(numerals.strays, "which is not a number", CHOOSE_AGAIN)
    return Quantity.of(numerals, type)


def _as_chosen_times(cells: Cells, type: str, format: str, choice: str) -> Column:
    times: ParsedTimes | None
    if format and not pa.types.is_temporal(cells.storage.type):
        times = ParsedTimes(only(cells.texts, cells.present), format)
    else:
        times = _compact_dates(cells) or parse_times(cells)
    remedy = f"Correct it, or give the format, as in --type '{cells.name}=date:%d/%m/%Y'."
    unfit = cells.present
    if times:
        unfit = unfit & ~times.fits
    cells.refuse(unfit, f"which is not a {choice}", remedy)
    assert times

    column = Moment.of(cells, times)
    if (column.type == "time") != (type == "time"):
        cells.refuse(cells.present, f"which is not a {type}", remedy)
    return column
