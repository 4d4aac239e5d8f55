"""Conditions that lie on the grid of their examples, so that both can be cropped or tiled alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.enlarging import enlarged
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.layout import find_channel_axis, model_shape
from sigmaspace.data.names import stem_of
from sigmaspace.data.resampling import Resample
from sigmaspace.errors import InputError
from sigmaspace.reading.dataset import read_dataset

#: A side that is no multiple of the zoom has been rounded, so zooms agree if they are within this share.
ZOOM_TOLERANCE = 0.02


def read_for_crops(
    data: Dataset,
    source: Any,
    crop: int | str,
    resample: Resample | None,
    like: Format | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Conditions for examples that will be cropped. Those with as many axes are enlarged to the examples' size."""
    examples = ArrayDataset.of(data)
    sizes = {stem_of(name): size for name, size in examples.sizes.items()}
    found = read_dataset(source, classes=False, crop=crop, sizes=sizes, resample=resample, like=like, encoding=encoding)
    axis = data.channel_axis or find_channel_axis(data.examples, None)
    size = _spatial_size(data, axis)
    if found.examples.ndim < 3 or found.examples.dtype.kind not in "buif":
        return _repeated_for_tiles(data, found)

    conditions = ArrayDataset.of(found)
    condition_axis = _channel_axis(conditions, like, len(size), axis)
    condition_size = _spatial_size(conditions, condition_axis)
    if len(condition_size) != len(size):
        return _repeated_for_tiles(data, found)

    zoom = np.divide(size, condition_size)
    if conditions.sizes and examples.sizes:
        common = _common_zoom(examples, conditions)
        zoom[-len(common) :] = common
    elif _is_tiled(examples, size) or _is_tiled(conditions, condition_size):
        raise InputError("To crop pairs, give both sides as images, both as scans, or both as arrays.")
    data.channel_axis = axis
    values = enlarged(conditions.examples, condition_axis, size)
    return replace(conditions, examples=values, channel_axis=condition_axis, zoom=tuple(zoom.tolist()))


def _spatial_size(data: Dataset, channel_axis: str) -> tuple[int, ...]:
    return model_shape(data.examples.shape[1:], channel_axis)[1:]


def _is_tiled(data: ArrayDataset, size: Sequence[int]) -> bool:
    return any(tuple(size[-len(whole) :]) != whole for whole in data.sizes.values())


def _channel_axis(conditions: Dataset, like: Format | None, rank: int, examples_axis: str) -> str:
    """Their file's or their format's. For an array it is the examples', unless it has one axis fewer or more."""
    if conditions.channel_axis:
        return conditions.channel_axis
    if like:
        return like.channel_axis
    if conditions.examples.ndim == rank + 1:
        return "none"
    given = None if examples_axis == "none" else examples_axis
    return find_channel_axis(conditions.examples, given)


def _repeated_for_tiles(data: Dataset, conditions: Dataset) -> Dataset:
    """A row for each file serves all of the tiles that the file is held as."""
    files = data.files or ()
    row_of = {file: row for row, file in enumerate(dict.fromkeys(files))}
    if conditions.files or len(conditions) != len(row_of):
        return conditions
    return replace(conditions, examples=conditions.examples[[row_of[file] for file in files]])


def _common_zoom(data: ArrayDataset, conditions: ArrayDataset) -> np.ndarray:
    """How many times larger the examples are than their conditions, along each axis. It sets the size of a sample."""
    size_of = {stem_of(name): size for name, size in conditions.sizes.items()}
    partner_sizes = {name: size_of[stem_of(name)] for name in data.sizes if stem_of(name) in size_of}
    if not partner_sizes:  # two lone files pair whatever their names
        partner_sizes = {next(iter(data.sizes)): next(iter(size_of.values()))}

    zoom = np.median([np.divide(data.sizes[name], size) for name, size in partner_sizes.items()], axis=0)
    is_nearly_whole = abs(zoom / zoom.round().clip(1) - 1) < ZOOM_TOLERANCE
    zoom = np.where(is_nearly_whole, zoom.round(), zoom)
    for name, size in partner_sizes.items():
        error = abs(np.divide(data.sizes[name], zoom) - size)
        if (error > 1 + ZOOM_TOLERANCE * np.array(size)).any():
            raise InputError(
                f"{name} has the size {data.sizes[name]} and its condition {size}, but most pairs differ by a "
                f"factor of {zoom[0]:.3g}. With --crop, every pair needs the same factor."
            )
    return zoom
