from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import argument, flag
from sigmaspace.errors import printable


def report(
    run: Annotated[Path, argument("A run, finished or still going.")],
    out: Annotated[Path | None, flag("Default: RUN/report.html.", metavar="FILE.html")] = None,
    data: Annotated[Path | None, flag("The training data, if it has moved.")] = None,
    features: flags.Features = None,
    n: Annotated[int | None, flag("Samples to measure. Default: what takes a minute.", None, "-n", "--count")] = None,
    device: flags.Device = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write one HTML page about a run: samples, losses, nearest neighbours, measures and settings."""
    from sigmaspace.reports import report

    flags.load_plugins(plugin)
    page = report.report(run, out, data=data, features=features, n=n, device=device, overwrite=overwrite)
    print(f"Open {printable(page)}.")
