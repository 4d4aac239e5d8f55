"""Refusing the options of reading that this data has no use for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sigmaspace.arrays.folders import LIST_ENDINGS
from sigmaspace.data.conditioners.base import TEXT, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.errors import InputError
from sigmaspace.files import paths_among
from sigmaspace.tables.io.sources import TEXT_ENDINGS


def require_used(asked: Mapping[str, Any], data: Dataset, inputs: Iterable[Any]) -> None:
    """`inputs` are what the data, its labels and its conditions were read from."""
    asked = {name: value for name, value in asked.items() if value is not None}
    has_images = any(part.form == "images" for part in (data, *data.conditions.values()))
    if "resample" in asked and not has_images:
        raise InputError("Only image files are resized. Remove --resample.")
    if "channel_axis" in asked and data.form in ("images", "volumes"):
        raise InputError("Images and scans say where their channels are. Remove --channel-axis.")
    if asked.get("gaps") and not any(part.form == "table" for part in (data, *data.conditions.values())):
        raise InputError("Only a table has text that marks a gap. Remove --gap.")
    if "min_count" in asked and not data.schema:
        raise InputError("Only a table whose columns have types has rare values to protect. Remove --min-count.")
    if "encoding" in asked and not _has_caption_files(data) and not any(map(_is_text, paths_among(*inputs))):
        raise InputError("No text file is read, so there is nothing to decode. Remove --encoding.")
    if "masks" in asked and not (data.layout and data.layout.has_masks):
        flag = "--masks" if asked["masks"] else "--no-masks"
        raise InputError(f"The data has no masks, such as NAME-masklabel.png. Remove {flag}.")
    if asked.get("holdout") and data.held_out is not None:
        raise InputError("The data has its own validation split. Remove --holdout, or give the training split alone.")
    if "classes" in asked:
        _require_classes(asked["classes"], data)


def _require_classes(wanted: bool, data: Dataset) -> None:
    has_vectors = data.form == "images" and UNNAMED in data.conditions and data.conditions[UNNAMED].form == "array"
    if wanted and data.labels is None and not has_vectors:
        raise InputError("The data has no classes. Give them with --labels, or as sub-folders, or remove --classes.")
    if not wanted and data.form in ("table", "array"):
        raise InputError("A table or an array has no classes of its own to ignore. Remove --no-classes.")


def _has_caption_files(data: Dataset) -> bool:
    return data.form == "images" and TEXT in data.conditions


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in (*TEXT_ENDINGS, *LIST_ENDINGS)
