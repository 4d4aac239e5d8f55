"""Reading and writing numbers in a file's own spelling."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sigmaspace.tables.io.arrow import Array, DataType, commonest, matches, only, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.formulas import SPACE, SYMBOL
from sigmaspace.tables.io.storage import as_text

#: From here on, float64 skips integers.
EXACT = 2**53
EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){EXPONENT}"
SPACERS = " \u00a0\u202f'\u2019"
WIDE_NUMBER = "[-+.,\uff0b-\uff0e\uff10-\uff19]+"
OTHER = {".": ",", ",": "."}
#: A number or an amount of money in any spelling, in its parts.
AMOUNT = (
    rf"(?P<open>\(?)(?P<sign>[-+]?) ?(?P<prefix>(?:{SYMBOL}{SPACE}?)?)(?P<inner>[-+(]?)"
    rf"(?P<body>[.,]?[0-9](?:[0-9.,{SPACERS}]*[0-9])?[.,]?{EXPONENT})(?P<suffix>(?:{SPACE}?{SYMBOL})?)(?P<close>[-)]?)"
)
INDIAN = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
#: A number with each decimal mark. Thousands come in threes, or in India's twos before the last three.
SPELT = {
    mark: rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{OTHER[mark]}{SPACERS}][0-9]{{3}})+{grouping})"
    rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+){EXPONENT}"
    for mark, grouping in [(".", f"|{INDIAN}"), (",", "")]
}
#: Countries that put these first write a decimal point.
POINT_SYMBOLS = ("$", "£", "¥", "₹", "US$", "Rs", "Rs.")


@dataclass(frozen=True)
class Style:
    """How a column spells its numbers.

    Attributes:
        least: the fewest decimal places that are written, as in 41.0 or 7.50.
        scientific: "e" or "E" if there is always an exponent. `least` then counts the mantissa's places.
        negative: where the sign goes, with `{}` for the digits and `$` for the prefix.
    """

    mark: str = "."
    group: str = ""
    prefix: str = ""
    suffix: str = ""
    least: int = 0
    scientific: str = ""
    negative: str = "-${}"

    @property
    def symbol(self) -> str:
        return (self.prefix or self.suffix).strip()

    def dress(self, plain: str) -> str:
        """Digits with a decimal point, such as -1234.5, in this style."""
        whole, point, fraction = plain.removeprefix("-").partition(".")
        if self.group and whole.isdigit():
            whole = f"{int(whole):,}".replace(",", self.group)
        digits = whole + (point and self.mark) + fraction + self.suffix
        return self.negative.replace("$", self.prefix).format(digits) if plain[0] == "-" else self.prefix + digits


class Numerals:
    """A column's texts, read as numbers.

    `hint` settles a column such as 1,234 where nothing in the file does. It holds the marks that group thousands.
    """

    def __init__(self, cells: Cells, hint: str | None = None) -> None:
        self.cells, self.hint = cells, hint
        self.body, self.prefix, self.suffix, self.negative = only(cells.texts, cells.present), "", "", "-${}"
        self.plain = matches(self.body, PLAIN)
        self.is_plain = bool((self.plain == cells.present).all())
        if not self.is_plain:
            self.body = _in_ascii(self.body)
            if (matches(self.body, AMOUNT) & ~matches(self.body, f"[-+]?[0-9.,{SPACERS}]+{EXPONENT}")).any():
                self._remove_symbols()

    @property
    def symbol(self) -> str:
        return (self.prefix + self.suffix).strip()

    def _remove_symbols(self) -> None:
        parts = pc.extract_regex(self.body, f"^{AMOUNT}$")
        opening, sign, prefix, inner, body, suffix, closing = parts.flatten()
        symbols = pc.binary_join_element_wise(prefix, suffix, "|")
        self.prefix, _, self.suffix = commonest(only(symbols, ~matches(symbols, r"\|"))).partition("|")
        bare = pc.replace_substring_regex(symbols, rf"{SPACE}|\|", "")
        signs = pc.binary_join_element_wise(opening, sign, "$", inner, "{}", closing, "")
        below = matches(signs, r"(-\$|\$-)\{\}|(\(\$|\$\()\{\}\)|\$\{\}-")
        fits = (below | matches(signs, r"(\+?\$|\$\+)\{\}")) & matches(bare, f"|{_escaped(self.symbol)}")
        if not self.symbol and (matches(closing, r"\)") == self.cells.present).all():
            fits[:] = False  # (1), (2) and (3) are labels
        self.negative = commonest(signs.filter(below)) or self.negative
        self.body = only(pc.binary_join_element_wise(pc.if_else(below, "-", ""), body, ""), fits)

    @cached_property
    def _fits(self) -> dict[str, np.ndarray]:
        return {mark: matches(self.body, pattern) for mark, pattern in SPELT.items()}

    @cached_property
    def shown_mark(self) -> str | None:
        """The decimal mark of the cells that can be read in only one way."""
        if self.is_plain and (self.plain[:100] & ~matches(self.body[:100], SPELT[","])).any():
            return "."
        point, comma = (int((self._fits[mark] & ~self._fits[OTHER[mark]]).sum()) for mark in ".,")
        return None if not point + comma else "." if point >= comma else ","

    @cached_property
    def fits(self) -> np.ndarray:
        """Which texts are numbers. This is known even where the decimal mark is not."""
        if self.is_plain:
            return self.plain
        return self._fits[self.shown_mark or "."]

    @cached_property
    def mark(self) -> str:
        cells, symbol = self.cells, self.symbol
        if not cells.storage.holds_text:
            return "."
        if self.shown_mark:
            return self.shown_mark
        if not (unclear := self.fits & matches(self.body, ".*[.,].*")).any():
            return "."
        seen = "." if "." in self.body[int(unclear.argmax())].as_py() else ","
        hinted = None if self.hint is None else OTHER[seen] if seen in self.hint else seen
        if (symbol or cells.extract) and (known := hinted or ("." if self.prefix.strip() in POINT_SYMBOLS else None)):
            return known
        usual = "." if seen == "." and cells.origin.separator != ";" and symbol in ("", "%") else None
        if not (mark := cells.origin.mark() or usual or hinted):
            cells.refuse(
                unclear,
                "which may be a fraction or a number of thousands, and no cell says which",
                f"Pass --type '{cells.name}=decimal' for a fraction or --type '{cells.name}=integer' for thousands, "
                "or save it with no thousands separator and with other than three decimals.",
            )
        return mark or "."

    @cached_property
    def digits(self) -> Array:
        """Each number with a decimal point and no grouping, and null for other texts."""
        if self.is_plain and self.mark == ".":
            return self.body
        bare = pc.replace_substring_regex(only(self.body, self._fits[self.mark]), f"[{OTHER[self.mark]}{SPACERS}]", "")
        return pc.replace_substring(bare, ",", ".")

    @cached_property
    def values(self) -> np.ndarray:
        """NaN for the texts that are not finite numbers."""
        values = to_numpy(self.digits.cast(pa.float64()))
        return np.where(np.isfinite(values), values, np.nan)

    @property
    def strays(self) -> np.ndarray:
        return self.cells.present & np.isnan(self.values)

    def integers(self) -> list[int | None] | None:
        """The exact numbers, if all are spelt as integers."""
        if (matches(self.digits, r"[-+]?[0-9]+(\.0*)?") != ~np.isnan(self.values)).any():
            return None
        return [None if text is None else int(text.partition(".")[0]) for text in self.digits.to_pylist()]

    def as_integers(self, type: DataType) -> Array:
        if (np.abs(self.values) >= EXACT).any() and (integers := self.integers()):
            return pa.array(integers, type)
        return pa.array(self.values, from_pandas=True).cast(type, safe=False)

    def style(self) -> Style:
        digits = self.digits.drop_null()
        if not len(digits) or not self.cells.storage.holds_text:
            scale = getattr(self.cells.storage.type, "scale", 0)
            return Style(least=1 if pa.types.is_floating(self.cells.storage.type) else max(scale, 0))
        power = to_numpy(pc.find_substring(pc.ascii_lower(digits), "e"))
        point, ends = to_numpy(pc.find_substring(digits, ".")), to_numpy(pc.binary_length(digits))
        places = np.where(point < 0, 0, np.where(power < 0, ends, power) - point - 1)
        normalised = (power >= 0).all() and matches(digits, r"[-+]?[0-9](\.[0-9]*)?[eE].*").all()
        scientific = digits[0].as_py()[power[0]] if normalised else ""
        least = int(places.max() if scientific else np.where(power < 0, places, places.max()).min())
        group = ""
        if not (self.is_plain and self.mark == "."):
            groups = pc.extract_regex(self.body, f"^[-+]?[0-9]+(?P<group>[{OTHER[self.mark]}{SPACERS}])")
            group = commonest(groups.flatten()[0])
        mark = self.mark if (point >= 0).any() or group in OTHER else self.cells.origin.mark() or "."
        return Style(mark, group, self.prefix, self.suffix, least, scientific, self.negative)


def _in_ascii(texts: Array) -> Array:
    """Without the typographic minus sign and the full-width digits of East Asian keyboards."""
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return texts
    texts = pc.replace_substring(texts, "\u2212", "-")
    is_wide = pc.match_substring_regex(texts, f"^{WIDE_NUMBER}$")
    return pc.if_else(is_wide, pc.utf8_normalize(texts, "NFKC"), texts)


def _escaped(symbol: str) -> str:
    return re.sub(r"[$.]", r"\\\g<0>", symbol)


def shown_mark(cells: Cells) -> str | None:
    """The decimal mark that a column of plain numbers shows."""
    if not cells.storage.holds_text:
        return None
    if not pc.any(pc.match_substring_regex(as_text(cells.raw), "[0-9][.,]|[.,][0-9]")).as_py():
        return None
    numerals = Numerals(cells)
    is_plain = not numerals.symbol and (numerals.fits == cells.present).all()
    return numerals.shown_mark if is_plain else None


def precision(values: np.ndarray) -> tuple[int | None, int | None]:
    """The decimal places and the significant digits that hold all these values, or None for full precision."""
    values = np.abs(values[np.isfinite(values) & (values != 0)])
    if (values == values.round()).all():
        return 0, None
    largest = int(np.floor(np.log10(values.max()))) + 1
    places = _fewest(values, np.zeros(len(values)), range(1, min(16 - largest, 23)))
    digits = _fewest(values, -1 - np.floor(np.log10(values)), range(1, 15))
    # Few digits are chance. They are a limit only where they cut some numbers short.
    limited = digits is not None and (places is None or (digits >= 6 and digits < largest + places))
    return places, digits if limited else None


def _fewest(values: np.ndarray, shifts: np.ndarray, counts: range) -> int | None:
    """The first count of digits that leaves nothing over. An error in the last bit, as in 0.1 + 0.2, is no digit."""
    for count in counts:
        for some in (slice(100), slice(None)):
            with np.errstate(all="ignore"):
                scaled = values[some] * 10.0 ** (shifts[some] + count)
                if not (np.abs(scaled - scaled.round()) <= np.minimum(scaled * 4.5e-16, 0.02)).all():
                    break
        else:
            return count
    return None
