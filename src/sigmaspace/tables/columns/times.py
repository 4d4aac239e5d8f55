"""Columns of dates and times."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sigmaspace.tables.columns import calendar
from sigmaspace.tables.columns.calendar import DAY, SECOND, Moments
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.io.arrow import Array, matches, only, pa, pc
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.storage import Storage

TICKS = (DAY, *(seconds * SECOND for seconds in (3600, 1800, 900, 300, 60, 1)), 10**5, 10**4, 10**3, 100, 10, 1)
#: The first and the last day that a four-digit year, a two-digit year and a count of nanoseconds can hold.
YEARS = {"%Y": ("0001-01-01", "9999-12-31"), "%y": ("1969-01-01", "2068-12-31"), "ns": ("1678-01-01", "2261-12-31")}
EXAMPLE = np.array(["2024-01-31T13:45:30"], "datetime64[us]").astype(np.int64)
COMPACT = "%Y%m%d"


def read_moments(cells: Cells, preferred: str | None = None) -> Moments | None:
    """The cells by the layout that fits most of them, if any fits half. Days and months that could swap are refused."""
    texts = only(cells.texts, cells.present)
    if preferred and ((moments := Moments(texts, preferred)).fits == cells.present).all():
        return moments
    readings = [Moments(texts, layout) for layout in calendar.layouts_of(texts.drop_null()[:20].to_pylist())]
    readings = [one for one in readings if not re.match(r"%(d\.%m\.%y|m\.)", one.layout) or _is_dotted_date(one)]
    most = max((one.fits.sum() for one in readings), default=0)
    if not most or 2 * most < cells.present.sum():
        return None
    best, *others = (one for one in readings if one.fits.sum() == most)
    if others and (best.fits == cells.present).all() and "." not in best.layout:  # with dots, the day comes first
        order = re.match(r"%-?([dm])\W%-?[dm]", preferred or "")
        if order:
            return next(one for one in (best, *others) if one.layout[1] == order[1])
        flags = [f"--type '{cells.name}={_type_of(one.format())}:{one.format()}'" for one in (best, others[0])]
        cells.refuse(
            best.fits & (best.micros != others[0].micros),
            "which may have the day or the month first, and no cell says which",
            f"Pass {flags[0]} or {flags[1]}, or write the dates like 2024-01-31.",
        )
    return best


def _is_dotted_date(moments: Moments) -> bool:
    """1.2.10 is more often a version."""
    return "%Y" in moments.layout or not any(matches(moments.fields[name], ".").any() for name in "dm")


def _type_of(format: str) -> str:
    has_date, has_time = (re.search(rf"%\W?[{codes}]", format) for codes in ("YymdbB", "HIMS"))
    return "datetime" if has_date and has_time else "date" if has_date else "time"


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
    def of(cls, cells: Cells, moments: Moments) -> Self:
        format, zone = moments.format(), getattr(cells.storage.type, "tz", None) or moments.zone
        type, micros = _type_of(format), moments.in_zone(zone)[moments.fits]
        if not calendar.is_fixed(zone):
            format = re.sub("(%[:#]?z|Z)$", "%:z", format)
        tick = next(tick for tick in TICKS if not (micros % tick).any())
        are_days = type != "time" and tick == DAY
        if not are_days and len(np.unique(micros[:1000])) < 10:  # too few to tell a timetable from chance
            tick = min(tick, SECOND if "%S" in format else 60 * SECOND)
        days = micros.astype("datetime64[us]")
        firsts = (days == days.astype("datetime64[M]")).all()
        monthly = type != "time" and firsts and ("d" not in format or len(np.unique(micros[:1000])) >= 3)
        unit = "month" if monthly else "day" if type == "date" else "second"
        stamp = f"timestamp[us, tz={zone}]" if zone else "timestamp[us]"
        natural = Storage({"date": "date32[day]", "time": "time64[us]", "datetime": stamp}[type])
        storage = replace(cells.storage, categories=None) if cells.storage.declared else natural
        return cls(cells.name, type, cells.gap(cells.present), storage, (), format, unit, tick, zone)

    def __str__(self) -> str:
        return f"{self.type}, as {calendar.spell(EXAMPLE, self.format, self.zone)[0]}"

    @property
    def step(self) -> float:
        return self.tick / SECOND if self.unit == "second" else 1.0

    @property
    def is_numeric(self) -> bool:
        return bool(re.fullmatch("(%[YymdHMS])+", self.format))

    def reading(self, cells: Cells) -> Moments:
        """The cells by the layout that fits them best, or else by this column's. Some may not fit it."""
        return read_moments(cells, self.format) or Moments(cells.texts, self.format)

    def _moments(self, cells: Cells) -> Moments:
        moments = self.reading(cells)
        unlike = (_type_of(moments.layout.replace("%*", "%H")) == "time") != (self.type == "time")
        example = str(self).partition(", as ")[2]
        fault, remedy = f"which is not a {self.type}", f"Write it like {example}, or leave it empty."
        cells.refuse(cells.present & (unlike | ~moments.fits), fault, remedy)
        return moments

    def read(self, cells: Cells) -> np.ndarray:
        micros = self._moments(cells).in_zone(self.zone)
        if self.unit == "second":
            values = micros / SECOND
        else:
            values = micros.astype("datetime64[us]").astype(f"datetime64[{self.unit[0].upper()}]").astype(np.int64)
        return cells.spread(np.where(cells.present, values, np.nan))

    def parse(self, value: object) -> float:
        return super().parse(str(value).replace("T", " ") if isinstance(value, np.datetime64) else value)

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        years = YEARS["%y" if "%y" in self.format else "ns" if "[ns" in self.storage.arrow else "%Y"]
        first, last = (0, 0) if self.type == "time" else np.array(years, "datetime64[D]").astype(np.int64) * DAY
        if self.unit == "month":
            months = values.clip(-1e5, 1e5).round().astype(np.int64).astype("datetime64[M]")
            micros = months.astype("datetime64[us]").astype(np.int64).clip(first, last - 30 * DAY)
        else:
            tick, unit = (DAY, DAY) if self.unit == "day" else (self.tick, SECOND)
            whole, part = np.divmod(values.clip(-4e18 / unit, 4e18 / unit), 1)  # one product would lose a microsecond
            micros = whole.astype(np.int64) * unit + (part * unit).round().astype(np.int64)
            micros = ((micros + tick // 2) // tick * tick).clip(first, last + DAY - tick)
        return calendar.spell(micros, self.format, self.zone)

    def _typed(self, cells: Cells) -> Array:
        type = self.storage.type
        if not pa.types.is_temporal(type):
            return only(cells.texts, cells.present).cast(type)
        micros = calendar.to_utc(self._moments(cells).in_zone(self.zone), self.zone if self.type != "time" else "")
        stamps = pa.array(micros, pa.timestamp("us", getattr(type, "tz", None)), mask=~cells.present)
        return pc.cast(stamps, type, safe=False)

    def _respelt(self, cells: Cells) -> Self:
        theirs = Moment.of(cells, self._moments(cells))
        gap = self.gap if cells.present.all() else theirs.gap
        format = theirs.format
        if self.zone and theirs.zone and theirs.zone != self.zone:  # the values are on this column's clock
            format = re.sub("(Z|UTC|GMT)$", "%:z", format)
        return replace(self, gap=gap, storage=theirs.storage, format=format, zone=self.zone or theirs.zone)
