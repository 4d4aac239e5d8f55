"""`report`."""

from sigmaspace.reports.report import report

__all__ = ["report"]
