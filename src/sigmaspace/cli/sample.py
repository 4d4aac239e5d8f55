from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, Samples, flag, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import COUNT_FLAGS, LoadOptions, OutputOptions
from sigmaspace.options.sampling import JobOptions, RowOptions, SizeOptions

Count = Annotated[
    int | None,
    flag("How many. Default: 16, or one for each of --noise, --condition or several prompts.", None, *COUNT_FLAGS),
]


@with_flags(JobOptions, RowOptions, SizeOptions, LoadOptions, OutputOptions)
def sample(model: ModelSource, out: Samples, n: Count = None, **options: Any) -> None:
    """Sample a model."""
    from sigmaspace import cluster
    from sigmaspace.arrays.resized import Resized
    from sigmaspace.arrays.writers import output_for, owning, write_samples
    from sigmaspace.cli.seeding import Seed
    from sigmaspace.editing.sizes import to_sample
    from sigmaspace.maths.denoiser import sigma_range_of
    from sigmaspace.mixture.parts import MixturePrior
    from sigmaspace.model.summary import by
    from sigmaspace.options.inputs import inputs_of
    from sigmaspace.progress import Progress
    from sigmaspace.tables.sampling import rows
    from sigmaspace.tables.sampling.ranges import MAX_CANDIDATES

    loaded = open_model(model, options)
    output = output_for(out, options.pop("overwrite", False), inputs_of(JobOptions, options, loaded))
    seed = Seed(loaded, options, output)
    with Progress("Sampling", options.pop("quiet", False)) as progress:
        runs = to_sample(loaded, n, options | {"seed": seed.value, "progress": progress.update})
        jobs, samples = zip(*(rows.sample(run.model, n, **run.options) for run in runs), strict=True)
        placed = [run.placed(one) for run, one in zip(runs, samples, strict=True)]
        with owning({output: placed}):
            seed.announce(output)
            write_samples(placed, output)
    if cluster.rank():
        return
    job, made = jobs[0], sum(len(one.seeds) for one in jobs)
    count = f"{made:,} samples" if made > 1 else "1 sample"
    print(f"Wrote {count} to {printable(out)}, on {loaded.device} in {job.precision}.")
    print(printable(f"Sampler: {job.sampler}{f', from {job.tuned.path}' if job.tuned else ''}."))
    if isinstance(job.model, Resized):
        tile = by(loaded.codec.shape[1:])
        print(f"The model sees {tile} at a time, so it ran on overlapping tiles, and nothing larger is coherent.")
    if rows.fills_gaps(loaded, options):
        print("--no-gaps doubles that NFE, since a second pass imputes the gaps.")
    if job.guiding.passes > 1:
        print(f"This guidance multiplies that NFE by {job.guiding.passes}.")
    if rows.has_ranges(loaded, options):
        print(f"The first column with a range adds 1 NFE, and each other adds up to {MAX_CANDIDATES}.")
    start, highest = job.sampler.sigma_max, sigma_range_of(loaded.denoiser)[1]
    if loaded.can("denoising") and not options.keys() & {"sigma_max", "grid"} and start < highest / 2:
        begins = "It starts from its mixture" if isinstance(job.model.prior, MixturePrior) else "It starts"
        print(f"{begins} at sigma {start:.4g}, below the model's highest, {highest:.4g}. --sigma-max changes that.")
