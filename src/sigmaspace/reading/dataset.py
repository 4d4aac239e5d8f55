"""Reading whatever the user points at: choose a modality, let it read, attach labels, and conform to any model."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from sigmaspace.arrays.modality import Arrays
from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import complete, with_nan
from sigmaspace.data.labels import complete_labels, index_labels
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.errors import InputError
from sigmaspace.modality import Modality
from sigmaspace.reading.conforming import conformed
from sigmaspace.reading.kinds import modality_for_data, modality_for_source
from sigmaspace.reading.labels import read_labels
from sigmaspace.reading.plugins import plugin_for, read_with_plugin
from sigmaspace.shards import Choices, Found, choose_shards, find_shards, read_shards, training_split
from sigmaspace.tables.datasets import TypedRows


def read_dataset(source: Any, labels: Any = None, modality: Modality | None = None, **options: Any) -> Dataset:
    """Read data of any kind, from a path or from memory.

    Args:
        labels: a sequence or a file, to replace the data's own labels.
        modality: that of the model which the data is for. No other modality of the user's is then asked.
        options: the fields of `ReadRequest`, and of its subclasses for each kind of data.
    """
    source = _as_path_if_one(source)
    request = _request(labels, options)
    if isinstance(source, Dataset):
        data = _with_own_labels_indexed(source)
        return _finished(data, request, modality or data.modality)

    plugin = plugin_for(source, modality)
    if plugin is None:
        shards = choose_shards(source, request.as_type(ArrayRequest))
        if shards:
            return _finished(read_shards(*shards), request, modality)

    if labels is not None and not request.classes:
        raise InputError("Both --labels and --no-classes were given. Remove one of them.")
    if plugin:
        data = read_with_plugin(plugin, source, request)
    else:
        source = training_split(source)
        data = cast(Dataset, modality_for_source(source).read(source, request))
    _require_examples(data)
    if request.sets_gaps_aside and not request.missing and not isinstance(data, TypedRows):
        data.set_gaps_aside()
    _resolve_gaps(data, request.missing)
    _attach_labels(data, request)
    return _finished(data, request, modality or plugin, cropped=bool(options.get("crop")))


def shards_in(source: Any, request: ArrayRequest, modality: Modality | None = None) -> tuple[Found, Choices] | None:
    """The shards that a source stands for, and how to read them. None if it is other data."""
    source = _as_path_if_one(source)
    if plugin_for(source, modality):
        return None
    return choose_shards(source, request)


def is_path_to_arrays(source: Any, modality: Modality | None = None) -> bool:
    """Whether a source is a path that is left to the readers of images, scans and arrays."""
    source = _as_path_if_one(source)
    if not isinstance(source, Path) or plugin_for(source, modality) or find_shards(source):
        return False
    return isinstance(modality_for_source(source), Arrays)


def _as_path_if_one(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    return source


def _request(labels: Any, options: dict[str, Any]) -> ReadRequest:
    request = ReadRequest.of(labels=labels, **options)
    if isinstance(labels, str | os.PathLike):
        request = replace(request, labels=partial(read_labels, Path(labels), encoding=request.encoding))
    if request.like and request.like.holds_gaps:
        request = replace(request, missing=True)
    return request


def _require_examples(data: Dataset) -> None:
    if data.examples.ndim == 0 or not data.examples.size:
        raise InputError(f"The data has shape {data.examples.shape}, and so holds no examples.")


def _resolve_gaps(data: Dataset, allowed: bool) -> None:
    """Turn the gaps of a masked array into NaN, or else refuse them."""
    if not np.ma.isMaskedArray(data.examples):
        return
    if allowed:
        data.examples = with_nan(data.examples)
    else:
        data.examples = complete(data.examples)


def _attach_labels(data: Dataset, request: ReadRequest) -> None:
    """Index the labels that the user gave, or else the data's own."""
    labels: Any = None
    if request.labels is not None:
        labels = data.given_labels(request)
    elif request.classes:
        labels = _own_label_names(data)
    if labels is None:
        data.labels = None
        data.classes = Classes()
        return
    data.labels, data.classes = index_labels(complete_labels(labels), len(data))
    if data.held_out is not None:  # samples get the classes' shares in the training split
        counts = np.bincount(data.labels[~data.held_out], minlength=len(data.classes))
        data.classes = replace(data.classes, counts=counts.tolist())


def _own_label_names(data: Dataset) -> np.ndarray | None:
    if data.labels is not None and data.classes:
        return np.array(data.classes.names)[data.labels]
    return data.labels


def _with_own_labels_indexed(data: Dataset) -> Dataset:
    """A copy of a data set, which a user may have made from tensors and the names of classes."""
    data = replace(data)
    if not isinstance(data.examples, np.ndarray):
        data.examples = complete(data.examples)
    if data.labels is not None and not data.classes:
        _attach_labels(data, ReadRequest())
    return data


def _finished(data: Dataset, request: ReadRequest, modality: Modality | None, cropped: bool = False) -> Dataset:
    if request.like:
        data = conformed(request.like, data, request.missing, cropped)
    data.modality = modality or modality_for_data(data)
    return data
