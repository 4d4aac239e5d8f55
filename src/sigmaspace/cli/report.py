"""`sigmaspace report`."""

from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import argument, flag, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.scoring import ReportOptions


@with_flags(ReportOptions)
def report(
    run: Annotated[Path, argument("A run, finished or still going.")],
    out: Annotated[Path | None, flag("The page to write. Default: RUN/report.html.", metavar="FILE.html")] = None,
    **options: Any,
) -> None:
    """Write one HTML page about a run: samples, losses, nearest neighbours, measures and settings."""
    from sigmaspace.api.report import report

    page = report(run, out, **options)
    print(f"Open {printable(page)}.")
