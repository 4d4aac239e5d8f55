"""Reading numbers in a file's own spelling."""

from functools import cached_property

import numpy as np

from sigmaspace.tables.io.arrow import Array, DataType, commonest, escaped, matches, only, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.formulas import SPACE, SYMBOL
from sigmaspace.tables.io.parsing.number_style import USUAL_NEGATIVE, NumberStyle
from sigmaspace.tables.io.storage import as_text

#: From here on, float64 skips integers.
MAX_EXACT = 2**53
#: The typographic minus sign.
MINUS = "\u2212"
EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
#: A number as Python writes it.
PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){EXPONENT}"
#: What may group thousands, beside a point or a comma.
SPACERS = " \u00a0\u202f'\u2019"
#: A number in the full-width digits of East Asian keyboards.
WIDE_NUMBER = "[-+.,\uff0b-\uff0e\uff10-\uff19]+"
OTHER_MARK = {".": ",", ",": "."}
#: A number or an amount of money in any spelling, in its parts.
AMOUNT = (
    rf"(?P<open>\(?)(?P<sign>[-+]?) ?(?P<prefix>(?:{SYMBOL}{SPACE}?)?)(?P<inner>[-+(]?)"
    rf"(?P<body>[.,]?[0-9](?:[0-9.,{SPACERS}]*[0-9])?[.,]?{EXPONENT})(?P<suffix>(?:{SPACE}?{SYMBOL})?)(?P<close>[-)]?)"
)
#: Countries that put these first write a decimal point.
POINT_SYMBOLS = ("$", "£", "¥", "₹", "US$", "Rs", "Rs.")


def _number_pattern(mark: str) -> str:
    """A number with this decimal mark. Thousands come in threes, or in India's twos before the last three."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{SPACERS}][0-9]{{3}})+"
    if mark == ".":
        whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    return rf"[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){EXPONENT}"


NUMBER_BY_MARK = {mark: _number_pattern(mark) for mark in ".,"}


class Numerals:
    """A column's texts, read as numbers. Each array has an entry for each of `cells.texts`.

    Args:
        thousands: the marks that group thousands. It settles a column such as 1,234 where nothing in the file does.
        mark: the decimal mark, if it is not to be found from the cells.

    Attributes:
        body: each number with a plain sign and no currency symbol, and null for a gap.
        is_plain: whether every number is spelt as Python would spell it.
        prefix, suffix, negative: as in `NumberStyle`.
    """

    def __init__(self, cells: Cells, thousands: str | None = None, mark: str | None = None) -> None:
        self.cells = cells
        self._thousands = thousands
        self._given_mark = mark
        self.prefix = ""
        self.suffix = ""
        self.negative = USUAL_NEGATIVE
        self.body = only(cells.texts, cells.present)
        self._plain = matches(self.body, PLAIN)
        self.is_plain = bool((self._plain == cells.present).all())
        if not self.is_plain:
            self.body = _in_ascii(self.body)
            is_bare = matches(self.body, f"[-+]?[0-9.,{SPACERS}]+{EXPONENT}")
            if (matches(self.body, AMOUNT) & ~is_bare).any():
                self._remove_symbols()

    @property
    def symbol(self) -> str:
        return (self.prefix + self.suffix).strip()

    def _remove_symbols(self) -> None:
        """Note the commonest currency symbol and form of the sign. A text with another symbol is not a number."""
        opening, sign, prefix, inner, body, suffix, closing = pc.extract_regex(self.body, f"^{AMOUNT}$").flatten()

        symbols = pc.binary_join_element_wise(prefix, suffix, "|")
        self.prefix, _, self.suffix = commonest(only(symbols, ~matches(symbols, r"\|"))).partition("|")
        bare_symbols = pc.replace_substring_regex(symbols, rf"{SPACE}|\|", "")
        has_no_other_symbol = matches(bare_symbols, f"|{escaped(self.symbol)}")

        sign_forms = pc.binary_join_element_wise(opening, sign, "$", inner, "{}", closing, "")
        is_negative = matches(sign_forms, r"(-\$|\$-)\{\}|(\(\$|\$\()\{\}\)|\$\{\}-")
        is_positive = matches(sign_forms, r"(\+?\$|\$\+)\{\}")
        self.negative = commonest(sign_forms.filter(is_negative)) or USUAL_NEGATIVE

        fits = (is_negative | is_positive) & has_no_other_symbol
        if not self.symbol and (matches(closing, r"\)") == self.cells.present).all():
            fits[:] = False  # (1), (2) and (3) are labels
        self.body = only(pc.binary_join_element_wise(pc.if_else(is_negative, "-", ""), body, ""), fits)

    @cached_property
    def _fits_by_mark(self) -> dict[str, np.ndarray]:
        return {mark: matches(self.body, pattern) for mark, pattern in NUMBER_BY_MARK.items()}

    @cached_property
    def shown_mark(self) -> str | None:
        """The decimal mark of the cells that can be read in only one way."""
        if self.is_plain and (self._plain[:100] & ~matches(self.body[:100], NUMBER_BY_MARK[","])).any():
            return "."  # the first cells are enough
        fits = self._fits_by_mark
        points = (fits["."] & ~fits[","]).sum()
        commas = (fits[","] & ~fits["."]).sum()
        if not points and not commas:
            return None
        return "." if points >= commas else ","

    @cached_property
    def fits(self) -> np.ndarray:
        """Which texts are numbers. This is known even where the decimal mark is not."""
        if self.is_plain:
            return self._plain
        return self._fits_by_mark[self.shown_mark or "."]

    @property
    def all_fit(self) -> bool:
        """Whether every text is a number or a gap."""
        return bool((self.fits == self.cells.present).all())

    @cached_property
    def mark(self) -> str:
        """The decimal mark. It is an error if that matters and nothing shows it."""
        if self._given_mark:
            return self._given_mark
        if not self.cells.storage.holds_text:
            return "."
        if self.shown_mark:
            return self.shown_mark
        unclear = self.fits & matches(self.body, ".*[.,].*")
        if not unclear.any():
            return "."

        if "." in self.body[int(unclear.argmax())].as_py():
            written = "."
        else:
            written = ","
        mark = self._mark_from_context(written)
        if mark is None:
            name = self.cells.name
            self.cells.refuse(
                unclear,
                "which may be a fraction or a number of thousands, and no cell says which",
                f"Pass --type '{name}=decimal' for a fraction or --type '{name}=integer' for thousands, "
                "or save it with no thousands separator and with other than three decimals.",
            )
        return mark or "."

    def _mark_from_context(self, written: str) -> str | None:
        """The decimal mark of a column such as 1,234 or 1.234, which has the `written` mark before three digits."""
        hinted = None
        if self._thousands is not None:
            hinted = OTHER_MARK[written] if written in self._thousands else written
        if self.symbol or self.cells.extract:  # an amount is text, which need not follow its file's plain numbers
            if hinted:
                return hinted
            if self.prefix.strip() in POINT_SYMBOLS:
                return "."
        in_other_columns = self.cells.origin.decimal_mark()
        if in_other_columns:
            return in_other_columns
        if written == "." and self.cells.origin.separator != ";" and self.symbol in ("", "%"):
            return "."
        return hinted

    @property
    def _needs_no_rewriting(self) -> bool:
        return self.is_plain and self.mark == "."

    @cached_property
    def digits(self) -> Array:
        """Each number with a decimal point and no grouping, and null for other texts."""
        if self._needs_no_rewriting:
            return self.body
        numbers = only(self.body, self._fits_by_mark[self.mark])
        ungrouped = pc.replace_substring_regex(numbers, f"[{OTHER_MARK[self.mark]}{SPACERS}]", "")
        return pc.replace_substring(ungrouped, ",", ".")

    @cached_property
    def values(self) -> np.ndarray:
        """Each number as float64, with NaN for the texts that are not finite numbers."""
        values = to_numpy(self.digits.cast(pa.float64()))
        return np.where(np.isfinite(values), values, np.nan)

    @property
    def strays(self) -> np.ndarray:
        """Which texts are neither gaps nor finite numbers."""
        return self.cells.present & np.isnan(self.values)

    @property
    def exceeds_float(self) -> bool:
        """Whether any number is so large that float64 would round it as an integer."""
        return bool((np.abs(self.values) >= MAX_EXACT).any())

    def integers(self) -> list[int | None] | None:
        """The exact numbers, with None for a gap, if all are spelt as integers."""
        if (matches(self.digits, r"[-+]?[0-9]+(\.0*)?") != ~np.isnan(self.values)).any():
            return None
        return [None if text is None else int(text.partition(".")[0]) for text in self.digits.to_pylist()]

    def as_integers(self, type: DataType) -> Array:
        integers = self.integers() if self.exceeds_float else None
        if integers:
            return pa.array(integers, type)
        return pa.array(self.values, from_pandas=True).cast(type, safe=False)

    def style(self) -> NumberStyle:
        digits = self.digits.drop_null()
        if not len(digits) or not self.cells.storage.holds_text:
            return NumberStyle(least=_places_of_type(self.cells.storage.type))

        exponents = to_numpy(pc.find_substring(pc.ascii_lower(digits), "e"))  # a position, or -1
        points = to_numpy(pc.find_substring(digits, "."))
        mantissa_ends = np.where(exponents < 0, to_numpy(pc.binary_length(digits)), exponents)
        places = np.where(points < 0, 0, mantissa_ends - points - 1)
        if (exponents >= 0).all() and matches(digits, r"[-+]?[0-9](\.[0-9]*)?[eE].*").all():
            scientific = digits[0].as_py()[exponents[0]]
            min_places = places.max()
        else:
            scientific = ""
            min_places = places[exponents < 0].min(initial=places.max())

        group = self._group()
        if (points >= 0).any() or group in OTHER_MARK:
            mark = self.mark
        else:  # these cells do not show it
            mark = self.cells.origin.decimal_mark() or "."
        return NumberStyle(mark, group, self.prefix, self.suffix, int(min_places), scientific, self.negative)

    def _group(self) -> str:
        """What most often separates thousands."""
        if self._needs_no_rewriting:
            return ""
        pattern = f"^[-+]?[0-9]+(?P<group>[{OTHER_MARK[self.mark]}{SPACERS}])"
        (groups,) = pc.extract_regex(self.body, pattern).flatten()
        return commonest(groups)


def _places_of_type(type: DataType) -> int:
    """The fewest decimal places with which values of an Arrow type are written."""
    if pa.types.is_floating(type):
        return 1
    if pa.types.is_decimal(type):
        return max(type.scale, 0)
    return 0


def _in_ascii(texts: Array) -> Array:
    """The texts with plain minus signs and digits."""
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return texts
    texts = pc.replace_substring(texts, MINUS, "-")
    is_wide = pc.match_substring_regex(texts, f"^{WIDE_NUMBER}$")
    return pc.if_else(is_wide, pc.utf8_normalize(texts, "NFKC"), texts)


def shown_mark(cells: Cells) -> str | None:
    """The decimal mark that a column of plain numbers shows."""
    if not cells.storage.holds_text:
        return None
    if not pc.any(pc.match_substring_regex(as_text(cells.raw), "[0-9][.,]|[.,][0-9]")).as_py():
        return None
    numerals = Numerals(cells)
    if numerals.symbol or not numerals.all_fit:
        return None
    return numerals.shown_mark
