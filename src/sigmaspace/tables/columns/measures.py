"""Reading numbers that have a unit or a qualifier, such as 61.4 kg, 1.2k, <0.5 and 10+."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from sigmaspace.tables.columns.numerals import AMOUNT, EXPONENT, SPACERS, Numerals
from sigmaspace.tables.columns.units import Unit, unit_of
from sigmaspace.tables.io.arrow import Array, matches, only, pc, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.formulas import SPACE, SYMBOL
from sigmaspace.tables.io.gap_marks import GAPS

QUALIFIER = r"(?:[<>]=?|[≤≥~≈]|(?i:about|approx\.?|ca\.|under|over|less than|more than|up to))"
MINUS = "\u2212"
NUMBER = rf"[-+{MINUS}]?(?:{SYMBOL}{SPACE}?)?-?[.,]?[0-9](?:[0-9.,{SPACERS}]*[0-9])?{EXPONENT}"
#: Up to three words, of which only the last may have a digit, as in m2.
UNIT = r"(?:[\pL\p{Sc}°%‰℃℉/][\pL\p{Sc}°²³/.·-]* ?){1,3}[23]?"
MEASURE = rf"(?P<qualifier>(?:{QUALIFIER} ?)?)(?P<number>{NUMBER})(?P<unit>\+?(?:{SPACE}?{UNIT})?\+?)"
#: Words after a number that make it an address, a time or a rank.
NOT_UNITS = re.compile(
    r"(?i)(.*\b)?(st|nd|rd|th|am|pm|street|road|ave|avenue|lane|way|drive|blvd|rue|via|calle|bis)\b.*"
)
#: These are more often the letter of a house or a seat than an ampere or a billion.
LETTER = re.compile("[A-FHJa-f]")
#: A column of so few different texts is better learnt as categories than converted.
MAX_CATEGORIES = 20
#: Units that do not convert are mistakes in up to this share of the rows, and must not turn the rest into categories.
MAX_STRAY_SHARE = 0.02


def split(texts: Array) -> list[Array]:
    """The qualifier, the number and the unit of each text. They are null for a text of another form."""
    return pc.extract_regex(texts, f"^{MEASURE}$").flatten()


def is_measure(cell: str) -> bool:
    """Whether one cell is a number with a known unit."""
    (unit,) = split(strings([cell]))[2].to_pylist()
    return bool(unit) and unit_of(unit).is_known


def direction_of(qualifier: str) -> int:
    """-1 for an amount that is below its number, as in <5; 1 for one that is above it; and otherwise 0."""
    if re.fullmatch("<|under|less than", word := qualifier.strip().lower()):
        return -1
    return int(bool(re.fullmatch(">|over|more than", word)))


class Measures:
    """A column's texts, in their parts.

    `hint` is as for `Numerals`. A model's column knows its decimal `mark`, and whether m `counts_millions`.
    """

    def __init__(
        self, cells: Cells, hint: str | None = None, mark: str | None = None, counts_millions: bool = False
    ) -> None:
        self.cells = cells
        qualifiers, numbers, spellings = split(only(cells.texts, cells.present))
        self.qualifiers = np.array(qualifiers.fill_null("").to_pylist(), object)
        self.spellings = np.array(spellings.fill_null("").to_pylist(), object)
        origin = replace(cells.origin, mark=lambda: mark) if mark else cells.origin
        self.numerals = Numerals(replace(cells, origin=origin, extract=lambda _: numbers.fill_null("")), hint)
        self.fits = self.numerals.fits
        # An export that joins each number to its unit does so in a gap too, as in "null kg".
        gaps = tuple((gap + spelling).strip() for gap in (*GAPS, "None") for spelling in self.counts)
        self.present = cells.present & ~cells.among(gaps)
        has_thousands = any(re.match(r"(?i)\W*(k|bn)\b", spelling) for spelling in self.counts)
        self.counts_millions = counts_millions or has_thousands or bool(self.numerals.symbol)

    @cached_property
    def counts(self) -> Counter[str]:
        """How many rows have each spelling of a unit."""
        counts: Counter[str] = Counter()
        for spelling, count in zip(self.spellings[self.fits], self.cells.counts[self.fits].tolist(), strict=True):
            counts[spelling] += count
        return counts

    @cached_property
    def units(self) -> dict[str, Unit]:
        """What each spelling means, commonest first."""
        return {spelling: unit_of(spelling, self.counts_millions) for spelling, _ in self.counts.most_common()}

    @cached_property
    def dimensions(self) -> list[str]:
        return list(dict.fromkeys(unit.dimension for unit in self.units.values() if unit.dimension))

    @cached_property
    def qualified(self) -> np.ndarray:
        return (self.qualifiers != "") | np.array(["+" in spelling for spelling in self.spellings], bool)

    def having(self, spellings: list[str]) -> np.ndarray:
        """Which texts are numbers with one of these spellings of a unit."""
        chosen = set(spellings)
        return self.fits & np.array([spelling in chosen for spelling in self.spellings], bool)

    def rows(self, texts: np.ndarray) -> int:
        return int(self.cells.counts[texts].sum())

    @property
    def are_amounts(self) -> bool:
        """Whether most cells are amounts, and not codes, addresses or brackets."""
        if 2 * self.rows(self.fits) <= self.rows(self.present) or matches(self.numerals.body, "0[0-9]+").any():
            return False
        if not any(self.units) and not self.qualified[self.fits].any():
            return False
        return self._has_real_units() and not self._is_better_as_categories()

    def _has_real_units(self) -> bool:
        bare = self.having([spelling for spelling, unit in self.units.items() if not unit.dimension])
        if self.dimensions and 2 * self.rows(bare) > self.rows(self.fits):
            return False  # 500 g among bare numbers may be in another unit than theirs
        has_fractions = matches(self.numerals.body, r".*[.,][0-9]{1,2}|0[.,].*").any()
        if self.numerals.symbol or (has_fractions and len(self.dimensions) < 2):
            return not any(map(NOT_UNITS.fullmatch, self.units))
        if all(LETTER.fullmatch(spelling) for spelling in self.units if spelling) and any(self.units):
            return False
        unknown = [spelling for spelling, unit in self.units.items() if not unit.is_known]
        if unknown and len(self.dimensions) > 1:
            return False
        return all(self._is_like_a_unit(spelling) for spelling in unknown)

    @staticmethod
    def _is_like_a_unit(spelling: str) -> bool:
        """A word that is set apart from its number, and is not a name."""
        word = spelling.strip("+")
        is_name = word.strip().istitle() and not word.endswith("s")
        return word[0].isspace() and not is_name and not NOT_UNITS.fullmatch(word)

    def _is_better_as_categories(self) -> bool:
        distinct = len(self.cells.tally(self.present)[0])
        repeats = 2 * distinct <= self.rows(self.present)
        if len(self.dimensions) > 1:
            return repeats and (distinct <= MAX_CATEGORIES or not self._has_stray_units())
        are_all_qualified = bool(self.qualified[self.fits].all())
        if not repeats or distinct > MAX_CATEGORIES:
            return are_all_qualified and len(set(self.qualifiers[self.fits])) > 1  # brackets
        has_words = bool((self.fits != self.present).any())
        return are_all_qualified or has_words or len(self.units) > 2 or self._may_be_names()

    def _has_stray_units(self) -> bool:
        others = [spelling for spelling, unit in self.units.items() if unit.dimension in self.dimensions[1:]]
        return self.rows(self.having(others)) <= MAX_STRAY_SHARE * self.rows(self.fits)

    def _may_be_names(self) -> bool:
        """Whether the units are as doubtful as those of 4G, 401k, 1990s and 3 Series."""
        has_letter = any(len(spelling) == 1 and spelling.isalpha() for spelling in self.units)
        has_unknown = not all(unit.is_known for unit in self.units.values())
        return not self.numerals.symbol and (has_letter or has_unknown)

    def in_unit(self, base: Unit, allows_bare: bool) -> np.ndarray:
        """Each text's number in the unit `base`, and NaN for a gap. A bare number is in it too, if that is allowed."""
        numbers, remedy = self.numerals.values, "Correct it, or leave it empty."
        self.cells.refuse(self.present & np.isnan(numbers), "which is not an amount", remedy)
        sizes = {spelling: unit.size for spelling, unit in self.units.items() if unit.dimension == base.dimension}
        sizes |= {spelling: base.size for spelling in ("", "+") if allows_bare and base.dimension}
        scales = np.array([sizes.get(spelling, np.nan) for spelling in self.spellings]) / base.size
        scales[numbers == 0] = 1
        self.cells.refuse(
            self.present & np.isnan(scales),
            "whose unit is missing, or does not convert into that of the column",
            f"Write the column in one unit, or pass --type '{self.cells.name}=category' to take each value as a name.",
        )
        converted = [float(f"{value:.12g}") for value in (numbers * scales).tolist()]  # 1.1 * 1000 is not 1100
        return np.where(scales == 1, numbers, converted)

    @cached_property
    def directions(self) -> np.ndarray:
        return np.array(list(map(direction_of, self.qualifiers)))


def find_amounts(cells: Cells, hint: str | None = None) -> Measures | None:
    """The cells as measures, if they are amounts and some are more than numbers or money."""
    if not cells.storage.holds_text:
        return None
    others = cells.texts.filter(cells.present & ~matches(cells.texts, AMOUNT))
    if not matches(others, MEASURE).any():
        return None
    measures = Measures(cells, hint)
    return measures if measures.are_amounts else None
