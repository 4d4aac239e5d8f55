from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import flag
from sigmaspace.errors import printable

NOT_FOR_TUNING = ("model", "ema", "device", "plugin")


def tune(
    model: flags.ModelSource,
    evals: Annotated[int, flag("The budget of denoiser calls for each sample.")],
    out: Annotated[Path | None, flag("Default: with the model, where sample finds it.", metavar="FILE")] = None,
    teachers: Annotated[int | None, flag("Converged trajectories to make. Default: what takes minutes.")] = None,
    trials: Annotated[int | None, flag("Sets of noise levels to try. Default: what takes minutes.")] = None,
    seed: Annotated[int, flag("Picks the teachers' noise. Default: 0.")] = 0,
    ema: flags.Ema = None,
    label: flags.Class = None,
    given: flags.Given = None,
    guidance: flags.Guidance = None,
    guide: flags.Guide = None,
    interval: flags.Interval = None,
    batch: flags.Batch = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Fit a sampler to a model and a budget. It needs no data, and leaves the weights alone."""
    options = {name: value for name, value in locals().items() if name not in NOT_FOR_TUNING}
    from sigmaspace.tuning import tune

    loaded = flags.open_model(model, device, plugin, ema=ema)
    options["guide"] = guide and flags.open_model(guide, device)
    result = tune.tune(loaded, **options)
    print(printable(f"{result}\nWrote {result.path}."))
