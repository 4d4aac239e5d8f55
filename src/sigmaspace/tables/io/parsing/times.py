"""Reading a column of dates or times, and finding the layout that it is written in."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from sigmaspace.tables.io.arrow import Array, commonest, matches, only, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing.calendar import CODE, FIELDS, MONTHS, layouts_of, pattern_of
from sigmaspace.tables.io.parsing.zones import DAY, HOUR, MINUTE, SECOND, from_utc, offset_of, offset_text

#: So many of a column's first texts decide which layouts are tried on all of it.
EXAMINED_TEXTS = 20


class ParsedTimes:
    """Texts read by one layout.

    Attributes:
        fields: the part of each text that each of the layout's groups matched, by the group's name.
        fits: which texts have the layout, and name a date and a time that exist.
        micros: for those, the time on the wall clock, in microseconds since 1970.
    """

    def __init__(self, texts: Array, layout: str) -> None:
        parts = pc.extract_regex(texts, f"^{pattern_of(layout)}$")
        self.layout = layout
        self.fields: dict[str, Array] = dict(zip([field.name for field in parts.type], parts.flatten(), strict=True))
        self._count = len(texts)
        days, date_exists = self._days()
        time_of_day, time_exists = self._time_of_day()
        self.fits = to_numpy(parts.is_valid()) & date_exists & time_exists
        self.micros = days * DAY + time_of_day

    def _days(self) -> tuple[np.ndarray, np.ndarray]:
        """The days since 1970, and whether each date exists."""
        if "y" in self.fields:
            short_year = self._numbers("y")
            year = short_year + np.where(short_year < 69, 2000, 1900)
        else:
            year = self._numbers("Y", default=1970)
        if "b" in self.fields:
            month = self._meanings("b", _month_number)
        else:
            month = self._numbers("m", default=1)
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (self._numbers("d", default=1) - 1)
        is_in_its_month = days.astype("datetime64[M]") == months
        return days.astype(np.int64), is_in_its_month & (year > 0) & (month >= 1) & (month <= 12)

    def _time_of_day(self) -> tuple[np.ndarray, np.ndarray]:
        """The microseconds since midnight, and whether each time exists."""
        hour = self._numbers("H")
        minute = self._numbers("M")
        second = self._numbers("S")
        is_twelve_hour = self._meanings("p", lambda text: 1)
        is_afternoon = self._meanings("p", lambda text: text.lower() == "pm")
        exists = (hour < np.where(is_twelve_hour, 13, 24)) & (minute < 60) & (second < 60)

        hour = np.where(is_twelve_hour, hour % 12 + 12 * is_afternoon, hour)
        micros = hour * HOUR + minute * MINUTE + second * SECOND
        if self.has("f"):
            fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(self.fields["f"].fill_null(""), 6, "0"), 0, 6)
            micros += to_numpy(fraction.cast(pa.int64()))
        return micros, exists

    def has(self, name: str) -> bool:
        """Whether any text has this field."""
        return name in self.fields and bool(pc.any(pc.not_equal(self.fields[name], "")).as_py())

    def has_single_digits(self, name: str) -> bool:
        return name in self.fields and bool(matches(self.fields[name], ".").any())

    def _given(self, name: str) -> Array:
        """A field, with a null for each text that lacks it."""
        field = self.fields[name]
        return only(field, to_numpy(pc.not_equal(field, "").fill_null(False)))

    def _numbers(self, name: str, default: int = 0) -> np.ndarray:
        if name not in self.fields:
            return np.full(self._count, default)
        return to_numpy(self._given(name).cast(pa.int64()).fill_null(default))

    def _meanings(self, name: str, meaning: Callable[[str], int]) -> np.ndarray:
        """The number that a field means in each text, and 0 in a text that lacks it."""
        if name not in self.fields:
            return np.zeros(self._count, np.int64)
        encoded = self.fields[name].fill_null("").dictionary_encode()
        meanings = [meaning(text) if text else 0 for text in encoded.dictionary.to_pylist()]
        return np.array(meanings, np.int64)[to_numpy(encoded.indices)]

    @cached_property
    def zone(self) -> str:
        """The commonest offset, as +01:00 or UTC. It is empty if there is none."""
        if not self.has("z"):
            return ""
        offset = offset_of(commonest(self._given("z")))
        if offset:
            return offset_text(offset)
        return "UTC"

    def in_zone(self, zone: str) -> np.ndarray:
        """`micros` on the clocks of a zone. Texts that have no offset are taken to be in it already."""
        if not zone or not self.has("z"):
            return self.micros
        local = from_utc(self.micros - self._meanings("z", offset_of), zone)
        return np.where(matches(self.fields["z"], ".+"), local, self.micros)

    def format(self) -> str:
        """The format that writes as these texts are written."""
        format = self.layout
        if "%*" in format:
            format = format.replace("%*", self._clock_format())
        return CODE.sub(lambda code: self._code_as_written(code[0][-1]), format)

    def _clock_format(self) -> str:
        """The parts of a time of day that these texts have."""
        if not self.has("H"):
            return ""
        format = self._text_before("H") + "%H:%M"
        if self.has("S"):
            format += ":%S"
        if self.has("f"):
            format += commonest(self._given("dot")) + "%f"
        if self.has("p"):
            format += self._text_before("p") + "%p"
        if self.has("z"):
            format += self._text_before("z") + "%z"
        return format

    def _text_before(self, name: str) -> str:
        before = self.fields.get(f"before_{name}")
        if before is None:
            return ""
        return commonest(before.filter(self._given(name).is_valid()))

    def _code_as_written(self, letter: str) -> str:
        """The code for a letter, with the padding, the case and the length that these texts give its field."""
        field = self._given(FIELDS[letter].name).drop_null()
        usual = commonest(field[:1000])
        lengths = to_numpy(pc.binary_length(field))
        if letter in "mdHI":
            flag = "" if self._is_padded(letter, field) else "-"
            if letter in "HI" and self.has("p"):
                letter = "I"
            return f"%{flag}{letter}"
        if letter in "bBaA":
            flag = "^" if usual.isupper() else ""
            if (lengths > 3).mean() > 0.5:
                letter = letter.upper()
            else:
                letter = letter.lower()
            return f"%{flag}{letter}"
        if letter == "z" and usual.isalpha():
            return usual
        if letter == "z":
            return {len("+01"): "%#z", len("+0100"): "%z"}.get(len(usual), "%:z")
        if letter in "pP":
            return "%P" if usual.islower() else "%p"
        if letter == "f":
            return f"%{lengths.max()}f"
        return f"%{letter}"

    def _is_padded(self, letter: str, field: Array) -> bool:
        if matches(field, ".").any():
            return False
        if letter in "HI" or matches(field, "0.").any():
            return True
        # 10 to 31 show nothing, so the rest of the date decides.
        is_in_words = "b" in self.fields and " " in self.layout
        return not (is_in_words or self.has_single_digits("m") or self.has_single_digits("d"))


def _month_number(name: str) -> int:
    return [month[:3] for month in MONTHS].index(name[:3].title()) + 1


def type_of(format: str) -> str:
    """The type of column that a format writes: date, time or datetime."""
    has_date = re.search(r"%\W?[YymdbB]", format)
    has_time = re.search(r"%\W?[HIMS]", format)
    if not has_date:
        return "time"
    return "datetime" if has_time else "date"


def parse_times(cells: Cells, preferred: str | None = None) -> ParsedTimes | None:
    """The cells by the layout that fits most of them, if any fits half. The `preferred` layout is tried first."""
    texts = only(cells.texts, cells.present)
    if preferred:
        times = ParsedTimes(texts, preferred)
        if (times.fits == cells.present).all():
            return times

    examined = texts.drop_null()[:EXAMINED_TEXTS].to_pylist()
    readings = [ParsedTimes(texts, layout) for layout in layouts_of(examined)]
    readings = [times for times in readings if not _may_be_versions(times)]
    best_count = max((times.fits.sum() for times in readings), default=0)
    if not best_count or 2 * best_count < cells.present.sum():
        return None
    tied = [times for times in readings if times.fits.sum() == best_count]
    best = tied[0]
    if len(tied) > 1 and (best.fits == cells.present).all() and "." not in best.layout:  # with dots, the day is first
        return _settle_day_and_month(cells, tied, preferred)
    return best


def _may_be_versions(times: ParsedTimes) -> bool:
    """1.2.10 is more often a version than a date."""
    is_dotted = re.match(r"%[dm]\.%[dm]\.%y", times.layout)
    return bool(is_dotted) and (times.has_single_digits("d") or times.has_single_digits("m"))


def _settle_day_and_month(cells: Cells, tied: list[ParsedTimes], preferred: str | None) -> ParsedTimes:
    """Choose between readings that swap the day and the month. It is an error if they differ and nothing says which."""
    preferred_first = re.match(r"%-?([dm])\W%-?[dm]", preferred or "")
    if preferred_first:
        return next(times for times in tied if times.layout[1] == preferred_first[1])
    first, second, *_ = tied
    flags = [f"--type '{cells.name}={type_of(times.format())}:{times.format()}'" for times in (first, second)]
    cells.refuse(
        first.fits & (first.micros != second.micros),
        "which may have the day or the month first, and no cell says which",
        f"Pass {flags[0]} or {flags[1]}, or write the dates like 2024-01-31.",
    )
    return first
