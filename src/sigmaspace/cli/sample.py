"""The command `sample`."""

from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, Samples, flag, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import COUNT_FLAGS, LoadOptions, OutputOptions
from sigmaspace.options.sampling import JobOptions, PerConditionOptions, RowOptions, SampleOptions, SizeOptions

Count = Annotated[
    int | None,
    flag("How many. Default: 16, or one for each of --noise, --condition or several prompts.", None, *COUNT_FLAGS),
]


@with_flags(JobOptions, PerConditionOptions, RowOptions, SizeOptions, LoadOptions, OutputOptions)
def sample(model: ModelSource, out: Samples, n: Count = None, **options: Any) -> None:
    """Sample a model."""
    from sigmaspace import cluster
    from sigmaspace.api.sampling import describe_sampling, destination_for, plan_samples
    from sigmaspace.cli.seeding import CommandSeed
    from sigmaspace.modality.destinations import owning
    from sigmaspace.progress import Progress
    from sigmaspace.reading.inputs import inputs_of

    loaded = open_model(model, options)
    inputs = inputs_of(SampleOptions, options, loaded)
    destination = destination_for(loaded, out, options.pop("overwrite", False), inputs)
    seed = CommandSeed(loaded, options, destination)
    with Progress("Sampling", options.pop("quiet", False)) as progress:
        planned = plan_samples(loaded, n, options | {"seed": seed.value, "progress": progress.update})
        groups = [plan.pending for plan in planned]
        with owning({destination: groups}):
            seed.announce(destination)
            destination.write(groups)

    if cluster.rank() == 0:
        count = sum(map(len, groups))
        samples = f"{count:,} samples" if count > 1 else "1 sample"
        print(f"Wrote {samples} to {printable(out)}, on {loaded.device} in {planned[0].job.precision}.")
        print(printable("\n".join(describe_sampling(planned[0], options))))
