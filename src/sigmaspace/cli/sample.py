from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import flag
from sigmaspace.errors import printable

SAMPLER = "Sampler (a choice takes options as NAME:option=value,...)"
NOT_FOR_SAMPLING = ("model", "out", "ema", "device", "plugin", "overwrite")


def sample(
    model: flags.ModelSource,
    out: flags.Samples,
    n: Annotated[
        int | None, flag("How many. Default: 16, or all of --noise or --given.", None, "-n", "--count")
    ] = None,
    seed: flags.Seed = 0,
    evals: flags.Evals = None,
    steps: Annotated[int | None, flag("Steps to take, in place of --evals.")] = None,
    noise: Annotated[Path | None, flag("Unit Gaussian starts, as N x C x H x W.", metavar="FILE.npy")] = None,
    paper: Annotated[bool, flag("Use the sampler of the model's paper.", SAMPLER, "--paper")] = False,
    solver: Annotated[str | None, flag(f"{flags.SOLVERS}.", SAMPLER)] = None,
    grid: Annotated[str | None, flag(f"{flags.GRIDS}.", SAMPLER)] = None,
    schedule: Annotated[str | None, flag(f"The clock to step in: {flags.SCHEDULES}.", SAMPLER)] = None,
    sigma_min: Annotated[float | None, flag("The last level before zero.", SAMPLER)] = None,
    sigma_max: Annotated[float | None, flag("The first level.", SAMPLER)] = None,
    eta: Annotated[float | None, flag("Fresh noise in each step: 0 is the ODE, and 1 is ancestral.", SAMPLER)] = None,
    s_churn: Annotated[float | None, flag("Churn, as in EDM's Algorithm 2.", SAMPLER)] = None,
    s_tmin: Annotated[float | None, flag("The lowest level that is churned.", SAMPLER)] = None,
    s_tmax: Annotated[float | None, flag("The highest level that is churned.", SAMPLER)] = None,
    s_noise: Annotated[float | None, flag("A factor on churn's noise. Default: 1.", SAMPLER)] = None,
    clamp: Annotated[bool | None, flag("Hold each clean estimate inside the data's bounds.", SAMPLER)] = None,
    sampler: Annotated[Path | None, flag("A file that tune wrote.", SAMPLER, metavar="FILE")] = None,
    tuned: Annotated[bool, flag("Whether --evals uses a sampler that tune stored with the model.", SAMPLER)] = True,
    ema: flags.Ema = None,
    label: flags.Class = None,
    given: flags.Given = None,
    guidance: flags.Guidance = None,
    guide: flags.Guide = None,
    interval: flags.Interval = None,
    batch: flags.Batch = None,
    compile: flags.Compile = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Sample a model."""
    options = {name: value for name, value in locals().items() if name not in NOT_FOR_SAMPLING}
    from sigmaspace import cluster
    from sigmaspace.data.arrays import read_array
    from sigmaspace.data.writers import write_samples
    from sigmaspace.maths.denoiser import sigma_range_of
    from sigmaspace.progress import Progress
    from sigmaspace.sampling.job import Sampling

    loaded = flags.open_model(model, device, plugin, ema=ema)
    options |= {
        "noise": noise and read_array(noise),
        "guide": guide and flags.open_model(guide, device),
        "schedule": flags.schedule_choice(schedule),
        "grid": flags.grid_choice(grid),
    }
    with Progress("Sampling") as progress:
        sampling = Sampling(loaded, report=progress.update, **options)
        write_samples(sampling.job, out, overwrite, loaded.training_data)
    if cluster.rank():
        return
    print(f"Wrote {len(sampling.seeds):,} samples to {printable(out)}, on {loaded.device} in {sampling.precision}.")
    print(printable(f"Sampler: {sampling.sampler}{f', from {sampling.tuned.path}' if sampling.tuned else ''}."))
    start, top = sampling.sampler.sigma_max, sigma_range_of(loaded.denoiser)[1]
    if sigma_max is None and grid is None and start < top / 2:
        print(f"It starts at sigma {start:.4g}, below the model's top of {top:.4g}. --sigma-max changes that.")
