from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import argument, flag
from sigmaspace.errors import InputError, printable

KIND = "The edit (with none of these, empty cells are filled in)"
NOT_FOR_SAMPLING = ("model", "data", "out", "mask", "strength", "towards", "ema", "device", "plugin", "overwrite")


def edit(
    model: flags.ModelSource,
    data: Annotated[Path, argument("An image, a folder of them, an array or a CSV file.")],
    out: flags.Samples,
    mask: Annotated[Path | None, flag("Fill in where this image is white, or this array is not zero.", KIND)] = None,
    strength: Annotated[float | None, flag("Make variations: from near 0, slight, to 1, all new.", KIND)] = None,
    towards: Annotated[Path | None, flag("Interpolate from the data to this.", KIND)] = None,
    n: Annotated[int | None, flag("Results for each example. Default: 1, or 8 frames.", None, "-n", "--count")] = None,
    seed: flags.Seed = 0,
    evals: flags.Evals = None,
    ema: flags.Ema = None,
    label: Annotated[str | None, flag("The class to edit as. Default: none.", flags.GUIDANCE, "--class")] = None,
    given: flags.Given = None,
    guidance: flags.Guidance = None,
    batch: flags.Batch = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Fill in images and tables, make variations, or interpolate."""
    options = {name: value for name, value in locals().items() if name not in NOT_FOR_SAMPLING and value is not None}
    if sum(choice is not None for choice in (mask, strength, towards)) > 1:
        raise InputError("Give only one of --mask, --strength and --towards.")
    from sigmaspace.data.arrays import read_array
    from sigmaspace.data.dataset import is_table
    from sigmaspace.data.writers import write_samples
    from sigmaspace.files import is_part_of
    from sigmaspace.progress import Progress
    from sigmaspace.sampling import editing

    loaded = flags.open_model(model, device, plugin, ema=ema)
    # Windows cannot replace a file that is mapped.
    in_place = out.suffix.lower() == ".npy" and data.is_file() and is_part_of(out, data)
    examples = read_array(data).copy() if in_place else data
    with Progress("Editing") as progress:
        options["report"] = progress.update
        if strength is not None:
            job = editing.vary(loaded, examples, strength, **options)
        elif towards is not None:
            job = editing.interpolate(loaded, examples, towards, **options)
        else:
            job = editing.inpaint(loaded, examples, mask, **options)
        write_samples(job, out, overwrite, loaded.training_data, data if is_table(data) and towards is None else None)
    print(f"Wrote {len(job.seeds):,} results to {printable(out)}.")
