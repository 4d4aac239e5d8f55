from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, Samples, argument, flag, open_model, with_flags
from sigmaspace.errors import InputError, printable
from sigmaspace.options.common import LoadOptions, OutputOptions
from sigmaspace.options.sampling import InpaintOptions

KIND = "The edit (with none of these, empty cells are imputed)"


@with_flags(InpaintOptions, LoadOptions, OutputOptions)
def edit(
    model: ModelSource,
    data: Annotated[Path, argument("An image, a folder of them, an array or a table.")],
    out: Samples,
    mask: Annotated[Path | None, flag("Inpaint where this image is white, or this array is not zero.", KIND)] = None,
    strength: Annotated[float | None, flag("Make variations by SDEdit: near 0 is slight, and 1 all new.", KIND)] = None,
    towards: Annotated[Path | None, flag("Interpolate from the data to this.", KIND)] = None,
    **options: Any,
) -> None:
    """Inpaint images, impute the cells of a table, make variations (SDEdit), or interpolate."""
    if sum(choice is not None for choice in (mask, strength, towards)) > 1:
        raise InputError("Give only one of --mask, --strength and --towards.")
    if (strength, towards) != (None, None) and options.keys() & {"method", "step_size"}:
        raise InputError("Only inpainting has a method. Remove --method and --step-size.")

    from sigmaspace import cluster
    from sigmaspace.arrays.writers import output_for, owning, write_samples
    from sigmaspace.cli.seeding import Seed
    from sigmaspace.editing import edits as editing
    from sigmaspace.editing.sizes import to_edit
    from sigmaspace.options.inputs import inputs_of
    from sigmaspace.progress import Progress

    loaded = open_model(model, options)
    inputs = inputs_of(InpaintOptions, options, loaded, data, mask, towards)
    output = output_for(out, options.pop("overwrite", False), inputs)
    seed = Seed(loaded, options, output)
    with Progress("Editing", options.pop("quiet", False)) as progress:
        runs = to_edit(loaded, data, options | {"seed": seed.value, "progress": progress.update})
        if strength is not None:
            results = [editing.sdedit(sized, part, strength, **chosen) for sized, part, chosen in runs]
        elif towards is not None:
            results = [editing.interpolate(sized, part, towards, **chosen) for sized, part, chosen in runs]
        else:
            results = [editing.inpaint(sized, part, mask, **chosen) for sized, part, chosen in runs]
        with owning({output: results}):
            seed.announce(output)
            write_samples(results, output)
    if cluster.rank() == 0:
        print(f"Wrote {sum(len(one.seeds) for one in results):,} results to {printable(out)}.")
