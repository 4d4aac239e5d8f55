"""Reporting how much of a job is done."""

from collections.abc import Callable

#: It is called with the fraction of some work that is done.
Report = Callable[[float], object]


def no_report(done: float) -> None:
    pass


def part_of(report: Report, before: float, size: float, total: float) -> Report:
    """The report of a part of the work, which has this `size` and comes after so much of the `total`."""
    return lambda done: report((before + done * size) / total)
