"""Refusing the options of reading that a run's data has no use for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset, PlainArray, VolumeDataset
from sigmaspace.arrays.folders import LIST_ENDINGS
from sigmaspace.data.conditioners.base import TEXT, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.errors import InputError
from sigmaspace.files import paths_among
from sigmaspace.shards import Shards
from sigmaspace.tables.datasets import TableDataset, TypedRows
from sigmaspace.tables.io.sources import TEXT_ENDINGS


def require_used(options: Mapping[str, Any], data: Dataset, inputs: Iterable[Any]) -> None:
    """`inputs` are what the data, its labels and its conditions were read from."""
    options = {name: value for name, value in options.items() if value is not None}
    parts = [data, *data.conditions.values()]
    if "resample" in options and not any(isinstance(part, ImageDataset) for part in parts):
        raise InputError("Only image files are resized. Remove --resample.")
    if "channel_axis" in options and isinstance(data, ImageDataset | VolumeDataset):
        raise InputError("Images and scans say where their channels are. Remove --channel-axis.")
    if options.get("gaps") and not any(isinstance(part, TableDataset) for part in parts):
        raise InputError("Only a table has text that marks a gap. Remove --gap.")
    if "min_count" in options and not isinstance(data, TypedRows):
        raise InputError("Only a table whose columns have types has rare values to protect. Remove --min-count.")
    if not isinstance(data, TypedRows) and (options.get("rule") or "rules" in options):
        raise InputError("Only a table whose columns have types has rules. Remove --rule, --rules and --no-rules.")
    if "encoding" in options and not _has_caption_files(data) and not any(map(_is_text, paths_among(*inputs))):
        raise InputError("No text file is read, so there is nothing to decode. Remove --encoding.")
    if "masks" in options and not _has_mask_files(data):
        raise InputError(f"The data has no masks, such as NAME-masklabel.png. Remove {_masks_flag(options)}.")
    if options.get("holdout") and data.held_out is not None:
        raise InputError("The data has its own validation split. Remove --holdout, or give the training split alone.")
    if "classes" in options:
        _require_classes(options["classes"], data)


def require_used_by_shards(options: Mapping[str, Any], shards: Shards) -> None:
    data = shards.data
    if options.get("resample") and not data.channel_axis:
        raise InputError("Only images are resized, and these shards hold arrays. Remove --resample.")
    if options.get("encoding") and not data.condition_names:
        raise InputError("No caption or class is read, so there is nothing to decode. Remove --encoding.")
    if options.get("masks") is not None and not any(record.has_mask() for record, _ in shards.decoded):
        raise InputError(
            f"None of the first {len(data):,} records has a mask, such as NAME.mask.png. Remove {_masks_flag(options)}."
        )
    others = {name: value for name, value in options.items() if name not in ("resample", "encoding", "masks")}
    require_used(others, data, [])


def _masks_flag(options: Mapping[str, Any]) -> str:
    return "--masks" if options["masks"] else "--no-masks"


def _require_classes(are_wanted: bool, data: Dataset) -> None:
    # The labels of a folder's dataset.json may be vectors, which become a condition.
    has_label_vectors = isinstance(data, ImageDataset) and isinstance(data.conditions.get(UNNAMED), PlainArray)
    if are_wanted and data.labels is None and not has_label_vectors:
        raise InputError("The data has no classes. Give them with --labels, or as sub-folders, or remove --classes.")
    if not are_wanted and isinstance(data, TableDataset | PlainArray):
        raise InputError("A table or an array has no classes of its own to ignore. Remove --no-classes.")


def _has_mask_files(data: Dataset) -> bool:
    layout = ArrayDataset.of(data).layout
    return layout is not None and layout.has_masks


def _has_caption_files(data: Dataset) -> bool:
    return isinstance(data, ImageDataset) and TEXT in data.conditions


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in (*TEXT_ENDINGS, *LIST_ENDINGS)
