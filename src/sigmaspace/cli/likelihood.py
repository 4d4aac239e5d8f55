import json
from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import DATA, Json, ModelSource, argument, flag, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import LoadOptions, OutputOptions
from sigmaspace.options.scoring import LikelihoodOptions


@with_flags(LikelihoodOptions, LoadOptions, OutputOptions)
def likelihood(
    model: ModelSource,
    data: Annotated[Path, argument(DATA)],
    method: Annotated[str, flag("The method: elbo, the variational bound, or ode. Default: elbo.")] = "elbo",
    out: Annotated[Path | None, flag("Write each example's score to this file.", metavar="FILE.csv")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score data under a model, in bits per dimension."""
    from sigmaspace import cluster
    from sigmaspace.data.csv_writer import write_table
    from sigmaspace.models.destinations import require_output_file
    from sigmaspace.scoring import likelihood

    inputs = [data, options.get("labels"), options.get("condition"), *options.get("plugin", ())]
    loaded, overwrite = open_model(model, options), options.pop("overwrite", False)
    if out:
        require_output_file(out, overwrite, loaded, *inputs)
    result = likelihood.likelihood(loaded, data, method, rank=out is not None, **options)
    if cluster.rank() == 0:
        if out:
            write_table(result.per_example, out)
        print(json.dumps(result.as_json()) if as_json else printable(result))
