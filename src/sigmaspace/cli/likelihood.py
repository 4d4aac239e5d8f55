"""`sigmaspace likelihood`."""

import json
from contextlib import ExitStack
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
    from sigmaspace.api.likelihood import likelihood
    from sigmaspace.files.outputs import owned_file
    from sigmaspace.reading.inputs import inputs_of
    from sigmaspace.tables.io.results import write_table

    loaded = open_model(model, options)
    overwrite = options.pop("overwrite", False)
    with ExitStack() as stack:
        if out:
            inputs = inputs_of(LikelihoodOptions, options, loaded, data)
            stack.enter_context(owned_file(out, overwrite, inputs, cluster.on_rank_zero))
        result = likelihood(loaded, data, method, rank=out is not None, **options)
        if cluster.rank() == 0:
            text = json.dumps(result.as_json()) if as_json else printable(result)
            print(text)
        if out:
            cluster.on_rank_zero(lambda: write_table(result.per_example, out))
