import sys
from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import flag
from sigmaspace.errors import Unfinished, printable

DATA, DESIGN, FITTING = "Data", "Design (a choice takes options as NAME:option=value,...)", "Optimisation"
SAVING = "Saving"
#: EX_TEMPFAIL of sysexits.h: try again.
UNFINISHED = 75


def train(
    data: flags.Data,
    out: Annotated[Path, flag("The run's folder.", metavar="RUN")],
    minutes: Annotated[float | None, flag("The budget in time. Default: the run's own, or else 10.")] = None,
    steps: Annotated[int | None, flag("The budget in steps. One seed then always gives one result.")] = None,
    seed: Annotated[int | None, flag("Default: 0.")] = None,
    init: Annotated[str | None, flag("Fine-tune this model, ours or imported.", metavar="MODEL")] = None,
    labels: flags.Labels = None,
    given: Annotated[Path | None, flag("Paired images of the same names, or a row for each example.", DATA)] = None,
    given_columns: Annotated[str | None, flag("Columns to condition on, with commas between.", DATA)] = None,
    columns: Annotated[str | None, flag("The columns of a table to use. Default: all.", DATA)] = None,
    classes: Annotated[bool | None, flag("Whether sub-folders are classes. Default: they are.", DATA)] = None,
    size: Annotated[str | None, flag("Resize and crop images to a side, or to HEIGHTxWIDTH.", DATA)] = None,
    resample: Annotated[
        str | None, flag("Resize by nearest (label maps), lanczos (pictures) or area. Default: by the data.", DATA)
    ] = None,
    crop: Annotated[str | None, flag("Train on random patches of this side, or HEIGHTxWIDTH.", DATA)] = None,
    channels: Annotated[
        int | None, flag("Read images as 1, 3 or 4 (with alpha). Default: 1 if all are grey.", DATA)
    ] = None,
    flip: Annotated[bool | None, flag("Mirror half of the examples left to right.", DATA, "--flip")] = None,
    augment: Annotated[float | None, flag("The chance of each of EDM's augmentations, such as 0.12.", DATA)] = None,
    holdout: Annotated[float | None, flag("The share not trained on. Default: 0.02, up to 1,000.", DATA)] = None,
    channel_axis: Annotated[str | None, flag("Where an array has its channels: first, last or none.", DATA)] = None,
    mean: Annotated[str | None, flag("In the data's units: one value, or one for each channel.", DATA)] = None,
    std: Annotated[str | None, flag("The standard deviation, likewise.", DATA)] = None,
    bounds: Annotated[
        str | None,
        flag("What samples stay within, such as 0,inf, or none. Default: by the data.", DATA, metavar="LOW,HIGH"),
    ] = None,
    discrete: Annotated[
        bool | None, flag("Whether samples take only the values seen. Default: if there are at most 40.", DATA)
    ] = None,
    recipe: Annotated[str | None, flag("edm (the default), vp, ve, iddpm, flow or vdm.", DESIGN)] = None,
    paper: Annotated[bool | None, flag("Use the paper's constants, not those of the data.", DESIGN, "--paper")] = None,
    schedule: Annotated[str | None, flag(f"{flags.SCHEDULES}. It brings a density and a grid.", DESIGN)] = None,
    preconditioning: Annotated[
        str | None, flag("edm, noise, clean, score, scaled-score, v, flow or flow-to-data.", DESIGN)
    ] = None,
    density: Annotated[str | None, flag("log-normal, log-uniform, uniform or discrete.", DESIGN)] = None,
    weight: Annotated[str | None, flag("edm, snr, min-snr, constant, native or learned.", DESIGN)] = None,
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
    snapshots: Annotated[int | None, flag("Averages kept for sample --ema. Default: 16.", SAVING)] = None,
    save_every: Annotated[int | None, flag("Steps between checkpoints. Default: two minutes' worth.", SAVING)] = None,
    keep: Annotated[int | None, flag("How many of the newest checkpoints to keep. Default: 3.", SAVING)] = None,
    tensorboard: Annotated[bool, flag("Log to RUN/tensorboard too.", SAVING, "--tensorboard")] = False,
    device: flags.Device = None,
    precision: flags.Precision = None,
    compile: flags.Compile = None,
    micro_batch: Annotated[int | None, flag("Examples at a time. Default: what fits in memory.", "Machine")] = None,
    workers: Annotated[int | None, flag("Threads that fetch data. Default: 1.", "Machine")] = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Train a model. The same command again resumes it, and a larger budget extends it.

    Ctrl-C, SIGTERM and SIGUSR1 save the run, and exit with status 75.
    """
    options = dict(locals())
    from sigmaspace.training import launch as train

    flags.load_plugins(options.pop("plugin"))
    options |= {
        "columns": flags.names(columns),
        "given_columns": flags.names(given_columns),
        "mean": flags.numbers(mean, "--mean"),
        "std": flags.numbers(std, "--std"),
        "bounds": [None, None] if bounds == "none" else flags.numbers(bounds, "--bounds"),
        "schedule": flags.schedule_choice(schedule),
        "grid": flags.grid_choice(grid),
    }
    try:
        train.train(**options)
    except Unfinished as stopped:
        print(printable(stopped), file=sys.stderr)
        sys.exit(UNFINISHED)
