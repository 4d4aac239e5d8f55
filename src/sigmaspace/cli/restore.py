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
    from sigmaspace.arrays.writers import output_for
    from sigmaspace.cli.seeding import Seed
    from sigmaspace.progress import Progress
    from sigmaspace.restoring.restoration import restore_to_files

    loaded = open_model(model, options)
    seed = Seed(loaded, options, output_for(out, False, []))
    with Progress("Restoring", options.pop("quiet", False)) as progress:
        chosen = options | {"out": out, "seed": seed.value}
        outputs, reports = restore_to_files(loaded, data, chosen, progress.update, seed.announce)
    if not cluster.rank():
        print(printable(f"Wrote {', '.join(f'{WRITTEN[name]} to {place}' for name, place in outputs.places.items())}."))
        print(printable("\n".join(reports)))
