"""Reading and writing dates and times by a format like `strftime`'s.

The C library's parser is not used, since it takes 31 February, knows no fractions and differs between systems.
Beside the usual codes, `%-d` has no padding, `%3f` is three digits of a fraction, `%P` is am or pm, `%^b` is JAN,
`%:z` is +01:00 and `%#z` is +01.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, commonest, matches, only, pa, pc, strings, to_numpy

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
WEEKDAYS = "Thursday Friday Saturday Sunday Monday Tuesday Wednesday".split()  # noqa: SIM905
SECOND, DAY = 10**6, 86_400 * 10**6
CODE = re.compile(r"(%[-^:#1-9]?.)")
TWO = "[0-9]{1,2}"
MONTH = "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + "|Sept)"
WEEKDAY = "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in WEEKDAYS) + ")"
#: Each code's field and pattern.
FIELDS = {
    "Y": ("Y", "[0-9]{4}"),
    "y": ("y", "[0-9]{2}"),
    **{code: (code, TWO) for code in "mdMS"},
    **dict.fromkeys("HI", ("H", TWO)),
    **dict.fromkeys("bB", ("b", MONTH)),
    **dict.fromkeys("aA", ("a", WEEKDAY)),
    **dict.fromkeys("pP", ("p", "[AaPp][Mm]")),
    "f": ("f", "[0-9]{1,9}"),
    "z": ("z", "Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"),
}
#: Any time of day. `Moments.format` says which parts a column uses.
CLOCK = (
    rf"(?P<H>{TWO}):(?P<M>[0-9]{{2}})(?::(?P<S>[0-9]{{2}})(?:(?P<dot>[.,])(?P<f>[0-9]{{1,9}}))?)?"
    rf"(?:(?P<before_p> ?)(?P<p>{FIELDS['p'][1]}))?(?:(?P<before_z> ?)(?P<z>{FIELDS['z'][1]}))?"
)
NAMED = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%d%b%Y", "%d %b, %Y", "%b %d, %Y", "%b %d %Y")
DATES = (
    *(mark.join(["%Y", "%m", "%d"]) for mark in "-/."),
    *(mark.join([*order, year]) for mark in "/-." for year in ("%Y", "%y") for order in (["%d", "%m"], ["%m", "%d"])),
    *(weekday + date for date in NAMED for weekday in ("", "%a, ", "%a ")),
    *("%Y-%b-%d", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y"),
)
#: `%*` is any time of day, which may be absent after a date.
LAYOUTS = (*(f"{date}%*" for date in DATES), "%*", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z")


def pattern_of(format: str) -> str:
    pieces, used = [], set()
    parts = [part for part in CODE.split(format) if part]
    for place, part in enumerate(parts):
        if part == "%*":
            pieces.append(f"(?:(?P<before_H>T|,? +){CLOCK})?" if place else CLOCK)
        elif not CODE.fullmatch(part):
            pieces.append(re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", part))
        elif part[-1] in FIELDS and FIELDS[part[-1]][0] not in used:
            name, pattern = FIELDS[part[-1]]
            packed = pattern == TWO and re.search(rf"%[YymdHMS]{part}|{part}%[YymdHMS]", format)
            pieces.append(f"(?P<{name}>{'[0-9]{2}' if packed else pattern})")
            used.add(name)
        else:
            codes = " ".join(f"%{code}" for code in FIELDS)
            raise InputError(f"The format '{format}' cannot use {part} there. Use each of these at most once: {codes}.")
    return "".join(pieces)


def layouts_of(texts: list[str]) -> Iterator[str]:
    """The known layouts that at least half of some texts have."""
    if any(character.isdigit() for text in texts for character in text):
        for layout in LAYOUTS:
            if 2 * sum(bool(re.fullmatch(pattern_of(layout), text)) for text in texts) >= len(texts):
                yield layout


class Moments:
    """Texts read by one layout. `micros` is the time on the wall clock since 1970, wherever `fits` is true."""

    def __init__(self, texts: Array, layout: str) -> None:
        parts = pc.extract_regex(texts, f"^{pattern_of(layout)}$")
        self.layout, self.fields = layout, dict(zip([field.name for field in parts.type], parts.flatten(), strict=True))
        number, short = self._number, self._number("y")
        year = short + np.where(short < 69, 2000, 1900) if "y" in self.fields else number("Y", 1970)
        month = self._each("b", _month) if "b" in self.fields else number("m", 1)
        day, hour, minute, second = number("d", 1), number("H"), number("M"), number("S")
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        half = self._each("p", lambda text: 1 + (text[0] in "Pp"))
        self.fits = to_numpy(parts.is_valid()) & (days.astype("datetime64[M]") == months) & (year > 0)
        self.fits &= (month >= 1) & (month <= 12) & (hour < np.where(half, 13, 24)) & (minute < 60) & (second < 60)
        hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
        self.micros = days.astype(np.int64) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND
        if self.has("f"):
            fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(self.fields["f"].fill_null(""), 6, "0"), 0, 6)
            self.micros += to_numpy(fraction.cast(pa.int64()))

    def _given(self, name: str) -> Array:
        field = self.fields[name]
        return only(field, to_numpy(pc.not_equal(field, "").fill_null(False)))

    def has(self, name: str) -> bool:
        return name in self.fields and bool(pc.any(pc.not_equal(self.fields[name], "")).as_py())

    def _number(self, name: str, default: int = 0) -> np.ndarray:
        if name not in self.fields:
            return np.full(len(next(iter(self.fields.values()))), default)
        return to_numpy(self._given(name).cast(pa.int64()).fill_null(default))

    def _each(self, name: str, meaning: Callable[[str], int]) -> np.ndarray:
        if name not in self.fields:
            return self._number(name)
        encoded = self.fields[name].fill_null("").dictionary_encode()
        meanings = [meaning(text) if text else 0 for text in encoded.dictionary.to_pylist()]
        return np.array(meanings, np.int64)[to_numpy(encoded.indices)]

    @cached_property
    def zone(self) -> str:
        """The commonest offset, as +01:00 or UTC. It is empty if there is none."""
        if not self.has("z"):
            return ""
        return _offset_text(offset, ":") if (offset := offset_of(commonest(self._given("z")))) else "UTC"

    def in_zone(self, zone: str) -> np.ndarray:
        """`micros` on the clocks of a zone. Texts that have no offset are taken to be in it already."""
        if not zone or not self.has("z"):
            return self.micros
        local = from_utc(self.micros - self._each("z", offset_of), zone)
        return np.where(matches(self.fields["z"], ".+"), local, self.micros)

    def format(self) -> str:
        """The format that writes as these texts are written."""
        clock = ""
        if self.has("H") and "%*" in self.layout:
            clock = self._before("H") + "%H:%M" + (":%S" if self.has("S") else "")
            clock += commonest(self._given("dot")) + "%f" if self.has("f") else ""
            clock += "".join(f"{self._before(name)}%{name}" for name in "pz" if self.has(name))
        return CODE.sub(lambda code: self._refined(code[0][-1]), self.layout.replace("%*", clock))

    def _before(self, name: str) -> str:
        field = self.fields.get(f"before_{name}")
        return "" if field is None else commonest(field.filter(self._given(name).is_valid()))

    def _refined(self, code: str) -> str:
        field = self._given(FIELDS[code][0]).drop_null()
        usual, lengths = commonest(field[:1000]), to_numpy(pc.binary_length(field))
        if code in "mdHI":
            unpadded = (lengths == 1).any()
            if not unpadded and code in "md" and not matches(field, "0.").any():  # 10 to 31 show nothing
                unpadded = any(matches(self.fields[other], ".").any() for other in "md" if other in self.fields)
                unpadded |= "b" in self.fields and " " in self.layout
            return f"%{'-' * bool(unpadded)}{'I' if code in 'HI' and self.has('p') else code}"
        if code in "bBaA":
            return f"%{'^' * usual.isupper()}{code.upper() if (lengths > 3).mean() > 0.5 else code.lower()}"
        if code == "z":
            return usual if usual.isalpha() else {3: "%#z", 5: "%z"}.get(len(usual), "%:z")
        if code in "pP":
            return "%P" if usual.islower() else "%p"
        return f"%{lengths.max()}f" if code == "f" else f"%{code}"


def _month(name: str) -> int:
    return [month[:3] for month in MONTHS].index(name[:3].title()) + 1


def is_fixed(zone: str) -> bool:
    return bool(re.fullmatch(FIELDS["z"][1], zone))


def offset_of(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if zone.startswith("-") else 1) * (int(digits[:2]) * 60 + int(digits[2:])) * 60 * SECOND


def _offset_text(offset: int, colon: str) -> str:
    hours, minutes = divmod(abs(offset) // (60 * SECOND), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}{colon}{minutes:02}"


def to_utc(micros: np.ndarray, zone: str) -> np.ndarray:
    """A time that the clocks skipped becomes the first that they showed afterwards."""
    if not zone or is_fixed(zone):
        return micros - offset_of(zone)
    local = pa.array(micros, pa.timestamp("us"))
    return to_numpy(pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest").cast(pa.int64()))


def from_utc(utc: np.ndarray, zone: str) -> np.ndarray:
    if not zone or is_fixed(zone):
        return utc + offset_of(zone)
    return to_numpy(pc.local_timestamp(pa.array(utc, pa.timestamp("us", zone))).cast(pa.int64()))


def spell(micros: np.ndarray, format: str, zone: str = "") -> Array:
    """Times on the wall clocks of `zone`, as text."""
    utc = to_utc(micros, zone)
    micros = from_utc(utc, zone)
    days, clock = np.divmod(micros, DAY)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.int64), 12)
    hour, day = clock // (3600 * SECOND), days - months.astype("datetime64[D]").astype(np.int64) + 1
    numbers = {"Y": year + 1970, "y": (year + 70) % 100, "m": month + 1, "d": day, "H": hour, "I": (hour - 1) % 12 + 1}
    numbers |= {"M": clock // (60 * SECOND) % 60, "S": clock // SECOND % 60}

    def piece(part: str) -> Array:
        flag, code = part[1:-1], part[-1]
        if not CODE.fullmatch(part):
            return part
        if code in numbers:
            return _padded(numbers[code], 1 if flag == "-" else 4 if code == "Y" else 2)
        if code == "f":
            return _padded(clock % SECOND * 1000 // 10 ** (9 - int(flag or 6)), int(flag or 6))
        if code == "z":
            offsets, which = np.unique(micros - utc, return_inverse=True)
            texts = [_offset_text(int(offset), ":" * (flag == ":")) for offset in offsets]
            return strings([text.removesuffix("00") if flag == "#" else text for text in texts]).take(which)
        if code in "pP":
            return strings(["AM", "PM"] if code == "p" else ["am", "pm"]).take(hour // 12)
        names, which = (MONTHS, month) if code in "bB" else (WEEKDAYS, days % 7)
        names = [name if code.isupper() else name[:3] for name in names]
        return strings([name.upper() if flag == "^" else name for name in names]).take(which)

    return pc.binary_join_element_wise(*(piece(part) for part in CODE.split(format) if part), "")


def _padded(numbers: np.ndarray, width: int) -> Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")
