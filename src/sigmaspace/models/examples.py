"""Reading data in order to judge a model by it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.dataset import Dataset, read_dataset
from sigmaspace.data.statistics import chunks, require_finite_numbers
from sigmaspace.errors import InputError
from sigmaspace.models.model import Model


def read_for(model: Model, source: Any, labels: Any = None, size: int | str | None = None) -> Dataset:
    """Examples of the model's own shape and depth. Sub-folders are classes only if the model has classes."""
    codec = model.codec
    if labels is not None and not model.classes:
        raise InputError("This model has no classes, so it cannot use labels. Leave them out.")
    data = read_dataset(source, labels, size=size, classes=bool(model.classes))
    if data.files is not None and data.examples.shape[1:] == codec.data_shape[:-1] and codec.channel_axis == "last":
        data.examples = data.examples[..., None].repeat(codec.shape[0], -1)  # colour images that happen to be grey
    examples = data.examples
    require_finite_numbers(examples)
    has, wants = f"{examples.dtype.name} of shape {examples.shape[1:]}", f"{codec.dtype} of shape {codec.data_shape}"
    if examples.shape[1:] != codec.data_shape:
        is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
        remedy = "Resize them with --size." if is_folder else "Reshape the data, with examples along its first axis."
        raise InputError(f"The examples are {has}, but the model's are {wants}. {remedy}")
    # 32 and 64 bits are what integers get by default, and say nothing of their depth.
    wide = examples.dtype.kind in "iu" and examples.itemsize >= 4
    if (examples.dtype.kind == "f") != (codec.bounds is None) or (
        codec.bounds is not None and examples.dtype.name != codec.dtype and not wide
    ):
        raise InputError(f"The examples are {has}, but the model's are {wants}. Convert them to that depth.")
    if codec.bounds is not None:
        low, high = codec.bounds
        for _, chunk in chunks(examples):
            values = chunk.astype(np.float64)
            if (stray := values[(values < low) | (values > high) | (values % codec.step != 0)]).size:
                raise InputError(
                    f"The examples ({has}) hold {stray[0]:g}, but the model's ({wants}) run from {low:g} to {high:g} "
                    f"in steps of {codec.step:g}. Convert them to that depth."
                )
    return data


def labels_for(model: Model, data: Dataset) -> Tensor | None:
    """The data's labels as the model's own indices, or None if either has no classes."""
    if data.labels is None or not model.classes:
        return None
    return torch.tensor([model.classes.index(name) for name in data.classes.names])[data.labels]
