"""Columns of dates and times."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.io.arrow import Array, only, pa, pc
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing import calendar
from sigmaspace.tables.io.parsing.times import ParsedTimes, parse_times, type_of
from sigmaspace.tables.io.parsing.zones import DAY, HOUR, MINUTE, SECOND, is_fixed, to_utc
from sigmaspace.tables.io.storage import StoredType

#: The steps that times may come in, in microseconds, from the coarsest.
TICKS = (DAY, HOUR, 30 * MINUTE, 15 * MINUTE, 5 * MINUTE, MINUTE, SECOND, 10**5, 10**4, 10**3, 100, 10, 1)
#: With fewer different times, a coarse step may be chance, and not a timetable.
MIN_TIMES_FOR_A_TICK = 10
MIN_DATES_FOR_MONTHS = 3
#: The first and the last day that each way to write or to store a date can hold.
FOUR_DIGIT_YEARS = ("0001-01-01", "9999-12-31")
TWO_DIGIT_YEARS = ("1969-01-01", "2068-12-31")
NANOSECOND_YEARS = ("1678-01-01", "2261-12-31")
EXAMPLE = np.array(["2024-01-31T13:45:30"], "datetime64[us]").astype(np.int64)


@dataclass(frozen=True)
class Moment(Column):
    """Values count `unit`s since 1970, or since midnight, on the wall clock.

    Attributes:
        format: as `calendar` takes it.
        unit: month, day or second.
        tick: the microseconds between neighbouring times.
        zone: that of the clock, if the column has one.
    """

    format: str = "%Y-%m-%d"
    unit: str = "day"
    tick: int = DAY
    zone: str = ""

    @classmethod
    def of(cls, cells: Cells, times: ParsedTimes) -> Self:
        format = times.format()
        type = type_of(format)
        zone = _zone_of(cells.storage) or times.zone
        if not is_fixed(zone):  # its offset changes with the seasons
            format = re.sub("(%[:#]?z|Z)$", "%:z", format)
        micros = times.in_zone(zone)[times.fits]
        if cells.storage.declared:
            storage = cells.storage.without_categories()
        else:
            storage = _natural_storage(type, zone)
        return cls(
            cells.name,
            type,
            cells.usual_gap(cells.present),
            storage,
            format=format,
            unit=_unit_of(micros, type, format),
            tick=_tick_of(micros, type, format),
            zone=zone,
        )

    def __str__(self) -> str:
        return f"{self.type}, as {self._example}"

    @property
    def _example(self) -> str:
        return calendar.spell(EXAMPLE, self.format, self.zone)[0].as_py()

    @property
    def step(self) -> float:
        if self.unit == "second":
            return self.tick / SECOND
        return 1.0

    @property
    def is_numeric(self) -> bool:
        return bool(re.fullmatch("(%[YymdHMS])+", self.format))

    def reading(self, cells: Cells) -> ParsedTimes:
        """The cells by the layout that fits them best, or else by this column's. Some may not fit it."""
        return parse_times(cells, self.format) or ParsedTimes(cells.texts, self.format)

    def _parsed(self, cells: Cells) -> ParsedTimes:
        """`reading`, for cells that must all fit."""
        times = self.reading(cells)
        has_no_date = type_of(times.layout) == "time"
        is_other_type = has_no_date != (self.type == "time")
        cells.refuse(
            cells.present & (is_other_type | ~times.fits),
            f"which is not a {self.type}",
            f"Write it like {self._example}, or leave it empty.",
        )
        return times

    def read(self, cells: Cells) -> np.ndarray:
        micros = self._parsed(cells).in_zone(self.zone)
        if self.unit == "second":
            values = micros / SECOND
        elif self.unit == "day":
            values = micros // DAY
        else:
            values = micros.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
        return cells.spread(np.where(cells.present, values, np.nan))

    def parse(self, value: object) -> float:
        if isinstance(value, np.datetime64):
            value = str(value).replace("T", " ")
        return super().parse(value)

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        first_day, last_day = self._day_range()
        if self.unit == "month":
            months = values.clip(-1e5, 1e5).round().astype(np.int64).astype("datetime64[M]")
            micros = months.astype("datetime64[us]").astype(np.int64).clip(first_day, last_day - 30 * DAY)
        elif self.unit == "day":
            micros = _rounded_micros(values, DAY, DAY).clip(first_day, last_day)
        else:
            micros = _rounded_micros(values, SECOND, self.tick).clip(first_day, last_day + DAY - self.tick)
        return calendar.spell(micros, self.format, self.zone)

    def _day_range(self) -> np.ndarray:
        """The starts of the first and of the last day that the column can hold, in microseconds."""
        if self.type == "time":
            return np.zeros(2, np.int64)
        if "%y" in self.format:
            days = TWO_DIGIT_YEARS
        elif "[ns" in self.storage.arrow:
            days = NANOSECOND_YEARS
        else:
            days = FOUR_DIGIT_YEARS
        return np.array(days, "datetime64[D]").astype(np.int64) * DAY

    def _typed(self, cells: Cells) -> Array:
        if not pa.types.is_temporal(self.storage.type):
            return only(cells.texts, cells.present).cast(self.storage.type)
        micros = self._parsed(cells).in_zone(self.zone)
        if self.type != "time":
            micros = to_utc(micros, self.zone)
        timestamps = pa.array(micros, pa.timestamp("us", _zone_of(self.storage)), mask=~cells.present)
        return pc.cast(timestamps, self.storage.type, safe=False)

    def _respelt(self, cells: Cells) -> Self:
        theirs = Moment.of(cells, self._parsed(cells))
        format = theirs.format
        if self.zone and theirs.zone and theirs.zone != self.zone:  # the values are on this column's clock
            format = re.sub("(Z|UTC|GMT)$", "%:z", format)
        column = replace(self, storage=theirs.storage, format=format, zone=self.zone or theirs.zone)
        return column._with_gap_of(cells, cells.present)


def _zone_of(storage: StoredType) -> str | None:
    if pa.types.is_timestamp(storage.type):
        return storage.type.tz
    return None


def _natural_storage(type: str, zone: str) -> StoredType:
    if type == "date":
        return StoredType("date32[day]")
    if type == "time":
        return StoredType("time64[us]")
    if zone:
        return StoredType(f"timestamp[us, tz={zone}]")
    return StoredType("timestamp[us]")


def _count_distinct(micros: np.ndarray) -> int:
    return len(np.unique(micros[:1000]))


def _tick_of(micros: np.ndarray, type: str, format: str) -> int:
    """The coarsest step of which every time is a multiple."""
    tick = next(tick for tick in TICKS if not (micros % tick).any())
    are_whole_days = type != "time" and tick == DAY
    if are_whole_days or _count_distinct(micros) >= MIN_TIMES_FOR_A_TICK:
        return tick
    last_written_field = SECOND if "%S" in format else MINUTE
    return min(tick, last_written_field)


def _unit_of(micros: np.ndarray, type: str, format: str) -> str:
    if type == "time":
        return "second"
    times = micros.astype("datetime64[us]")
    all_start_a_month = (times == times.astype("datetime64[M]")).all()
    if all_start_a_month and ("d" not in format or _count_distinct(micros) >= MIN_DATES_FOR_MONTHS):
        return "month"
    if type == "date":
        return "day"
    return "second"


def _rounded_micros(values: np.ndarray, unit: int, tick: int) -> np.ndarray:
    """Counts of `unit` microseconds, as the nearest multiples of `tick` microseconds."""
    values = values.clip(-4e18 / unit, 4e18 / unit)  # within int64
    whole, fraction = np.divmod(values, 1)  # one product would lose a microsecond
    micros = whole.astype(np.int64) * unit + (fraction * unit).round().astype(np.int64)
    return (micros + tick // 2) // tick * tick
