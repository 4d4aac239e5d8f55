"""From whatever the user points at to examples and their labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from sigmaspace.data import spreadsheets
from sigmaspace.data.arrays import holds_array, read_array
from sigmaspace.data.folders import holds_images, listing
from sigmaspace.data.images import read_images
from sigmaspace.data.labels import Classes, folder_labels, index_labels, read_labels
from sigmaspace.data.mapped import filled
from sigmaspace.errors import InputError


@dataclass
class Dataset:
    """`examples` [N, ...] are in the user's own units and layout.

    `files` has each one's file, relative to its folder. A table has `names`, and marks its integer
    columns in `whole`. `given` [N, ...] is what each example is conditioned on.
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

    def __len__(self) -> int:
        return len(self.examples)


def is_table(source: Any) -> bool:
    return (
        isinstance(source, str | os.PathLike)
        and Path(source).is_file()
        and Path(source).suffix.lower() in spreadsheets.ENDINGS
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
) -> Dataset:
    """Read images, a table, an array file, an array, a tensor or a PyTorch Dataset.

    `labels` is a file or a sequence. Without it, the classes are the source's own unless `classes`
    is false: its sub-folders, its `dataset.json`, or the second part of each of its items.
    """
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
        data, own = _read_images(Path(source), labels, parse_size(size), parse_size(crop), channels, classes)
        labels = None
    elif is_table(source):
        table = spreadsheets.read_table(Path(source), columns, missing)
        data = Dataset(table.values, names=table.names, whole=table.whole)
    elif isinstance(source, TorchDataset):
        data, own = _read_items(source)
    else:
        data = Dataset(read_array(Path(source)) if isinstance(source, str | os.PathLike) else as_array(source))
    if data.examples.ndim == 0 or not data.examples.size:
        raise InputError(f"The data has shape {data.examples.shape}, and so holds no examples.")
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels), len(data), None)
    if (labels := own if labels is None and classes else labels) is not None:
        data.labels, data.classes = index_labels(as_array(labels), len(data))
    return data


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def parse_size(size: int | str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", str(size))):
        raise InputError(f"A size is one side, such as 64, or height by width, such as 48x64. '{size}' is neither.")
    return int(match[1]), int(match[2] or match[1])


def _read_images(
    path: Path, labels: Any, size: Any, crop: Any, channels: int | None, classes: bool
) -> tuple[Dataset, np.ndarray | None]:
    if channels not in (None, 1, 3, 4):
        raise InputError(f"Images are read with 1, 3 or 4 channels, not {channels}.")
    with listing(path) as found:
        names = [image.name for image in found.images]
        if isinstance(labels, str | os.PathLike):
            labels = read_labels(Path(labels), len(names), names)
        elif labels is None and classes:
            labels = found.manifest_labels() if found.manifest else folder_labels(names)
        images = read_images(found.images, size, crop, channels)
    data = Dataset(
        images.examples,
        files=[names[owner] for owner in images.owners],
        channel_axis=images.channel_axis,
        notes=images.notes,
    )
    if path.is_file() and len(names) == 1 and data.examples.ndim == 4 + (data.channel_axis == "last"):
        # One file of many pages is a stack of examples. In a folder, each such file is a volume.
        data.examples, data.files = data.examples.reshape(-1, *data.examples.shape[2:]), None
        return data, labels
    if labels is None:
        return data, None
    if len(labels := as_array(labels)) != len(names):
        raise InputError(f"There are {len(names):,} images, but {len(labels):,} labels. Give one for each.")
    if found.manifest and labels.ndim == 2:
        data.given = Dataset(labels[images.owners].astype(np.float64))
        return data, None
    return data, labels[images.owners]


def _read_items(source: Any) -> tuple[Dataset, list[Any] | None]:
    """Each item is an example, or an example and its class. They are read once, so random transforms are too."""
    items = list(source) if isinstance(source, IterableDataset) else source
    if not len(items):
        raise InputError("The Dataset holds no examples.")

    def parts(index: int) -> list[np.ndarray]:
        item = items[index]
        paired = isinstance(item, tuple | list) and np.ndim(item[0]) > 0
        if isinstance(item, dict) or (paired and len(item) > 2):
            raise InputError("Each item of a Dataset must be an example, or a pair of an example and its class.")
        return [as_array(part) for part in (item if paired else [item])]

    first, labels = parts(0)[0], []

    def fill(examples: np.ndarray) -> None:
        for index in range(len(items)):
            example, *label = parts(index)
            if example.shape != first.shape:
                raise InputError(f"Item {index} has shape {example.shape}, and item 0 {first.shape}. Make them agree.")
            examples[index] = example
            labels.extend(label)

    return Dataset(filled((len(items), *first.shape), first.dtype, fill)), labels or None
