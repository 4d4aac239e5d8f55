"""From whatever the user points at to examples and their labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sigmaspace.data.arrays import holds_array, read_array
from sigmaspace.data.images import find_images, read_images
from sigmaspace.data.labels import Classes, folder_labels, index_labels, read_labels
from sigmaspace.errors import InputError


@dataclass
class Dataset:
    """`examples` [N, ...] are in the user's own units and layout. `files` are relative to their folder."""

    examples: np.ndarray
    labels: np.ndarray | None = None
    classes: Classes = field(default_factory=Classes)
    files: Sequence[Path] | None = None
    channel_axis: str | None = None
    notes: Sequence[str] = ()


def read_dataset(source: Any, labels: Any = None, *, size: int | str | None = None, classes: bool = True) -> Dataset:
    """Read an image folder, a `.npy` or IDX file, an array or a tensor.

    `labels` is a file or a sequence. Without it, sub-folders are classes unless `classes` is false.
    """
    if labels is not None and not classes:
        raise InputError("Labels were given, and classes turned off. Leave out one of the two.")
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).is_dir():
        found = find_images(Path(source))
        files = [file.relative_to(source) for file in found]
        if labels is None and classes:
            labels = folder_labels(files)
        examples, notes = read_images(found, _parse_size(size))
        data = Dataset(examples, files=files, channel_axis="none" if examples.ndim == 3 else "last", notes=notes)
    elif is_path and not holds_array(Path(source)):
        raise InputError(f"{source} is not a folder of images, a .npy file or an IDX file. Give one of those.")
    elif size is not None:
        raise InputError("Only a folder of images can be resized. Leave out the size.")
    else:
        data = Dataset(read_array(Path(source)) if is_path else _as_array(source))
    if data.examples.ndim == 0 or not data.examples.size:
        raise InputError(f"The data has shape {data.examples.shape}, and so holds no examples.")
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels), len(data.examples), data.files)
    if labels is not None:
        data.labels, data.classes = index_labels(_as_array(labels), len(data.examples))
    return data


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def _parse_size(size: int | str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", str(size))):
        raise InputError(f"A size is one side, such as 64, or height by width, such as 48x64. '{size}' is neither.")
    return int(match[1]), int(match[2] or match[1])
