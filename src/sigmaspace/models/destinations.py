"""Checking, before a long job on a model starts, that its result can be written and will lose nothing."""

from pathlib import Path
from typing import Any

from sigmaspace.core.base_model import BaseModel
from sigmaspace.errors import InputError
from sigmaspace.files import is_part_of, paths_among, refuse_existing, require_folder


def require_output_file(path: Path, overwrite: bool, model: BaseModel, *inputs: Any) -> None:
    """Not even `overwrite` replaces the model, its training data, or those of the job's `inputs` that are paths."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file with --out.")
    if model.samplers and is_part_of(path, model.samplers.with_suffix(".safetensors")):
        raise InputError(f"{path} is the model itself. Choose another place with --out.")
    refuse_existing(path, overwrite, [*model.training_data, *paths_among(*inputs)])
    require_folder(path.parent)
