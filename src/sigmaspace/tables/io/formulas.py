"""Keeping text from being run as a formula when a spreadsheet opens a CSV file."""

import re

from sigmaspace.tables.io.arrow import Array, matches, pc

#: Text that has apostrophes before its sign gets one more, so that the reader can always remove one.
FORMULA = "(?s:'*[-=+@\t\r].*)"
CURRENCIES = "USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|NZD|HKD|SGD|RUB|TRY|KRW|CZK|HUF|AED"
SYMBOL = rf"(?:(?:R|US|HK|NZ|[ACS])\$|[$€£¥₹₩₽₺₪₫฿¢%]|{CURRENCIES}|kr\.?|zł|Kč|Rs\.?)"
SPACE = "[ \u00a0\u202f]"
UNIT = "[°℃℉µA-Za-z]{1,12}(?:/[A-Za-z]{1,6})?[²³]?"
#: A signed number or amount, and dashes alone, compute nothing.
HARMLESS = (
    f"-+|[+]|-inf|[-+](?:{SYMBOL}{SPACE}?)?[.,]?[0-9]+(?:[.,'\u2019][0-9]*|{SPACE}[0-9]{{3}})*"
    f"(?:[eE][-+]?[0-9]+)?(?:{SPACE}?(?:{SYMBOL}|{UNIT}))?"
)


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    if re.fullmatch(FORMULA, text) and not re.fullmatch(HARMLESS, text):
        return f"'{text}"
    return text


def guarded(texts: Array) -> Array:
    """`guard` for a whole column."""
    is_formula = matches(texts, FORMULA)
    if not is_formula.any():
        return texts
    return pc.if_else(is_formula & ~matches(texts, HARMLESS), pc.binary_join_element_wise("'", texts, ""), texts)


def unguarded(texts: Array) -> Array:
    """The inverse of `guarded`."""
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.if_else(matches(texts, f"'{FORMULA}"), pc.utf8_slice_codeunits(texts, 1), texts)
