"""Flags that several commands share, and the reading of their values."""

import csv
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sigmaspace.errors import InputError
from sigmaspace.registry import load_plugin

if TYPE_CHECKING:
    from sigmaspace.models.model import Model


def flag(help: str, panel: str | None = None, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


def argument(help: str) -> Any:
    return typer.Argument(help=help, show_default=False)


SCHEDULES = "edm, vp, cosine, sub-vp, ve, flow, iddpm, learned, or a .npy or .txt file of betas"
SOLVERS = "euler, heun, rk2, ddim, ddpm, dpmpp-2m, dpmpp-3m, unipc, unipc-3, ipndm, euler-maruyama or adaptive"
GRIDS = "rho, budget, pictures, geometric, uniform, vp, ve, iddpm, or levels such as 80,10,1,0.1"

ModelSource = Annotated[str, argument("A run, a model file, a diffusers folder or a Hub id.")]
Data = Annotated[Path, argument("A folder or zip of images, a TIFF, .npy, .npz, IDX or CSV file.")]
Samples = Annotated[Path, flag("A folder for one image each, or a .npy, .csv or .png file for all.")]
Seed = Annotated[int, flag("Sample i uses this seed plus i. Default: 0.")]
Evals = Annotated[int | None, flag("The most denoiser calls to spend on each sample.")]
Size = Annotated[str | None, flag("Resize and crop images to a side, or to HEIGHTxWIDTH.")]
Features = Annotated[str | None, flag("A DINOv2 id or folder, values, or FILE.py:FUNCTION. Default: by the data.")]
Json = Annotated[bool, flag("Print one JSON object.", None, "--json")]
Device = Annotated[str | None, flag("cuda, mps or cpu. Default: the first that is there.", "Machine")]
Precision = Annotated[str | None, flag("float32, bfloat16 or float16. Default: the quickest.", "Machine")]
Labels = Annotated[Path | None, flag("A CSV, .npy or IDX file with a class for each example.")]
GUIDANCE = "Conditions and guidance"
Class = Annotated[str | None, flag("The class to make. Default: any, as often as in the data.", GUIDANCE, "--class")]
Given = Annotated[Path | None, flag("The paired images, or the rows, to condition on.", GUIDANCE)]
Guidance = Annotated[float | None, flag("The guidance weight; 1 is none.", GUIDANCE)]
Guide = Annotated[str | None, flag("A weaker model to guide away from (autoguidance).", GUIDANCE, metavar="MODEL")]
Interval = Annotated[tuple[float, float] | None, flag("Guide only between these levels.", GUIDANCE, metavar="LOW HIGH")]
Ema = Annotated[float | None, flag("Rebuild a run's average at this width; 0 is the raw weights.", metavar="WIDTH")]
Batch = Annotated[int | None, flag("Samples at a time. It does not change their noise.", "Machine")]
Compile = Annotated[bool | None, flag("Use torch.compile. Default: when the job repays it.", "Machine")]
Overwrite = Annotated[bool, flag("Replace what is already there.", None, "--overwrite")]
Plugins = Annotated[
    list[Path] | None, flag("A Python file that registers schedules, solvers or networks.", None, metavar="FILE.py")
]


def load_plugins(files: list[Path] | None) -> None:
    import sigmaspace.models.loading  # noqa: F401 (the built-in names come first, so that a clash is caught)

    for file in files or ():
        load_plugin(file)


def open_model(source: str, device: str | None, plugins: list[Path] | None = None, **options: Any) -> "Model":
    """The model on this process's own device."""
    from sigmaspace import cluster
    from sigmaspace.devices import find_device
    from sigmaspace.models.loading import load

    load_plugins(plugins)
    return load(source, device=cluster.join(find_device(device)), **options)


def numbers(text: str | None, name: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.replace(",", " ").split()]
    except ValueError as error:
        raise InputError(f"{name} must hold numbers, with commas or spaces between them: {error}.") from error


def names(text: str | None) -> list[str] | None:
    """Names with commas between them, quoted as in a CSV file if they hold one."""
    return None if text is None else [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def schedule_choice(text: str | None) -> str | None:
    """A file stands for the table of the betas in it."""
    if text is None or Path(text).suffix.lower() not in (".npy", ".txt"):
        return text
    from sigmaspace.data.arrays import holds_array, read_array

    file = Path(text)
    betas = (
        read_array(file).ravel().tolist()
        if holds_array(file)
        else numbers(file.read_text("utf-8-sig", "replace"), text)
    )
    return f"table:betas={json.dumps(betas)}"


def grid_choice(text: str | None) -> str | None:
    """Numbers stand for the list of those levels."""
    return f"list:sigmas={json.dumps(numbers(text, '--grid'))}" if text and text[0] in "0123456789." else text
