from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import flag

SAMPLER, GUIDANCE = "Sampler (a choice takes options as NAME:option=value,...)", "Classes and guidance"
NOT_FOR_SAMPLING = ("model", "out", "device", "plugin", "overwrite")


def sample(
    model: flags.ModelSource,
    out: Annotated[Path, flag("A folder for one PNG each, or a .npy, .csv or .png file for all.")],
    n: Annotated[int | None, flag("How many. Default: 16, or all of --noise.", None, "-n", "--count")] = None,
    seed: Annotated[int, flag("Sample i uses this seed plus i. Default: 0.")] = 0,
    evals: Annotated[int | None, flag("The most denoiser calls to spend on each sample.")] = None,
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
    label: Annotated[
        str | None, flag("The class to make. Default: any, as often as in the data.", GUIDANCE, "--class")
    ] = None,
    guidance: Annotated[float | None, flag("The guidance weight; 1 is none.", GUIDANCE)] = None,
    guide: Annotated[
        str | None, flag("A weaker model to guide away from (autoguidance).", GUIDANCE, metavar="MODEL")
    ] = None,
    interval: Annotated[
        tuple[float, float] | None, flag("Guide only between these levels.", GUIDANCE, metavar="LOW HIGH")
    ] = None,
    batch: Annotated[int | None, flag("Samples at a time. It does not change their noise.", "Machine")] = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Sample a model."""
    options = {name: value for name, value in locals().items() if name not in NOT_FOR_SAMPLING}
    from sigmaspace.data.arrays import read_array
    from sigmaspace.data.writers import write_samples
    from sigmaspace.maths.denoiser import sigma_range_of
    from sigmaspace.models.loading import load
    from sigmaspace.models.sampling import Sampling
    from sigmaspace.progress import Progress

    flags.load_plugins(plugin)
    options |= {
        "noise": noise and read_array(noise),
        "guide": guide and load(guide, device=device),
        "schedule": flags.schedule_choice(schedule),
        "grid": flags.grid_choice(grid),
    }
    loaded = load(model, device=device)
    with Progress("Sampling") as progress:
        sampling = Sampling(loaded, report=progress.update, **options)
        write_samples(sampling, loaded.codec, sampling.seeds, out, overwrite)
    print(f"Wrote {len(sampling.seeds):,} samples to {out}, on {loaded.device} in {sampling.precision}.")
    print(f"Sampler: {sampling.sampler}.")
    start, top = sampling.sampler.sigma_max, sigma_range_of(loaded.denoiser)[1]
    if sigma_max is None and grid is None and start < top / 2:
        print(f"It starts at sigma {start:.4g}, below the model's top of {top:.4g}. --sigma-max changes that.")
