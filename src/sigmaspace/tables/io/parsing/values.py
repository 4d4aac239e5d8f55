"""Telling a single cell that holds a value from one that holds words."""

import re
import unicodedata
from functools import cache

from sigmaspace.tables.io.parsing.calendar import LAYOUTS, pattern_of
from sigmaspace.tables.io.parsing.numerals import AMOUNT, MINUS, NUMBER_BY_MARK, WIDE_NUMBER


def is_value(cell: str) -> bool:
    """Whether a cell is a number, an amount of money, a date, a time, true or false."""
    if re.fullmatch(WIDE_NUMBER, cell):
        cell = unicodedata.normalize("NFKC", cell)
    if not re.search("[0-9]", cell):
        return cell.lower() in ("true", "false", "inf", "-inf")
    amount = re.fullmatch(AMOUNT, cell.replace(MINUS, "-").removeprefix("'"))
    if amount and any(re.fullmatch(number, amount["body"]) for number in NUMBER_BY_MARK.values()):
        return True
    return is_date_or_time(cell)


def is_date_or_time(cell: str) -> bool:
    return bool(_any_layout().fullmatch(cell))


@cache
def _any_layout() -> re.Pattern[str]:
    """The groups lose their names, which one pattern may not repeat."""
    return re.compile("|".join(re.sub(r"\(\?P<\w+>", "(?:", pattern_of(layout)) for layout in LAYOUTS))
