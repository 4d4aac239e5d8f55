from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import argument, flag

DATA, DESIGN, FITTING = "Data", "Design (a choice takes options as NAME:option=value,...)", "Optimisation"


def train(
    data: Annotated[Path, argument("A folder of images, a .npy file, or an IDX file, gzipped or not.")],
    out: Annotated[Path, flag("The run's folder.", metavar="RUN")],
    minutes: Annotated[float | None, flag("The budget in time. Default: the run's own, or else 10.")] = None,
    steps: Annotated[int | None, flag("The budget in steps. One seed then always gives one result.")] = None,
    seed: Annotated[int | None, flag("Default: 0.")] = None,
    labels: flags.Labels = None,
    classes: Annotated[bool | None, flag("Whether sub-folders are classes. Default: they are.", DATA)] = None,
    size: Annotated[str | None, flag("Resize and crop images to a side, or to HEIGHTxWIDTH.", DATA)] = None,
    channel_axis: Annotated[str | None, flag("Where an array has its channels: first, last or none.", DATA)] = None,
    mean: Annotated[str | None, flag("In the data's units: one value, or one for each channel.", DATA)] = None,
    std: Annotated[str | None, flag("The standard deviation, likewise.", DATA)] = None,
    recipe: Annotated[str | None, flag("edm (the default), vp, ve, iddpm, flow or vdm.", DESIGN)] = None,
    paper: Annotated[bool | None, flag("Use the paper's constants, not those of the data.", DESIGN, "--paper")] = None,
    schedule: Annotated[str | None, flag(f"{flags.SCHEDULES}. It brings a density and a grid.", DESIGN)] = None,
    preconditioning: Annotated[
        str | None, flag("edm, noise, clean, score, scaled-score, v, flow or flow-to-data.", DESIGN)
    ] = None,
    density: Annotated[str | None, flag("log-normal, log-uniform, uniform or discrete.", DESIGN)] = None,
    weight: Annotated[str | None, flag("edm, snr, min-snr, constant or native.", DESIGN)] = None,
    timesteps: Annotated[int | None, flag("The steps T of vdm's bound. Default: continuous time.", DESIGN)] = None,
    sigma_min: Annotated[float | None, flag("The bottom of the noise range.", DESIGN)] = None,
    sigma_max: Annotated[float | None, flag("The top. Default: from the largest principal component.", DESIGN)] = None,
    solver: Annotated[str | None, flag(f"The model's default solver: {flags.SOLVERS}.", DESIGN)] = None,
    grid: Annotated[str | None, flag(f"The model's default grid: {flags.GRIDS}.", DESIGN)] = None,
    net: Annotated[str | None, flag("unet, dit or mlp, sized to suit unless as in unet:width=64.", DESIGN)] = None,
    batch: Annotated[int | None, flag("Examples in a step.", FITTING)] = None,
    optimiser: Annotated[str | None, flag("muon (the default) or adam.", FITTING)] = None,
    lr: Annotated[float | None, flag("The peak learning rate.", FITTING)] = None,
    ema: Annotated[float | None, flag("The average's width, as a fraction of the run. Default: 0.05.", FITTING)] = None,
    label_dropout: Annotated[float | None, flag("How often a label is hidden. Default: 0.1.", FITTING)] = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    compile: Annotated[bool | None, flag("Use torch.compile. Default: when the budget repays it.", "Machine")] = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Train a model. The same command again resumes it."""
    options = dict(locals())
    from sigmaspace.training import loop

    flags.load_plugins(options.pop("plugin"))
    options |= {
        "mean": flags.numbers(mean, "--mean"),
        "std": flags.numbers(std, "--std"),
        "schedule": flags.schedule_choice(schedule),
        "grid": flags.grid_choice(grid),
    }
    loop.train(**options)
