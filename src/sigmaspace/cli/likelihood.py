import json
from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import flag
from sigmaspace.errors import printable

BOUND, ODE = "The bound (what is left out is chosen to make it tightest)", "The ODE"
NOT_FOR_SCORING = ("model", "out", "as_json", "device", "plugin", "overwrite")


def likelihood(
    model: flags.ModelSource,
    data: flags.Data,
    method: Annotated[str, flag("elbo, the variational bound (the default), or ode.")] = "elbo",
    out: Annotated[Path | None, flag("Write each example's score here.", metavar="FILE.csv")] = None,
    as_json: flags.Json = False,
    labels: flags.Labels = None,
    given: flags.Given = None,
    size: flags.Size = None,
    error: Annotated[float, flag("The Monte Carlo error to reach, in bits per dimension. Default: 0.01.")] = 0.01,
    most_draws: Annotated[int | None, flag("The cap for each example. Default: 1024, or 16 for the ODE.")] = None,
    seed: Annotated[int, flag("Default: 0.")] = 0,
    sigma_min: Annotated[float | None, flag("The lower end.")] = None,
    sigma_max: Annotated[float | None, flag("The upper end.")] = None,
    paper: Annotated[bool, flag("DDPM's own bound for a model on a table, or else VDM's.", BOUND, "--paper")] = False,
    steps: Annotated[int | None, flag("The steps T. Default: continuous time.", BOUND)] = None,
    decoder: Annotated[str | None, flag("vdm, which uses no network, or ddpm, a Gaussian round it.", BOUND)] = None,
    decoder_std: Annotated[float | None, flag("That Gaussian's std, in the units of sigma.", BOUND)] = None,
    probes: Annotated[int | None, flag("Random vectors for the trace. Default: exact, or 1.", ODE)] = None,
    tolerance: Annotated[float | None, flag("The adaptive solver's. Default: 0.0001.", ODE)] = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Score data under a model, in bits per dimension."""
    options = {name: value for name, value in locals().items() if name not in NOT_FOR_SCORING}
    from sigmaspace import cluster
    from sigmaspace.data.csv_writer import write_table
    from sigmaspace.models.destinations import require_output_file
    from sigmaspace.scoring import likelihood

    loaded = flags.open_model(model, device, plugin)
    if out:
        require_output_file(out, overwrite, loaded, data, labels, given, *(plugin or ()))
    result = likelihood.likelihood(loaded, rank=out is not None, **options)
    if cluster.rank() == 0:
        if out:
            write_table(result.per_example, out)
        print(json.dumps(result.as_json()) if as_json else printable(result))
