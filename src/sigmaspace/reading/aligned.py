"""Conditions that lie on the grid of their examples, so that both can be cropped or tiled alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sigmaspace.arrays.folders import stem_of
from sigmaspace.arrays.resizing import Resample
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.interpolation import enlarged
from sigmaspace.data.layout import find_channel_axis, model_shape
from sigmaspace.errors import InputError
from sigmaspace.reading.dataset import read_dataset


def read_for_crops(
    data: Dataset,
    source: Any,
    crop: int | str,
    resample: Resample | None,
    like: Codec | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Conditions for examples that will be cropped. Those with as many axes are brought to the examples' size."""
    sizes = {stem_of(name): size for name, size in data.sizes.items()}
    found = read_dataset(source, classes=False, crop=crop, sizes=sizes, resample=resample, like=like, encoding=encoding)
    axis = data.channel_axis or find_channel_axis(data.examples, None)
    _, *size = model_shape(data.examples.shape[1:], axis)
    if found.examples.ndim < 3 or found.examples.dtype.kind not in "buif":
        return _for_each_tile(data, found)
    own_axis = found.channel_axis or (like.channel_axis if like else _channel_axis(found.examples, len(size), axis))
    _, *own = model_shape(found.examples.shape[1:], own_axis)
    if len(own) != len(size):
        return _for_each_tile(data, found)
    zoom = np.divide(size, own)
    if found.sizes and data.sizes:
        common = _common_zoom(data, found)
        zoom[-len(common) :] = common
    elif _is_tiled(data, size) or _is_tiled(found, own):
        raise InputError("To crop pairs, give both sides as images, both as scans, or both as arrays.")
    data.channel_axis = axis
    return replace(
        found, examples=enlarged(found.examples, own_axis, size), channel_axis=own_axis, zoom=tuple(zoom.tolist())
    )


def _is_tiled(data: Dataset, size: Sequence[int]) -> bool:
    return any(tuple(size[-len(whole) :]) != whole for whole in data.sizes.values())


def _channel_axis(conditions: np.ndarray, rank: int, usual: str) -> str:
    """The examples' own, unless the conditions have one axis fewer or more."""
    if conditions.ndim == rank + 1:
        return "none"
    return find_channel_axis(conditions, None if usual == "none" else usual)


def _for_each_tile(data: Dataset, found: Dataset) -> Dataset:
    """A row for each file serves all of the tiles that the file is held as."""
    files = {file: row for row, file in enumerate(dict.fromkeys(data.files or ()))}
    if found.files or len(found) != len(files):
        return found
    return replace(found, examples=found.examples[[files[file] for file in data.files or ()]])


def _common_zoom(data: Dataset, found: Dataset) -> np.ndarray:
    """How many times larger the examples are than their conditions. It sets the size of a sample."""
    theirs = {stem_of(name): size for name, size in found.sizes.items()}
    pairs = {name: (size, theirs[stem_of(name)]) for name, size in data.sizes.items() if stem_of(name) in theirs}
    pairs = pairs or {next(iter(data.sizes)): (next(iter(data.sizes.values())), next(iter(theirs.values())))}
    zoom = np.median([np.divide(*pair) for pair in pairs.values()], axis=0)
    # A side that is no multiple of the factor has been rounded.
    zoom = np.where(abs(zoom / zoom.round().clip(1) - 1) < 0.02, zoom.round(), zoom)
    for name, (ours, own) in pairs.items():
        if (abs(np.divide(ours, zoom) - own) > 1 + 0.02 * np.array(own)).any():
            raise InputError(
                f"{name} has the size {ours} and its condition {own}, but most pairs differ by a "
                f"factor of {zoom[0]:.3g}. With --crop, every pair needs the same factor."
            )
    return zoom
