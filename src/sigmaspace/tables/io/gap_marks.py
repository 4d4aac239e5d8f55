"""The texts that mark a gap in a table."""

import re
from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.io.arrow import Array, escaped, matches, pc, strings, to_numpy

#: A gap in any column, in exactly these letters: "Na" is sodium, and "Nan" is a name.
GAPS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
#: A gap among numbers, dates or booleans, in any letter case.
VALUE_GAPS = (*{gap.lower() for gap in GAPS}, "none", "nat", "n.a.", "n.a", "-nan", "#nv")
SHEET_ERROR = "#[¡¿]?[A-Za-z/0]+[!?]"
#: Also gaps among those: marks with no digit or letter, such as ***, and a spreadsheet's errors in any language.
GAP_MARKS = f"[-\u2013\u2014\u2026.:*#?_/]+|{SHEET_ERROR}"
#: Among these, NA is North America.
REGIONS = "(?i:EMEA|EMEIA|APAC|APJ|APJC|JAPAC|ASPAC|LATAM|LAC|MEA|MENA|ANZ|DACH|EU)"
#: Among these too, unless the column spells North America out.
CONTINENTS = "(?i:Europe|Asia|Asia.Pacific)"
NORTH_AMERICA = r"(?i:(the )?Americas?|N(orth)?.*Americ.*|USA?|United States)"
HEADING_OF_CODES = re.compile("(?i)region|territor|continent|countr|market|geo|zone|ticker|symbol|element")
CODE = "[A-Z]{2,5}"


def is_gap(cell: str) -> bool:
    """Whether a cell among numbers, dates or booleans is a gap."""
    return cell.lower() in VALUE_GAPS or bool(re.fullmatch(GAP_MARKS, cell))


def are_gaps(texts: Array) -> np.ndarray:
    """`is_gap` for a whole column."""
    return to_numpy(pc.is_in(pc.ascii_lower(texts), strings(VALUE_GAPS))) | matches(texts, GAP_MARKS)


def pattern_of_gaps(gaps: Sequence[str]) -> str:
    """A pattern for the gaps that a user named. A number may be spelt in other ways, as -999 is by -999.0."""
    return "|".join(map(_pattern_of_gap, gaps))


def _pattern_of_gap(gap: str) -> str:
    number = re.fullmatch(r"(-?[0-9]+)(?:[.,]([0-9]*?)0*)?", gap)
    if number is None:
        return escaped(gap)
    whole, fraction = number.groups()
    if fraction:
        return f"{whole}[.,]{fraction}0*"
    return f"{whole}(?:[.,]0*)?"


def na_is_a_code(heading: str, others: Array, has_other_gaps: bool) -> bool:
    """Whether NA is a value, such as Namibia or North America, in a column whose other values are these."""
    if not len(others):
        return False
    if matches(others, REGIONS).any():
        return True
    if matches(others, CONTINENTS).any() and not matches(others, NORTH_AMERICA).any():
        return True
    if len(others) > 1 and matches(others, "[A-Z]{2}").all():
        return True
    are_codes = matches(others, CODE).mean() >= 0.5
    return bool(are_codes and (has_other_gaps or HEADING_OF_CODES.search(heading)))
