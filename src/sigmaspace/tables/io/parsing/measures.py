"""Reading numbers that have a unit or a qualifier, such as 61.4 kg, 1.2k, <0.5 and 10+."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from sigmaspace.tables.io.arrow import Array, matches, only, pc, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.formulas import SPACE, SYMBOL
from sigmaspace.tables.io.gap_marks import GAPS
from sigmaspace.tables.io.parsing.numerals import AMOUNT, EXPONENT, MINUS, SPACERS, Numerals
from sigmaspace.tables.io.parsing.units import Unit, unit_of

QUALIFIER = r"(?:[<>]=?|[≤≥~≈]|(?i:about|approx\.?|ca\.|under|over|less than|more than|up to))"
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


def _split(texts: Array) -> list[Array]:
    """The qualifier, the number and the unit of each text. They are null for a text of another form."""
    return pc.extract_regex(texts, f"^{MEASURE}$").flatten()


def is_measure(cell: str) -> bool:
    """Whether one cell is a number with a known unit."""
    _, _, units = _split(strings([cell]))
    unit = units[0].as_py()
    return bool(unit) and unit_of(unit).is_known


def _direction_of(qualifier: str) -> int:
    word = qualifier.strip().lower()
    if word in ("<", "under", "less than"):
        return -1
    if word in (">", "over", "more than"):
        return 1
    return 0


class Measures:
    """A column's texts, each split into a qualifier, a number and a unit. Each array has an entry for each text.

    Args:
        thousands: as for `Numerals`.
        mark: the decimal mark, for numbers that do not show their own.
        counts_millions: whether m is known to mean a million, and not a metre.

    Attributes:
        qualifiers: what comes before each number.
        suffixes: what comes after it, which spells its unit.
        fits: which texts have a number.
        present: which texts are not gaps.
    """

    def __init__(
        self, cells: Cells, thousands: str | None = None, mark: str | None = None, counts_millions: bool = False
    ) -> None:
        self.cells = cells
        qualifiers, numbers, suffixes = _split(only(cells.texts, cells.present))
        self.qualifiers = np.array(qualifiers.fill_null("").to_pylist(), object)
        self.suffixes = np.array(suffixes.fill_null("").to_pylist(), object)

        origin = cells.origin
        if mark:
            origin = replace(origin, decimal_mark=lambda: mark)
        self.numerals = Numerals(replace(cells, origin=origin, extract=lambda _: numbers.fill_null("")), thousands)
        self.fits = self.numerals.fits

        # An export that joins each number to its unit does so in a gap too, as in "null kg".
        gaps = tuple((gap + suffix).strip() for gap in (*GAPS, "None") for suffix in self._suffix_counts)
        self.present = cells.present & ~cells.among(gaps)
        has_multipliers = any(re.match(r"(?i)\W*(k|bn)\b", suffix) for suffix in self._suffix_counts)
        self._counts_millions = counts_millions or has_multipliers or bool(self.numerals.symbol)

    @cached_property
    def _suffix_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for suffix, count in zip(self.suffixes[self.fits], self.cells.counts[self.fits].tolist(), strict=True):
            counts[suffix] += count
        return counts

    @cached_property
    def units(self) -> dict[str, Unit]:
        """The unit that each suffix spells, commonest first."""
        return {suffix: unit_of(suffix, self._counts_millions) for suffix, _ in self._suffix_counts.most_common()}

    @property
    def has_suffixes(self) -> bool:
        return any(suffix != "" for suffix in self.units)

    @cached_property
    def dimensions(self) -> list[str]:
        """What the units measure, commonest first."""
        return list(dict.fromkeys(unit.dimension for unit in self.units.values() if unit.dimension))

    @cached_property
    def qualified(self) -> np.ndarray:
        """Which texts are inexact, as <5, ~5 and 5+ are."""
        return (self.qualifiers != "") | np.array(["+" in suffix for suffix in self.suffixes], bool)

    @cached_property
    def directions(self) -> np.ndarray:
        """-1 for an amount that is below its number, as in <5; 1 for one that is above it; and otherwise 0."""
        return np.array([_direction_of(qualifier) for qualifier in self.qualifiers])

    @property
    def all_fit(self) -> bool:
        """Whether every text has a number or is a gap."""
        return bool((self.fits == self.present).all())

    def having(self, suffixes: Iterable[str]) -> np.ndarray:
        """Which texts are numbers with one of these suffixes."""
        chosen = set(suffixes)
        return self.fits & np.array([suffix in chosen for suffix in self.suffixes], bool)

    def count_rows(self, chosen: np.ndarray) -> int:
        """How many rows hold the `chosen` texts."""
        return int(self.cells.counts[chosen].sum())

    def in_unit(self, base: Unit, allows_bare: bool) -> np.ndarray:
        """Each text's number in the unit `base`, and NaN for a gap. A bare number is in it too, if that is allowed."""
        numbers = self.numerals.values
        self.cells.refuse(self.present & np.isnan(numbers), "which is not an amount", "Correct it, or leave it empty.")

        sizes = {suffix: unit.size for suffix, unit in self.units.items() if unit.dimension == base.dimension}
        if allows_bare and base.dimension:
            sizes |= {"": base.size, "+": base.size}
        scales = np.array([sizes.get(suffix, np.nan) for suffix in self.suffixes]) / base.size
        scales[numbers == 0] = 1  # zero is the same in any unit
        self.cells.refuse(
            self.present & np.isnan(scales),
            "whose unit is missing, or does not convert into that of the column",
            f"Write the column in one unit, or pass --type '{self.cells.name}=category' to take each value as a name.",
        )
        converted = [float(f"{value:.12g}") for value in (numbers * scales).tolist()]  # 1.1 * 1000 is not 1100
        return np.where(scales == 1, numbers, converted)


def find_amounts(cells: Cells, thousands: str | None = None) -> Measures | None:
    """The cells as measures, if they are amounts and some are more than numbers or money."""
    if not cells.storage.holds_text:
        return None
    not_numbers = cells.texts.filter(cells.present & ~matches(cells.texts, AMOUNT))
    if not len(not_numbers) or not matches(not_numbers, MEASURE).any():
        return None
    measures = Measures(cells, thousands)
    if _are_amounts(measures):
        return measures
    return None


def _are_amounts(measures: Measures) -> bool:
    """Whether most cells are amounts, and not codes, addresses or brackets."""
    most_fit = 2 * measures.count_rows(measures.fits) > measures.count_rows(measures.present)
    has_leading_zeros = matches(measures.numerals.body, "0[0-9]+").any()
    if not most_fit or has_leading_zeros:
        return False
    if not measures.has_suffixes and not measures.qualified[measures.fits].any():
        return False
    return _has_real_units(measures) and not _is_better_as_categories(measures)


def _has_real_units(measures: Measures) -> bool:
    units = measures.units
    is_bare = measures.having(suffix for suffix, unit in units.items() if not unit.dimension)
    if measures.dimensions and 2 * measures.count_rows(is_bare) > measures.count_rows(measures.fits):
        return False  # 500 g among bare numbers may be in another unit than theirs

    has_fractions = matches(measures.numerals.body, r".*[.,][0-9]{1,2}|0[.,].*").any()
    if measures.numerals.symbol or (has_fractions and len(measures.dimensions) < 2):
        return not any(NOT_UNITS.fullmatch(suffix) for suffix in units)
    if measures.has_suffixes and all(LETTER.fullmatch(suffix) for suffix in units if suffix):
        return False
    unknown = [suffix for suffix, unit in units.items() if not unit.is_known]
    if unknown and len(measures.dimensions) > 1:
        return False
    return all(map(_is_like_a_unit, unknown))


def _is_like_a_unit(suffix: str) -> bool:
    """Whether it is a word that is set apart from its number, and is not a name."""
    word = suffix.strip("+")
    is_name = word.strip().istitle() and not word.endswith("s")
    return word[0].isspace() and not is_name and not NOT_UNITS.fullmatch(word)


def _is_better_as_categories(measures: Measures) -> bool:
    distinct = measures.cells.count_distinct(measures.present)
    repeats = 2 * distinct <= measures.count_rows(measures.present)
    if len(measures.dimensions) > 1:
        return repeats and (distinct <= MAX_CATEGORIES or not _other_dimensions_are_rare(measures))
    are_all_qualified = bool(measures.qualified[measures.fits].all())
    if not repeats or distinct > MAX_CATEGORIES:  # only brackets, such as <=50K and >50K, are then categories
        return are_all_qualified and len(set(measures.qualifiers[measures.fits])) > 1
    return are_all_qualified or not measures.all_fit or len(measures.units) > 2 or _may_be_names(measures)


def _other_dimensions_are_rare(measures: Measures) -> bool:
    others = measures.dimensions[1:]
    is_other = measures.having(suffix for suffix, unit in measures.units.items() if unit.dimension in others)
    return measures.count_rows(is_other) <= MAX_STRAY_SHARE * measures.count_rows(measures.fits)


def _may_be_names(measures: Measures) -> bool:
    """Whether the units are as doubtful as those of 4G, 401k, 1990s and 3 Series."""
    has_letter = any(len(suffix) == 1 and suffix.isalpha() for suffix in measures.units)
    has_unknown = not all(unit.is_known for unit in measures.units.values())
    return not measures.numerals.symbol and (has_letter or has_unknown)
