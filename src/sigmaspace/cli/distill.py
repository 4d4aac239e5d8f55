from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import DATA, ModelSource, argument, flag, with_flags
from sigmaspace.cli.train import exiting_if_unfinished
from sigmaspace.options.distilling import DistillOptions


@with_flags(DistillOptions)
def distill(
    model: ModelSource,
    out: Annotated[Path, flag("The run's folder.", metavar="RUN")],
    data: Annotated[str | None, argument(f"{DATA} It may be left out.")] = None,
    **options: Any,
) -> None:
    """Make a model that samples in one or two steps. The same command again resumes it."""
    from sigmaspace.api import distill

    with exiting_if_unfinished():
        distill.distill(model, data, out, **options)
