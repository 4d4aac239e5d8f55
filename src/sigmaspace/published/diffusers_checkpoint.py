"""Reading a diffusers checkpoint as a model."""

from pathlib import Path

from sigmaspace.api.model import Model
from sigmaspace.published.checkpoint import Fetch
from sigmaspace.published.checkpoint import is_diffusers_folder as is_diffusers_folder
from sigmaspace.published.families import read_published


def import_diffusers(folder: Path, fetch: Fetch | None = None) -> Model:
    return Model(**read_published(folder, fetch))
