from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, flag, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import LoadOptions
from sigmaspace.options.sampling import SamplerOptions, TuneOptions


@with_flags(TuneOptions, LoadOptions, without=SamplerOptions)
def tune(
    model: ModelSource,
    evals: Annotated[int, flag("The budget of function evaluations (NFE) for each sample.", None, "--evals", "--nfe")],
    out: Annotated[Path | None, flag("Default: with the model, where sample finds it.", metavar="FILE")] = None,
    **options: Any,
) -> None:
    """Fit a sampler to a model and a budget. It needs no data, and leaves the weights alone."""
    from sigmaspace.tuning import tune

    loaded = open_model(model, options)
    result = tune.tune(loaded, evals, out, **options)
    print(printable(f"{result}\nWrote {result.path}."))
