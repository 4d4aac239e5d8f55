from pathlib import Path
from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, flag, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import ExportOptions, PluginOptions, WeightsOptions


@with_flags(ExportOptions, WeightsOptions, PluginOptions)
def export(
    model: ModelSource,
    out: Annotated[Path, flag("A .safetensors model, a .pt2 program for torch.export.load, or a diffusers folder.")],
    **options: Any,
) -> None:
    """Write a model for inference alone, with or without sigmaspace."""
    from sigmaspace.models import export

    options["device"] = "cpu"
    loaded = open_model(model, options)
    export.export(loaded, out, **options)
    print(f"Wrote {printable(out)}.")
