"""Reading data for a model that already exists."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sigmaspace.data.conforming import read_like
from sigmaspace.data.dataset import Dataset, is_images, is_table
from sigmaspace.data.given import read_given
from sigmaspace.errors import InputError

if TYPE_CHECKING:
    from sigmaspace.models.model import Model


def read_for(
    model: "Model",
    source: Any,
    labels: Any = None,
    given: Any = None,
    resize: bool = False,
    conditions: bool = True,
    **options: Any,
) -> Dataset:
    """Examples of the model's own shape and depth. Sub-folders are classes only if the model has classes.

    A table that the model is conditioned on some columns of supplies those too. With `resize`,
    images are brought to the model's size, unless a size or a crop is asked for.
    """
    if labels is not None and not model.classes:
        raise InputError("This model has no classes, so it cannot use labels. Leave them out.")
    if resize and is_images(source) and len(model.codec.shape) > 2 and not (options.get("size") or options.get("crop")):
        options["size"] = "x".join(map(str, model.codec.shape[-2:]))
    vectors = model.given is not None and model.given.name == "values"  # a dataset.json may hold them as labels
    data = read_like(model.codec, source, labels, **{"classes": bool(model.classes) or vectors, **options})
    if not conditions:
        return data
    if given is None and model.given:
        given = source if is_table(source) else data.given and data.given.examples
    rows = read_given(model.given, given, data)
    data.given = None if rows is None else Dataset(rows)
    return data


def labels_for(model: "Model", data: Dataset) -> Tensor | None:
    """The data's labels as the model's own indices, or None if either has no classes."""
    if data.labels is None or not model.classes:
        return None
    return torch.tensor([model.classes.index(name) for name in data.classes.names])[data.labels]
