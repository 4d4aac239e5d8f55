"""The conditioners of a new model: the user's, fitted to the data, or those that suit each condition."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from sigmaspace import registry
from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.conditioners import Augmentation, Classes, Conditioner, Convolutional, Fixed, Learned, Paired
from sigmaspace.data.conditioners.arrays import MAX_VALUES, as_rows, for_arrays
from sigmaspace.data.conditioners.base import AUGMENTATION, LABEL, Conditioners
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError
from sigmaspace.modality.codecs import guessed_channel_axis
from sigmaspace.options.training import TrainOptions
from sigmaspace.planning.data import TrainingData
from sigmaspace.reading.for_training import chosen_conditioners
from sigmaspace.shards.examples import ShardDataset
from sigmaspace.training.networks import is_built_in

#: A condition is a picture, or a volume, if it is at least this long along each of two or more axes.
MIN_PICTURE_SIDE = 8


def new_conditioners(data: TrainingData, codec: BaseCodec, options: TrainOptions) -> Conditioners:
    dataset = data.dataset
    chosen = chosen_conditioners(options.get("conditioner"), dataset.conditions)
    _require_valid_names(dataset, chosen)
    trial_conditions = _first_conditions(dataset, codec.format)

    conditioners = Conditioners()
    for name, values in dataset.conditions_of(slice(None)).items():
        if name in data.conditioners:
            conditioners[name] = data.conditioners[name]
        elif name == LABEL and _has_own_classes(dataset, chosen.get(LABEL)):
            conditioners[name] = dataset.classes
        elif isinstance(chosen.get(name), Learned) and name != LABEL:
            conditioners[name] = _learned(cast(Learned, chosen[name]), name, dataset.conditions[name], options)
        elif isinstance(chosen.get(name), Fixed) and name != LABEL:
            conditioners[name] = _fixed(name, dataset.conditions[name], codec, options)
        elif name in chosen:
            conditioners[name] = registry.fitted(chosen[name], values)
        else:
            conditioners[name] = _for_numbers(name, data, codec, options)
        _require_null_like_encoded(conditioners[name], trial_conditions[name])

    if [conditioner.argument for conditioner in conditioners.values()].count("label") > 1:
        raise InputError("Only one condition can be the network's `label`. Encode the others as `values`.")
    if options.get("crop") and any(conditioners[name].argument == "maps" for name in chosen):
        raise InputError("A conditioner of your own cannot be cropped. Remove --conditioner, or use --size.")
    if options["augment"]:
        conditioners[AUGMENTATION] = Augmentation()
    return conditioners


def _require_valid_names(dataset: Dataset, chosen: dict[str, Conditioner]) -> None:
    unused = chosen.keys() - set(dataset.condition_names)
    if unused:
        raise InputError(f"The data has no condition '{min(unused)}' for that conditioner. Give it with --condition.")
    if AUGMENTATION in dataset.conditions:
        raise InputError(f"The name '{AUGMENTATION}' is taken by --augment. Give the condition another.")


def _first_conditions(dataset: Dataset, format: Format) -> dict[str, np.ndarray]:
    """Those of two examples, as a batch has them."""
    rows = np.arange(min(len(dataset), 2))
    _, conditions = dataset.crops(rows, format.data_shape, np.zeros((len(rows), dataset.examples.ndim - 1)))
    return conditions


def _has_own_classes(dataset: Dataset, chosen: Conditioner | None) -> bool:
    """Shards were opened with any `Classes` that were chosen, and counted them over more than these examples."""
    return chosen is None or (isinstance(dataset, ShardDataset) and type(chosen) is Classes)


def _for_numbers(name: str, data: TrainingData, codec: BaseCodec, options: TrainOptions) -> Conditioner:
    """A user's own network was written for the numbers as they are, so only a built-in one has them learnt."""
    condition = data.dataset.conditions[name]
    learned: Learned | None = None
    if is_built_in(options.get("net")) and ArrayDataset.of(condition).zoom is None:
        if _wants_convolutions(_own_codec(name, condition, options).shape, codec.shape[1:]):
            learned = Convolutional()
        elif not options["paper"]:
            learned = data.modality.defaults().conditioner(data.dataset)
    if learned is not None:
        return _learned(learned, name, condition, options)
    return _fixed(name, condition, codec, options)


def _learned(conditioner: Learned, name: str, condition: Dataset, options: TrainOptions) -> Conditioner:
    return conditioner.with_codec(_own_codec(name, condition, options)).initialised_on(condition.examples)


def _fixed(name: str, condition: Dataset, codec: BaseCodec, options: TrainOptions) -> Conditioner:
    own_codec = _own_codec(name, condition, options)
    size = codec.shape[1:]
    zoom = ArrayDataset.of(condition).zoom
    if zoom is not None:
        cropped = own_codec.changed(shape=(own_codec.shape[0], *codec.format.shape[1:]))
        return Paired(cropped, size, zoom)
    return for_arrays(own_codec, size).measured_on(condition.examples)


def _own_codec(name: str, condition: Dataset, options: TrainOptions) -> Codec:
    if condition.examples.dtype.kind in "OSU":
        raise InputError(
            f"The condition '{name}' does not hold numbers. Give it a conditioner (--conditioner), "
            "or give classes as --labels."
        )
    arrays = replace(ArrayDataset.of(condition), examples=as_rows(condition.examples))
    channel_axis = arrays.channel_axis or guessed_channel_axis(arrays, options)
    # A condition is never sampled, and may be asked for between or beyond the values that were seen.
    codec = Codec.fit(arrays.examples, channel_axis, names=arrays.names, bounds=(None, None), discrete=False)
    return codec.resizing(arrays.resample)


def _wants_convolutions(shape: tuple[int, ...], data_size: tuple[int, ...]) -> bool:
    """For a picture that cannot lie on the data's own grid, or a signal that is too long to be a vector."""
    _, *size = shape
    if len(size) == len(data_size) or not 1 <= len(size) <= 3:
        return False
    is_picture = len(size) > 1 and min(size) >= MIN_PICTURE_SIDE
    return is_picture or math.prod(shape) >= MAX_VALUES


def _require_null_like_encoded(conditioner: Conditioner, values: np.ndarray) -> None:
    encoded = conditioner.encode(values)
    wanted = [len(values), *conditioner.null().shape]
    if not torch.is_tensor(encoded) or list(encoded.shape) != wanted:
        raise InputError(
            f"For {len(values)} conditions, {type(conditioner).__name__}.encode must give a tensor of shape {wanted}, "
            f"to match its `null`, and not {list(as_tensor(encoded).shape)}."
        )
