from pathlib import Path
from typing import Annotated

from sigmaspace.cli import flags
from sigmaspace.cli.flags import flag
from sigmaspace.errors import printable


def export(
    model: flags.ModelSource,
    out: Annotated[Path, flag("A .safetensors model, a .pt2 program for torch.export.load, or a diffusers folder.")],
    precision: Annotated[str, flag("Of the weights: float32 (the default), float16 or bfloat16.")] = "float32",
    ema: flags.Ema = None,
    plugin: flags.Plugins = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a model for inference alone, with or without sigmaspace."""
    from sigmaspace.models import export

    export.export(flags.open_model(model, "cpu", plugin, ema=ema), out, precision=precision, overwrite=overwrite)
    print(f"Wrote {printable(out)}.")
