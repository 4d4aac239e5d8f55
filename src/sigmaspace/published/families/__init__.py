"""The families of published models. To add one, write a file like `unet2d`, and list its `FAMILY` here."""

from pathlib import Path

from sigmaspace.errors import InputError
from sigmaspace.published.checkpoint import Fetch, PipelineFolder
from sigmaspace.published.families import unet2d
from sigmaspace.published.families.base import ModelParts

#: A pipeline belongs to the first that has all of its components.
FAMILIES = (unet2d.FAMILY,)


def read_published(folder: Path, fetch: Fetch | None = None) -> ModelParts:
    """Read a diffusers pipeline as the arguments of a `Model`. `fetch` downloads its weights into the folder."""
    pipeline = PipelineFolder(folder, fetch)
    for family in FAMILIES:
        if pipeline.components <= family.components:
            return family.read(pipeline)
    unknown = min((pipeline.components - family.components for family in FAMILIES), key=len)
    readable = ", or of ".join(family.description for family in FAMILIES)
    raise InputError(
        f"This {pipeline.pipeline_name} also needs its {', '.join(sorted(unknown))}. "
        f"Only pipelines of {readable} can be read."
    )
