"""From whatever the user points at to examples and their labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np
from torch.utils.data import Dataset as TorchDataset

from sigmaspace.data import csv_reader
from sigmaspace.data.arrays import holds_array, read_array
from sigmaspace.data.decoding import MODES
from sigmaspace.data.folders import holds_images, listing
from sigmaspace.data.gaps import as_array, complete, with_nan
from sigmaspace.data.images import read_images
from sigmaspace.data.items import read_items
from sigmaspace.data.labels import Classes, folder_labels, index_labels, read_labels
from sigmaspace.data.resizing import Resample, Size
from sigmaspace.errors import InputError


@dataclass
class Dataset:
    """`examples` [N, ...] are in the user's own units and layout.

    `files` has each one's file, relative to its folder. A table has `names`, and marks its integer
    columns in `whole`. `given` [N, ...] is what each example is conditioned on. `resample` is the
    method of resizing that was asked for or guessed, if any was.
    """

    examples: np.ndarray
    labels: np.ndarray | None = None
    classes: Classes = field(default_factory=Classes)
    files: Sequence[Path] | None = None
    channel_axis: str | None = None
    notes: Sequence[str] = ()
    names: Sequence[str] = ()
    whole: Sequence[bool] = ()
    given: "Dataset | None" = None
    resample: Resample | None = None

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def plain_notes(self) -> list[str]:
        """The notes without their hints at flags, which only `train` has."""
        return [re.sub(r" \(--[^()]*\)$", "", note) for note in self.notes]


def is_table(source: Any) -> bool:
    return (
        isinstance(source, str | os.PathLike)
        and Path(source).is_file()
        and Path(source).suffix.lower() in csv_reader.ENDINGS
    )


def is_images(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and holds_images(Path(source))


def read_dataset(
    source: Any,
    labels: Any = None,
    *,
    size: int | str | None = None,
    crop: int | str | None = None,
    channels: int | None = None,
    columns: Sequence[str] | None = None,
    classes: bool = True,
    missing: bool = False,
    resample: Resample | None = None,
) -> Dataset:
    """Read images, a table, an array file, an array, a tensor or a PyTorch Dataset.

    `labels` is a file or a sequence. Without it, the classes are the source's own unless `classes`
    is false: its sub-folders, its `dataset.json`, or the second part of each of its items.

    With `missing`, empty cells and the gaps that the data declares are NaN, and otherwise they are
    refused. Without `resample`, one method of resizing is guessed for all of the images.
    """
    if resample not in (None, *get_args(Resample)):
        raise InputError(f"--resample is nearest, lanczos or area, and not '{resample}'.")
    if labels is not None and not classes:
        raise InputError("Labels were given, and classes turned off. Leave out one of the two.")
    if isinstance(source, str | os.PathLike) and not (
        is_images(source) or is_table(source) or holds_array(Path(source))
    ):
        raise InputError(f"{source} is not a folder or zip of images, nor a TIFF, .npy, .npz, IDX or CSV file.")
    if not is_images(source) and (size is not None or channels is not None):
        raise InputError("Only images can be resized or converted. Leave out the size and the channels.")
    if not is_table(source) and columns is not None:
        raise InputError("Only a CSV file has named columns. Leave them out.")
    own: Any = None
    if is_images(source):
        data, labels = _read_images(
            Path(source), labels, classes, parse_size(size), parse_size(crop), channels, resample, missing
        )
    elif is_table(source):
        table = csv_reader.read_table(Path(source), columns, missing)
        data = Dataset(table.values, names=table.names, whole=table.whole)
    elif isinstance(source, TorchDataset):
        examples, own = read_items(source)
        data = Dataset(examples)
    else:
        data = Dataset(read_array(Path(source)) if isinstance(source, str | os.PathLike) else as_array(source))
    if data.examples.ndim == 0 or not data.examples.size:
        raise InputError(f"The data has shape {data.examples.shape}, and so holds no examples.")
    if np.ma.isMaskedArray(data.examples):
        data.examples = with_nan(data.examples) if missing else complete(data.examples)
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels), len(data), None)
    if (labels := own if labels is None and classes else labels) is not None:
        data.labels, data.classes = index_labels(_complete(labels), len(data))
    return data


def parse_size(size: int | str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,17})(?:[xX]([1-9]\d{0,17}))?", str(size))):
        raise InputError(f"A size is one side, such as 64, or height by width, such as 48x64. '{size}' is neither.")
    return int(match[1]), int(match[2] or match[1])


def _complete(labels: Any) -> np.ndarray:
    labels = np.atleast_1d(as_array(labels))
    if labels.dtype.names or labels.dtype.kind in "Vc":
        raise InputError(f"The labels have type {labels.dtype}. Labels are names or whole numbers.")
    unset = sum(as_array(label).tolist() is None for label in labels.flat) if labels.dtype == object else 0
    if gaps := int(np.ma.count_masked(labels)) + unset:
        raise InputError(
            f"The labels declare gaps: {gaps:,} of {labels.size:,} are masked or None. "
            "Give each example a class, or remove those examples."
        )
    return labels


def _read_images(
    path: Path,
    labels: Any,
    classes: bool,
    size: Size | None,
    crop: Size | None,
    channels: int | None,
    resample: Resample | None,
    missing: bool,
) -> tuple[Dataset, Any]:
    if channels not in (None, *MODES):
        raise InputError(f"Images are read with 1, 2, 3 or 4 channels, not {channels}.")
    with listing(path) as found:
        names = [image.name for image in found.images]
        if isinstance(labels, str | os.PathLike) and len(names) > 1:
            labels = read_labels(Path(labels), len(names), names)  # first, since decoding takes long
        elif labels is None and classes:
            labels = found.manifest_labels() if found.manifest else folder_labels(names)
        images = read_images(path, found, size, crop, channels, resample, missing)
    data = Dataset(images.examples, channel_axis=images.channel_axis, notes=images.notes, resample=images.resample)
    if images.owners is None:
        return data, labels
    data.files = [names[owner] for owner in images.owners]
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels), len(names), names)
    if labels is None:
        return data, None
    if len(labels := _complete(labels)) != len(names):
        raise InputError(f"There are {len(names):,} images, but {len(labels):,} labels. Give one for each.")
    if found.manifest and labels.ndim == 2 and labels.dtype.kind in "buif":
        data.given = Dataset(labels[images.owners].astype(np.float64))
        return data, None
    return data, labels[images.owners]
