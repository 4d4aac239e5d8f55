import json
from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import argument, flag
from sigmaspace.errors import printable

NOT_FOR_EVALUATING = ("model", "as_json", "ema", "device", "plugin")


def evaluate(
    model: flags.ModelSource,
    data: Annotated[Path, argument("The data that it was trained on.")],
    held_out: Annotated[Path | None, flag("Data that it was not trained on, to compare samples with.")] = None,
    features: flags.Features = None,
    n: Annotated[
        int | None, flag("Default: 1,000, or 5,000 rows; at most half the data.", None, "-n", "--count")
    ] = None,
    as_json: flags.Json = False,
    crop: Annotated[bool, flag("Take patches of large examples, and do not resize them.", None, "--crop")] = False,
    labels: flags.Labels = None,
    seed: flags.Seed = 0,
    evals: flags.Evals = None,
    solver: Annotated[str | None, flag(f"{flags.SOLVERS}.")] = None,
    grid: Annotated[str | None, flag(f"{flags.GRIDS}.")] = None,
    ema: flags.Ema = None,
    given: flags.Given = None,
    guidance: flags.Guidance = None,
    batch: flags.Batch = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
) -> None:
    """Measure how near samples come to real data, and check for memorising."""
    options = {name: value for name, value in locals().items() if name not in NOT_FOR_EVALUATING}
    from sigmaspace.scoring import evaluation

    options["grid"] = flags.grid_choice(grid)
    result = evaluation.evaluate(flags.open_model(model, device, plugin, ema=ema), **options)
    print(json.dumps(result.as_json()) if as_json else printable(result))
