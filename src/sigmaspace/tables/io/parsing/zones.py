"""Converting between UTC and the wall clock of a zone. All times and offsets are in microseconds.

A zone is a fixed offset such as +01:00 or UTC, a name such as Europe/Paris, or empty for none.
"""

import re

import numpy as np

from sigmaspace.tables.io.arrow import pa, pc, to_numpy

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
OFFSET = "Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"


def is_fixed(zone: str) -> bool:
    return bool(re.fullmatch(OFFSET, zone))


def offset_of(zone: str) -> int:
    """How far a fixed zone is ahead of UTC."""
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    offset = int(digits[:2]) * HOUR + int(digits[2:]) * MINUTE
    if zone.startswith("-"):
        return -offset
    return offset


def offset_text(offset: int) -> str:
    """An offset in the form +01:00."""
    sign = "-" if offset < 0 else "+"
    hours, minutes = divmod(abs(offset) // MINUTE, 60)
    return f"{sign}{hours:02}:{minutes:02}"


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
