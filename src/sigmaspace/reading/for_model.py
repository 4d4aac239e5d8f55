"""Reading data for a model that already exists."""

from pathlib import Path
from typing import Any

from sigmaspace.data.conditioners import Paired
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED
from sigmaspace.data.conforming import conformed
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import Source
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.aligned import read_for_crops
from sigmaspace.reading.conditions import by_name, paired, read_condition
from sigmaspace.reading.dataset import read_dataset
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
    """Examples of the model's own shape and bit depth, with the conditions that it takes, unless `conditions` is false.

    A table, an item or a source supplies any condition that is not given, and images their `captions`. With `resize`,
    images are brought to the model's size, unless a size or a crop is asked for.
    """
    format, conditioners = model.codec.format, model.conditioners
    given = by_name(condition, conditioners.from_data)
    conditioners.require_known([*given, *([] if labels is None else [LABEL])])
    own = [name for name in conditioners.from_data if conditions and name not in given]
    unnamed = conditioners[UNNAMED].format if UNNAMED in own else None
    vector = unnamed.names if unnamed else ()
    options = {
        "classes": LABEL in conditioners or bool(unnamed and len(unnamed.shape) == 1),  # a dataset.json holds vectors
        "default_size": format.shape[-2:] if resize and len(format.shape) > 2 else None,
        "condition_columns": vector,
        **options,
    }
    encoding = options.get("encoding")
    if isinstance(source, Source):
        data = conformed(format, _complete_head(source))
    else:
        named = [name for name in own if name != UNNAMED or not vector]
        data = read_dataset(source, labels, like=format, condition_names=named, **options)
        if captions and TEXT in own:
            add_own_captions(model, data, source, encoding, options.get("flat", False))
    if LABEL not in conditioners:
        data.labels = None
    data.conditions = {
        name: conformed(like, found) if (like := conditioners[name].format) else found
        for name, found in data.conditions.items()
        if name in own
    }
    if conditions:
        data.conditions = conditions_for(model, data, given, options.get("crop"), encoding)
    return data


def add_own_captions(
    model: BaseModel, data: Dataset, source: Any, encoding: str | None = None, flat: bool = False
) -> None:
    """For a model of captions, give data that was read from `source` those that it has."""
    if isinstance(model.conditioners.get(TEXT), Text) and not isinstance(source, Dataset):
        add_captions(data, source, encoding, flat)
        if TEXT not in data.conditions:
            data.notes = [*data.notes, "The data has no captions, so the model is given no text"]


def conditions_for(
    model: BaseModel, data: Dataset, condition: Any, crop: int | str | None = None, encoding: str | None = None
) -> dict[str, Dataset]:
    """The data's own conditions and the given ones, in the order of its examples. The model must need no other."""
    conditioners, conditions = model.conditioners, dict(data.conditions)
    conditioners.require_known(given := by_name(condition, conditioners.from_data))
    for name, one in given.items():
        if crop and isinstance(partner := conditioners[name], Paired):
            data.channel_axis = data.channel_axis or model.codec.format.channel_axis
            found = read_for_crops(data, one, crop, partner.codec.resample, partner.codec, encoding)
        elif isinstance(conditioners[name], Text) and lists_captions(one):
            found = captions_in(Path(one), data, encoding)
        else:
            found = read_condition(name, one, conditioners[name], encoding)
        conditions[name] = paired(data, found)
    conditioners.require_given([LABEL, *conditions])
    return conditions


def _complete_head(source: Source) -> Dataset:
    if source.head(2).mask is not None:
        raise InputError(f"This needs every value, and {type(source).__name__} has a mask. Give complete examples.")
    return source.dataset()
