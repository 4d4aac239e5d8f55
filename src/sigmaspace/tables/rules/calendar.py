"""The parts of a date or a time, in arithmetic that an exported sampler can hold."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 365.2425 * DAY / 12
#: 1970 began on a Thursday, and Monday is day 0 of a week.
FIRST_WEEKDAY = 3
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: The days from 1 March of the year 0 to 1970, and in each 400 years.
DAYS_BEFORE_1970 = 719_468
DAYS_IN_AN_ERA = 146_097


def quotient(x: Tensor, divisor: float) -> Tensor:
    return (x / divisor).floor()


def remainder(x: Tensor, divisor: float) -> Tensor:
    return x - quotient(x, divisor) * divisor


class Date(NamedTuple):
    year: Tensor
    month: Tensor
    day: Tensor


def date_of(seconds: Tensor) -> Date:
    """The Gregorian date. Years are counted from March, so that a leap day ends its year."""
    days = quotient(seconds, DAY) + DAYS_BEFORE_1970
    era = quotient(days, DAYS_IN_AN_ERA)
    day_of_era = days - era * DAYS_IN_AN_ERA
    leap_days = quotient(day_of_era, 1460) - quotient(day_of_era, 36_524) + quotient(day_of_era, 146_096)
    year_of_era = quotient(day_of_era - leap_days, 365)
    since_march = day_of_era - (365 * year_of_era + quotient(year_of_era, 4) - quotient(year_of_era, 100))
    months = quotient(5 * since_march + 2, 153)  # each five months from March have 153 days
    return Date(
        year=400 * era + year_of_era + quotient(months + 2, 12),
        month=remainder(months + 2, 12) + 1,
        day=since_march - quotient(153 * months + 2, 5) + 1,
    )


def weekday(seconds: Tensor) -> Tensor:
    return remainder(quotient(seconds, DAY) + FIRST_WEEKDAY, 7)


def day_of_year(seconds: Tensor) -> Tensor:
    before = date_of(seconds).year - 1
    new_year = 365 * before + quotient(before, 4) - quotient(before, 100) + quotient(before, 400) - 719_162
    return quotient(seconds, DAY) - new_year + 1


def iso_week(seconds: Tensor) -> Tensor:
    """A week belongs to the year of its Thursday."""
    thursday = seconds + (3 - weekday(seconds)) * DAY
    return quotient(day_of_year(thursday) - 1, 7) + 1


def months_since_1970(seconds: Tensor) -> Tensor:
    date = date_of(seconds)
    return 12 * (date.year - 1970) + date.month - 1


class Part(NamedTuple):
    """A function `of` the seconds since 1970, which grows by one in about `length` seconds.

    A length of over a week is whole weeks, so that a time which is moved by it keeps its weekday and its hour.

    Attributes:
        type: the type of column that holds it as it is.
    """

    of: Callable[[Tensor], Tensor]
    length: float
    type: str = "number"


PARTS = {
    "year": Part(lambda seconds: date_of(seconds).year, 52 * WEEK),
    "quarter": Part(lambda seconds: quotient(date_of(seconds).month + 2, 3), 13 * WEEK),
    "month": Part(lambda seconds: date_of(seconds).month, 4 * WEEK),
    "year and month": Part(months_since_1970, 4 * WEEK, "month"),
    "week": Part(iso_week, WEEK),
    "day of the year": Part(day_of_year, DAY),
    "day of the month": Part(lambda seconds: date_of(seconds).day, DAY),
    "day of the week": Part(weekday, DAY),
    "date": Part(lambda seconds: quotient(seconds, DAY), DAY, "date"),
    "hour": Part(lambda seconds: remainder(quotient(seconds, HOUR), 24), HOUR),
    "minute": Part(lambda seconds: remainder(quotient(seconds, MINUTE), 60), MINUTE),
    "time of day": Part(lambda seconds: remainder(seconds, DAY) / DAY, DAY, "time"),
}
