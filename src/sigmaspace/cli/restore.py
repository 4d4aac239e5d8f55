"""The command `restore`."""

from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, Samples, argument, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import LoadOptions, OutputOptions
from sigmaspace.options.restoring import RestoreOptions

WRITTEN = {"out": "the samples", "mean": "the mean", "std": "the standard deviation", "comparison": "a comparison"}


@with_flags(RestoreOptions, LoadOptions, OutputOptions)
def restore(
    model: ModelSource,
    data: Annotated[Path, argument("The measurement: an image, a NIfTI file, a folder of them, or an array [N, ...].")],
    out: Samples,
    **options: Any,
) -> None:
    """Denoise, deblur, enlarge or fill in a measurement of any size, by sampling its posterior."""
    from sigmaspace import cluster
    from sigmaspace.api.sampling import destination_for
    from sigmaspace.cli.seeding import CommandSeed
    from sigmaspace.progress import Progress
    from sigmaspace.restoring.restoration import restore_to_files

    loaded = open_model(model, options)
    seed = CommandSeed(loaded, options, destination_for(loaded, out))
    with Progress("Restoring", options.pop("quiet", False)) as progress:
        chosen = options | {"out": out, "seed": seed.value}
        outputs, reports = restore_to_files(loaded, data, chosen, progress.update, seed.announce)

    if cluster.rank() == 0:
        written = [f"{WRITTEN[name]} to {place}" for name, place in outputs.places.items()]
        print(printable(f"Wrote {', '.join(written)}."))
        print(printable("\n".join(reports)))
