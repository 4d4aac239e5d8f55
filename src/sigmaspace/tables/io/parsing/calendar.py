"""Formats of dates and times like `strftime`'s, as patterns to read them by and as a way to spell them.

The C library's parser is not used, since it takes 31 February, knows no fractions and differs between systems.
Beside the usual codes, `%-d` has no padding, `%3f` is three digits of a fraction, `%P` is am or pm, `%^b` is JAN,
`%:z` is +01:00 and `%#z` is +01. A *layout* is a format to read by, in which `%*` may stand for any time of day.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, escaped, pa, pc, strings
from sigmaspace.tables.io.parsing.zones import DAY, HOUR, MINUTE, OFFSET, SECOND, from_utc, offset_text, to_utc

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
#: Day 0, which is 1 January 1970, was a Thursday.
WEEKDAYS = "Thursday Friday Saturday Sunday Monday Tuesday Wednesday".split()  # noqa: SIM905

#: A percent sign, an optional flag, and a letter.
CODE = re.compile(r"(%[-^:#1-9]?.)")
SHORT_NUMBER = "[0-9]{1,2}"
MONTH = "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + "|Sept)"
WEEKDAY = "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in WEEKDAYS) + ")"
AM_OR_PM = "[AaPp][Mm]"


class TimeField(NamedTuple):
    """A part of a date or a time: the name of its group in a pattern, and what that group matches."""

    name: str
    pattern: str


#: By the letter of a code.
FIELDS = {
    "Y": TimeField("Y", "[0-9]{4}"),
    "y": TimeField("y", "[0-9]{2}"),
    **{letter: TimeField(letter, SHORT_NUMBER) for letter in "mdMS"},
    **dict.fromkeys("HI", TimeField("H", SHORT_NUMBER)),
    **dict.fromkeys("bB", TimeField("b", MONTH)),
    **dict.fromkeys("aA", TimeField("a", WEEKDAY)),
    **dict.fromkeys("pP", TimeField("p", AM_OR_PM)),
    "f": TimeField("f", "[0-9]{1,9}"),
    "z": TimeField("z", OFFSET),
}
#: Any time of day. The groups `dot` and `before_...` keep its punctuation, so that it can be written alike.
CLOCK = (
    rf"(?P<H>{SHORT_NUMBER}):(?P<M>[0-9]{{2}})(?::(?P<S>[0-9]{{2}})(?:(?P<dot>[.,])(?P<f>[0-9]{{1,9}}))?)?"
    rf"(?:(?P<before_p> ?)(?P<p>{AM_OR_PM}))?(?:(?P<before_z> ?)(?P<z>{OFFSET}))?"
)
YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
YEAR_LAST = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y"),
    *("%d.%m.%Y", "%m.%d.%Y", "%d.%m.%y", "%m.%d.%y"),
)
NAMED = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%d%b%Y", "%d %b, %Y", "%b %d, %Y", "%b %d %Y")
DATES = (
    *YEAR_FIRST,
    *YEAR_LAST,
    *(weekday + date for date in NAMED for weekday in ("", "%a, ", "%a ")),
    "%Y-%b-%d",
    *("%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y"),
)
#: The layouts that are tried, in order of preference. After a date, the time of day may be absent.
LAYOUTS = (*(f"{date}%*" for date in DATES), "%*", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z")


def _parts_of(format: str) -> list[str]:
    """A format's codes and the literal texts between them."""
    return [part for part in CODE.split(format) if part]


@lru_cache(maxsize=256)
def pattern_of(layout: str) -> str:
    """A pattern with a named group for each field of a layout."""
    pieces: list[str] = []
    used = set()
    for part in _parts_of(layout):
        field = FIELDS.get(part[-1])
        if part == "%*" and not pieces:
            pieces.append(CLOCK)
        elif part == "%*":
            pieces.append(f"(?:(?P<before_H>T|,? +){CLOCK})?")
        elif not CODE.fullmatch(part):
            pieces.append(escaped(part))
        elif field and field.name not in used:
            pattern = field.pattern
            if pattern == SHORT_NUMBER and re.search(rf"%[YymdHMS]{part}|{part}%[YymdHMS]", layout):
                pattern = "[0-9]{2}"  # directly beside another number, it must be padded
            pieces.append(f"(?P<{field.name}>{pattern})")
            used.add(field.name)
        else:
            codes = " ".join(f"%{letter}" for letter in FIELDS)
            raise InputError(f"The format '{layout}' cannot use {part} there. Use each of these at most once: {codes}.")
    return "".join(pieces)


def layouts_of(texts: list[str]) -> Iterator[str]:
    """The known layouts that at least half of some texts have."""
    if not any(character.isdigit() for text in texts for character in text):
        return
    for layout in LAYOUTS:
        pattern = re.compile(pattern_of(layout))
        if 2 * sum(bool(pattern.fullmatch(text)) for text in texts) >= len(texts):
            yield layout


def spell(micros: np.ndarray, format: str, zone: str = "") -> Array:
    """Times on the wall clock of `zone`, in microseconds since 1970, as text."""
    clock = _WallClock(micros, zone)
    return pc.binary_join_element_wise(*map(clock.spell, _parts_of(format)), "")


class _WallClock:
    """Times, taken apart into the fields that a format writes."""

    def __init__(self, micros: np.ndarray, zone: str) -> None:
        utc = to_utc(micros, zone)
        micros = from_utc(utc, zone)  # which moves a time that the clocks skipped
        self.offsets = micros - utc
        self.days, self.time_of_day = np.divmod(micros, DAY)
        months = self.days.astype("datetime64[D]").astype("datetime64[M]")
        years, month_indices = np.divmod(months.astype(np.int64), 12)
        hours = self.time_of_day // HOUR
        self.numbers = {
            "Y": years + 1970,
            "y": (years + 70) % 100,
            "m": month_indices + 1,
            "d": self.days - months.astype("datetime64[D]").astype(np.int64) + 1,
            "H": hours,
            "I": (hours - 1) % 12 + 1,
            "M": self.time_of_day // MINUTE % 60,
            "S": self.time_of_day // SECOND % 60,
        }

    def spell(self, part: str) -> Array | str:
        """One code of a format, for each time. Literal text stays as it is."""
        if not CODE.fullmatch(part):
            return part
        flag = part[1:-1]
        letter = part[-1]
        if letter in self.numbers:
            return self._number(letter, flag)
        if letter == "f":
            digits = int(flag or 6)
            nanoseconds = self.time_of_day % SECOND * 1000
            return _padded(nanoseconds // 10 ** (9 - digits), digits)
        if letter == "z":
            offsets, indices = np.unique(self.offsets, return_inverse=True)
            return strings([_offset_as(int(offset), flag) for offset in offsets]).take(indices)
        if letter == "p":
            return strings(["AM", "PM"]).take(self.numbers["H"] // 12)
        if letter == "P":
            return strings(["am", "pm"]).take(self.numbers["H"] // 12)
        if letter in "bB":
            return _names_as(MONTHS, letter, flag).take(self.numbers["m"] - 1)
        return _names_as(WEEKDAYS, letter, flag).take(self.days % 7)

    def _number(self, letter: str, flag: str) -> Array:
        width = 4 if letter == "Y" else 2
        if flag == "-":
            width = 1
        return _padded(self.numbers[letter], width)


def _padded(numbers: np.ndarray, width: int) -> Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def _offset_as(offset: int, flag: str) -> str:
    text = offset_text(offset)
    if flag != ":":
        text = text.replace(":", "")
    if flag == "#":
        text = text.removesuffix("00")
    return text


def _names_as(names: list[str], letter: str, flag: str) -> Array:
    if letter.islower():
        names = [name[:3] for name in names]
    if flag == "^":
        names = [name.upper() for name in names]
    return strings(names)
