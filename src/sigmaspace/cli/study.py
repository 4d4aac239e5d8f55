from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import argument, flag
from sigmaspace.errors import printable

NAMES = "schedules, paths, decay, solvers, rho, loss, terms, steps, quality, churn or drift"


def study(
    models: Annotated[
        list[str] | None, argument("A model to study, or several to compare. Default: an exact mixture.")
    ] = None,
    out: Annotated[Path, flag("The folder for the figures and their numbers. Default: study.")] = Path("study"),
    data: Annotated[Path | None, flag("Real examples, best held out from training.")] = None,
    labels: flags.Labels = None,
    given: flags.Given = None,
    only: Annotated[list[str] | None, flag(f"Run only these: {NAMES}. Separate several with commas.")] = None,
    n: Annotated[
        int | None, flag("Samples for each figure. Default: what takes minutes.", None, "-n", "--count")
    ] = None,
    seed: Annotated[int, flag("Default: 0.")] = 0,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Draw what schedules, solvers and churn do, and compare models. Each figure has its numbers in a CSV file."""
    from sigmaspace.models.loading import load
    from sigmaspace.studies import study

    flags.load_plugins(plugin)
    results = study.study(
        {name: load(name, device=device) for name in models} if models else None,
        out,
        data=data,
        labels=labels,
        given=given,
        only=[name.strip() for text in only or () for name in text.split(",")],
        n=n,
        seed=seed,
        precision=precision,
        overwrite=overwrite,
    )
    print(f"Wrote a figure and a CSV file in {printable(out)} for each of: {', '.join(results)}.")
