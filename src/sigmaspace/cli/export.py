from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, flag, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import EncoderOptions, PluginOptions, WeightsOptions
from sigmaspace.options.exporting import ExportOptions


@with_flags(ExportOptions, WeightsOptions, EncoderOptions, PluginOptions)
def export(
    model: ModelSource,
    out: Annotated[
        Path,
        flag("A .safetensors model, an .onnx or .pt2 program, a .npz of a sampler's inputs, or a diffusers folder."),
    ],
    **options: Any,
) -> None:
    """Write a model for inference alone, with or without sigmaspace."""
    from rich.console import Console

    from sigmaspace.exporting import export

    options["device"] = "cpu"
    loaded = open_model(model, options)
    with Console(stderr=True).status("Exporting"):
        export.export(loaded, out, **options)
    print(f"Wrote {printable(out)}.")
