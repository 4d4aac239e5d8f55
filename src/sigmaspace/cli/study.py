"""`sigmaspace study`."""

from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import argument, flag, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import EncoderOptions, MachineOptions
from sigmaspace.options.scoring import StudyOptions
from sigmaspace.registry import load_plugins


@with_flags(StudyOptions, MachineOptions, EncoderOptions)
def study(
    models: Annotated[
        list[str] | None, argument("A model to study, or several to compare. Default: an exact mixture.")
    ] = None,
    out: Annotated[Path, flag("The folder for the figures and their numbers. Default: study.")] = Path("study"),
    **options: Any,
) -> None:
    """Draw what schedules, solvers and churn do, and compare models. Each figure has its numbers in a CSV file."""
    from sigmaspace.api.loading import load
    from sigmaspace.api.study import study

    load_plugins(options.pop("plugin", None))
    loading = {name: options.pop(name, None) for name in ("device", "autoencoder", "text_encoder")}
    loaded = {name: load(name, **loading) for name in models or ()}
    results = study(loaded or None, out, **options)
    print(f"Wrote a figure and a CSV file in {printable(out)} for each of: {', '.join(results)}.")
