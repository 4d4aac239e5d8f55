"""Reading data for a model that already exists."""

from pathlib import Path
from typing import Any

from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners import Paired
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED, Conditioner
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import Source
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.aligned import read_for_crops
from sigmaspace.reading.conditions import paired, read_condition
from sigmaspace.reading.conforming import conformed
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.kinds import modality_for_data
from sigmaspace.text.captions import add_captions, captions_in, lists_captions
from sigmaspace.text.conditioners import Text


def read_for(
    model: BaseModel,
    source: Any,
    labels: Any = None,
    condition: Any = None,
    resize: bool = False,
    conditions: bool = True,
    captions: bool = True,
    **options: Any,
) -> Dataset:
    """Read examples of a model's own shape and bit depth.

    Args:
        condition: the conditions that the user gave. A table, an item or a source supplies any others.
        resize: whether images are brought to the model's size, unless a size or a crop is asked for.
        conditions: whether the conditions that the model takes are wanted at all.
        captions: whether images supply their own captions.
        options: those of `read_dataset`.
    """
    conditioners = model.conditioners
    given = by_name(condition, conditioners.from_data)
    conditioners.require_known(given)
    if labels is not None:
        conditioners.require_known([LABEL])
    own_conditions = [name for name in conditioners.from_data if conditions and name not in given]
    encoding = options.get("encoding")

    if isinstance(source, Source):
        data = _head_of(source, model)
    else:
        options = _default_options(model, own_conditions, resize) | options
        data = read_dataset(source, labels, model.modality, like=model.codec.format, **options)
        if captions and TEXT in own_conditions:
            add_own_captions(model, data, source, encoding, options.get("ignores_layout", False))

    if LABEL not in conditioners:
        data.labels = None
    data.conditions = {
        name: _conformed_to(conditioners[name], found)
        for name, found in data.conditions.items()
        if name in own_conditions
    }
    if conditions:
        data.conditions = conditions_for(model, data, given, options.get("crop"), encoding)
    return data


def add_own_captions(
    model: BaseModel, data: Dataset, source: Any, encoding: str | None = None, ignores_layout: bool = False
) -> None:
    """If the model takes captions, add those that `source` has to the data that was read from it."""
    if not isinstance(model.conditioners.get(TEXT), Text) or isinstance(source, Dataset):
        return
    add_captions(data, source, encoding, ignores_layout)
    if TEXT not in data.conditions:
        data.notes = [*data.notes, "The data has no captions, so the model is given no text"]


def conditions_for(
    model: BaseModel, data: Dataset, condition: Any, crop: int | str | None = None, encoding: str | None = None
) -> dict[str, Dataset]:
    """The data's own conditions and the given ones, in the order of its examples. The model must need no other."""
    conditioners = model.conditioners
    given = by_name(condition, conditioners.from_data)
    conditioners.require_known(given)
    conditions = dict(data.conditions)
    for name, source in given.items():
        conditioner = conditioners[name]
        if crop and isinstance(conditioner, Paired):
            data.channel_axis = data.channel_axis or model.codec.format.channel_axis
            found = read_for_crops(data, source, crop, conditioner.format.resample, conditioner.format, encoding)
        elif isinstance(conditioner, Text) and lists_captions(source):
            found = captions_in(Path(source), data, encoding)
        else:
            found = read_condition(name, source, conditioner, encoding)
        conditions[name] = paired(data, found)
    conditioners.require_given([LABEL, *conditions])
    return conditions


def _default_options(model: BaseModel, own_conditions: list[str], resize: bool) -> dict[str, Any]:
    """The options that find a model's classes and conditions in the data."""
    options: dict[str, Any] = {"classes": LABEL in model.conditioners, "condition_names": own_conditions}
    shape = model.codec.format.shape
    if resize and len(shape) > 2:
        options["default_size"] = shape[-2:]
    if UNNAMED not in own_conditions:
        return options
    unnamed = model.conditioners[UNNAMED].format
    if unnamed and len(unnamed.shape) == 1:
        options["classes"] = True  # a dataset.json may hold vectors as its labels
    if unnamed and unnamed.names:
        options["condition_columns"] = unnamed.names
        options["condition_names"] = [name for name in own_conditions if name != UNNAMED]
    return options


def _conformed_to(conditioner: Conditioner, conditions: Dataset) -> Dataset:
    format = conditioner.format
    if format:
        return conformed(format, conditions)
    return conditions


def _head_of(source: Source, model: BaseModel) -> Dataset:
    if source.head(2).mask is not None:
        raise InputError(f"This needs every value, and {type(source).__name__} has a mask. Give complete examples.")
    data = conformed(model.codec.format, source.dataset())
    data.modality = model.modality or modality_for_data(data)
    return data
