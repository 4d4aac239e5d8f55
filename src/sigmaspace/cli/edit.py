"""The command `edit`."""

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
    is_inpainting = strength is None and towards is None
    if not is_inpainting and options.keys() & {"method", "step_size"}:
        raise InputError("Only inpainting has a method. Remove --method and --step-size.")

    from sigmaspace import cluster
    from sigmaspace.api.sampling import destination_for
    from sigmaspace.cli.seeding import CommandSeed
    from sigmaspace.editing import edits
    from sigmaspace.editing.sizes import groups_to_edit
    from sigmaspace.modality.destinations import owning
    from sigmaspace.progress import Progress
    from sigmaspace.reading.inputs import inputs_of

    loaded = open_model(model, options)
    inputs = inputs_of(InpaintOptions, options, loaded, data, mask, towards)
    destination = destination_for(loaded, out, options.pop("overwrite", False), inputs)
    seed = CommandSeed(loaded, options, destination)
    with Progress("Editing", options.pop("quiet", False)) as progress:
        groups = groups_to_edit(loaded, data, options | {"seed": seed.value, "progress": progress.update})
        if strength is not None:
            results = [edits.sdedit(group.model, group.source, strength, group.options) for group in groups]
        elif towards is not None:
            results = [edits.interpolate(group.model, group.source, towards, group.options) for group in groups]
        else:
            results = [edits.inpaint(group.model, group.source, mask, group.options) for group in groups]
        with owning({destination: results}):
            seed.announce(destination)
            destination.write(results)

    if cluster.rank() == 0:
        print(f"Wrote {sum(map(len, results)):,} results to {printable(out)}.")
