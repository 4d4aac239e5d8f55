"""Opening shards as the stream of a run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.conditioners import Classes, Conditioner
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.conforming import conformed
from sigmaspace.reading.dataset import shards_in
from sigmaspace.shards import Shards, only_own_conditions


def open_shards(
    data: Any,
    labels: Any,
    condition: Any,
    options: Mapping[str, Any],
    reading: Mapping[str, Any],
    conditioners: Mapping[str, Conditioner],
    start: BaseModel | None,
) -> Shards | None:
    """None if the data is not shards. `conditioners` are those that the user chose, and `start` is a model to fit."""
    if condition is not None and not isinstance(data, str | os.PathLike):
        return None  # a `datasets` object that is given conditions is read whole
    reading = dict(reading)
    modality = reading.pop("modality", None)
    request = ArrayRequest.of(labels=labels, **reading)
    if start:
        conditioners = {name: start.conditioners[name] for name in start.conditioners.from_data}
        request = _for_model(request, start)
    condition_names = set(conditioners)
    if "text_encoder" in options:
        condition_names.add(TEXT)

    streamed = shards_in(data, replace(request, condition_names=condition_names), modality)
    if streamed is None:
        return None
    if condition is not None:
        raise only_own_conditions("--condition and --token-embeddings")
    found, choices = streamed
    masks = False if request.ignores_layout else request.masks
    classes = conditioners.get(LABEL)
    if not isinstance(classes, Classes):
        classes = None
    shards = Shards.open(found, replace(choices, masks=masks), classes)
    if start:
        is_cropped_later = bool(request.crop) and not shards.data.channel_axis
        conformed(start.codec.format, replace(shards.data), cropped=is_cropped_later)
    return shards


def _for_model(request: ArrayRequest, model: BaseModel) -> ArrayRequest:
    format = model.codec.format
    default_size = format.shape[-2:] if len(format.shape) > 2 else None
    return replace(request, like=format, default_size=default_size, classes=LABEL in model.conditioners)


def with_classes_of(model: BaseModel, shards: Shards) -> Shards:
    """A run that resumes keeps to the classes that it started with, whichever its shards now show."""
    if not model.classes:
        return shards
    return replace(shards, decoder=replace(shards.decoder, known=frozenset(model.classes.names)))
