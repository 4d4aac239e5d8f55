"""Finding the type of a column from its cells and its name."""

import re
from contextlib import suppress

import numpy as np

from sigmaspace.errors import InputError, suggestion
from sigmaspace.tables.columns.amounts import Amount
from sigmaspace.tables.columns.calendar import Moments, pattern_of
from sigmaspace.tables.columns.categories import MAX_LEVELS, TRUTH, Category, boolean_pair
from sigmaspace.tables.columns.column import TYPES, Column
from sigmaspace.tables.columns.identifiers import Identifier
from sigmaspace.tables.columns.measures import Measures, find_amounts
from sigmaspace.tables.columns.numerals import AMOUNT, EXACT, Numerals
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.columns.times import COMPACT, Moment, read_moments
from sigmaspace.tables.io.arrow import Array, matches, only, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Cells, named
from sigmaspace.tables.io.storage import is_simple
from sigmaspace.tables.privacy import headings
from sigmaspace.tables.privacy.headings import says, words_of
from sigmaspace.tables.privacy.recognising import FEW, are_personal, kind_of_numbers, kind_of_text

#: Why a column is left out.
EMPTY, TEXT, NESTED = "empty", "free text", "lists, records or bytes"
CODE_NAME = re.compile(r"(.* )?(zip|(zip|post|postal) ?code|plz|fips|code)")


def infer_column(cells: Cells, type: str | None = None) -> Column | str:
    """The column that these cells make, or the reason why they are left out. `type` is the user's choice."""
    if not is_simple(cells.raw.type):
        return NESTED
    if not named(cells).any():
        return EMPTY
    if type is not None:
        return _chosen(cells, type)
    if cells.storage.categories is not None and cells.storage.holds_text and not cells.storage.ranked:
        return _words(cells)
    if cells.storage.categories is not None:
        kind = kind_of_text(cells, named(cells))
        return Identifier.of(cells, kind) if kind else Category.of(cells, "category")
    if not cells.present.any():
        return Category.of(cells, "category")
    if boolean_pair(cells) not in (None, ("0", "1")):
        return Category.of(cells, "boolean")
    if cells.storage.holds_text and are_personal(_sample(cells), 0.8):
        return Identifier.of(cells)
    return _amounts(cells) or _numbers(cells) or _moments(cells) or _words(cells)


def natural_column(cells: Cells) -> Column | None:
    """A column that can give cells of text a better type and lose nothing, if there is one."""
    with suppress(InputError):
        if not cells.present.any() or matches(cells.texts, r"[0+][0-9]+").any():
            return None
        if boolean_pair(cells) not in (None, ("0", "1")):
            return Category.of(cells, "boolean")
        if ((numerals := Numerals(cells)).fits == cells.present).all() and not numerals.strays.any():
            return Quantity.of(numerals)
        if (moments := read_moments(cells)) and (moments.fits == cells.present).all():
            return Moment.of(cells, moments)
    return None


def _sample(cells: Cells) -> Array:
    places = np.flatnonzero(cells.present)
    return cells.texts.take(places[:: max(len(places) // 500, 1)])


def _amounts(cells: Cells) -> Column | None:
    if _is_named_as_key(cells) or CODE_NAME.fullmatch(words_of(cells.name)):
        return None
    measures = find_amounts(cells)
    if measures is None:
        return None
    if (measures.fits != measures.present).any():
        _refuse_strays(cells, measures.fits | ~measures.present & cells.present, "an amount")
        return None
    return Amount.of_measures(measures)


def _numbers(cells: Cells) -> Column | None:
    if not matches(pc.replace_substring(_sample(cells), "\u2212", "-"), AMOUNT).any():
        return None
    numerals, name = Numerals(cells), words_of(cells.name)
    if (numerals.fits != cells.present).any():
        if not CODE_NAME.fullmatch(name):
            _refuse_strays(cells, numerals.fits, "a number")
        return None
    cells.refuse(numerals.strays, "which is too large a number", "Correct it, or leave it empty.")
    if numerals.symbol or (numerals.values % 1 > 0).any() or "duration" in cells.storage.arrow:
        return Quantity.of(numerals)
    padded = (matches(cells.texts, "[0-9]+") == cells.present).all() and matches(cells.texts, "0[0-9]+").any()
    if kind := kind_of_numbers(cells):
        return Identifier.of(cells, kind)
    if dates := _compact_dates(cells):
        return Moment.of(cells, dates)
    huge = np.nanmax(np.abs(numerals.values)) >= EXACT and numerals.integers() is not None
    if numerals.is_plain and (padded or huge or CODE_NAME.fullmatch(name)):
        counts = cells.tally(cells.present)[1]
        unique = len(counts) > MAX_LEVELS or (len(counts) > FEW and len(counts) > 0.9 * counts.sum())
        if padded and unique and (len(counts) > MAX_LEVELS or not CODE_NAME.fullmatch(name)):
            return Identifier.of(cells)
        repeats = len(counts) <= min(max(FEW, counts.sum() / 2), MAX_LEVELS)
        if padded or (repeats and (not huge or not Quantity.of(numerals).origin)):
            return Category.of(cells, "code")
    return Quantity.of(numerals)


def _compact_dates(cells: Cells) -> Moments | None:
    """Numbers such as 20240131, if every one is a date."""
    for layout, digits in ((COMPACT, 6), (f"{COMPACT}%H%M%S", 12)):
        if matches(_sample(cells), f"(19|20)[0-9]{{{digits}}}").all():
            moments = Moments(only(cells.texts, cells.present), layout)
            if (moments.fits == cells.present).all():
                return moments
    return None


def _moments(cells: Cells) -> Column | None:
    if not (moments := read_moments(cells)):
        return None
    if (moments.fits == cells.present).all():
        return Moment.of(cells, moments)
    _refuse_strays(cells, moments.fits, "a date or a time like the others", rare=0.2)
    return None


def _refuse_strays(cells: Cells, fits: np.ndarray, kind: str, rare: float = 0.02) -> None:
    """A few words among many values are mistakes, which must not turn the whole column into categories."""
    strays = cells.present & ~fits
    good, bad = cells.counts[fits].sum(), cells.counts[strays].sum()
    if good <= bad or _is_named_as_key(cells):
        return
    words, values = len(cells.tally(strays)[0]), len(cells.tally(fits)[0])
    if (bad <= max(1, rare * good) and good >= 2) or (words <= 5 and values > FEW) or not cells.storage.holds_text:
        remedy = (
            "Correct it or leave it empty, or name it as a gap with --gap, "
            f"or pass --type '{cells.name}=category' to take each value as a name."
        )
        cells.refuse(strays, f"which is not {kind}", remedy)


def _is_named_as_key(cells: Cells) -> bool:
    return says(cells.name, headings.KEY, headings.PERSON_KEY, headings.CONTACT)


def _words(cells: Cells) -> Column | str:
    present = named(cells)
    if kind := kind_of_text(cells, present):
        return Identifier.of(cells, kind)
    texts, counts = cells.tally(present)
    sample = texts[:1000]
    words = to_numpy(pc.count_substring_regex(sample, r"\S+")).mean()
    letters = to_numpy(pc.utf8_length(sample)).mean()
    sentences = matches(sample, r"(?s).*\pL.* \p{Ll}+.*").mean() > 0.5
    chinese = letters >= 12 and matches(sample, r"(?s).*\p{Han}.*").mean() > 0.5
    prose = words >= 6 or (words >= 3 and sentences) or chinese
    if len(counts) <= min(counts.sum() / 2, MAX_LEVELS):
        # Most rows may say "No comment", while each of the others has words of its own.
        remarks = prose and (counts == 1).sum() > max(5, 0.75 * len(counts))
        long = (words >= 8 or letters >= 80) and len(counts) > 50
        return TEXT if remarks or long else Category.of(cells, "category")
    if prose:
        return TEXT
    distinctive = len(counts) == counts.sum() > 2 and matches(sample, r".*[0-9]{3}.*|\p{Lu}\S+,? \p{Lu}.*").all()
    return Identifier.of(cells) if len(counts) > FEW or distinctive else Category.of(cells, "category")


def _chosen(cells: Cells, choice: str) -> Column | str:
    type, _, format = choice.partition(":")
    type, remedy = type.strip().lower(), "Correct it, or choose another --type."
    if type not in TYPES:
        hint = suggestion(type, TYPES)
        raise InputError(f"'{type}' is not a type of column.{hint} --type takes one of: {', '.join(TYPES)}.")
    if format and (type not in ("date", "time", "datetime") or "(?P" not in pattern_of(format)):
        raise InputError(f"--type cannot take '{choice}'. Only dates and times have a format, as in date:%d/%m/%Y.")
    if type == "text":
        return TEXT
    if type == "identifier":
        return Identifier.of(cells, kind_of_text(cells, named(cells)) or "key")
    if type in ("category", "code"):
        return Category.of(cells, type)
    if not cells.present.any():
        return EMPTY
    if type == "boolean":
        unfit = cells.present & ~matches(cells.texts, rf"(?i:{'|'.join(TRUTH)})|[01]\.0")
        cells.refuse(unfit, "which is neither true nor false", remedy)
        return Category.of(cells, type)
    if type == "amount":
        return Amount.of_measures(Measures(cells))
    if type in ("integer", "decimal", "money"):
        hint = "" if type == "decimal" else ".,"
        if measures := find_amounts(cells, hint):
            return Amount.of_measures(measures)
        numerals = Numerals(cells, hint)
        cells.refuse(numerals.strays, "which is not a number", remedy)
        return Quantity.of(numerals, type)
    if format and not pa.types.is_temporal(cells.storage.type):
        moments: Moments | None = Moments(only(cells.texts, cells.present), format)
    else:
        moments = _compact_dates(cells) or read_moments(cells)
    remedy = f"Correct it, or give the format, as in --type '{cells.name}=date:%d/%m/%Y'."
    cells.refuse(cells.present & ~moments.fits if moments else cells.present, f"which is not a {choice}", remedy)
    assert moments
    column = Moment.of(cells, moments)
    cells.refuse(cells.present & ((column.type == "time") != (type == "time")), f"which is not a {type}", remedy)
    return column
