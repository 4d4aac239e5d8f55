"""Reading examples at their own sizes, which need not be the model's or each other's."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sigmaspace.arrays.bulk_decoding import headers_of
from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset
from sigmaspace.arrays.folders import holds_images, holds_volumes, listing
from sigmaspace.arrays.images import read_images
from sigmaspace.arrays.mask_names import find_masks
from sigmaspace.arrays.request import colour_channels
from sigmaspace.arrays.resizing import Size
from sigmaspace.arrays.volumes import read_volumes, scans_of
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.layout import model_shape, with_channel_axis
from sigmaspace.errors import InputError
from sigmaspace.modality import Modality
from sigmaspace.reading.dataset import is_path_to_arrays, read_dataset
from sigmaspace.tables.modality import Tables

#: The names of an example's spatial axes, by their number.
SIDES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def read_whole(
    source: Any,
    format: Format,
    size_for: Callable[[Size], Size] = lambda size: size,
    stems: Collection[str] | None = None,
    converts: bool = True,
    modality: Modality | None = None,
) -> list[ArrayDataset]:
    """The examples in order, in parts that each have one size, in the layout of `format`. Gaps are NaN.

    Args:
        size_for: the size that an image is brought to, given its own.
        stems: the only files of a folder that are read.
        converts: whether the examples must be like the format. Otherwise they keep their channels and axes.
        modality: that of the model, which may have a reader of its own.
    """
    if isinstance(source, Dataset):
        return [ArrayDataset.of(source)]
    is_path = is_path_to_arrays(source, modality)
    if is_path and holds_volumes(Path(source)):
        parts = list(_volumes(Path(source), format, stems))
    elif is_path and holds_images(Path(source)):
        channels = colour_channels(format) if converts else None
        parts = list(_images(Path(source), format, size_for, stems, channels))
    else:
        columns = None
        if converts and format.names and Tables().reads(source):
            columns = format.names
        data = read_dataset(source, modality=modality, classes=False, missing=True, columns=columns)
        parts = [ArrayDataset.of(data)]
    return [_in_layout(replace(part, is_part=len(parts) > 1), format, converts) for part in parts]


def _volumes(path: Path, format: Format, stems: Collection[str] | None) -> Iterator[ArrayDataset]:
    scans = scans_of(path, len(format.shape) - 1, stems)
    for _, alike in itertools.groupby(scans, lambda scan: scan.size):
        yield read_volumes(path, list(alike))


def _images(
    path: Path, format: Format, size_for: Callable[[Size], Size], stems: Collection[str] | None, channels: int | None
) -> Iterator[ArrayDataset]:
    with listing(path) as found:
        pictures = find_masks([image.name for image in found.images]).pictures
        found = found.only(pictures).among(stems)
        for size, alike in itertools.groupby(headers_of(found.images), lambda pair: size_for(pair[1].size)):
            files = [file for file, _ in alike]
            first = files[0].name
            part = found._replace(images=files)
            images = read_images(path / first, part, size, None, channels, format.resample, True, whole=True)
            data = ImageDataset(images.examples, channel_axis=images.channel_axis, notes=images.notes)
            data.ending = ".tif" if first.suffix.lower() in (".tif", ".tiff") else ".png"
            if images.owners is not None:
                data.files = [files[owner].name for owner in images.owners]
            yield data


def _in_layout(data: ArrayDataset, format: Format, converts: bool) -> ArrayDataset:
    """One example may come without the first axis. A file knows where its channels are, and an array does not."""
    examples = data.examples
    if data.channel_axis is None:
        if converts and examples.ndim == len(format.data_shape):
            examples = examples[None]
        return replace(data, examples=examples)
    shape = model_shape(examples.shape[1:], data.channel_axis)
    if len(shape) < len(format.shape):
        examples = examples[None]
    if shape[0] == format.shape[0]:
        examples = with_channel_axis(examples, data.channel_axis, format.channel_axis)
    return replace(data, examples=examples)


def size_of(data: Dataset, format: Format) -> tuple[int, ...]:
    """The spatial size of examples, which must have a format's channels and as many axes."""
    shape = data.examples.shape[1:]
    if len(shape) == len(format.data_shape):
        channels, *size = model_shape(shape, format.channel_axis)
        if channels == format.shape[0]:
            return tuple(size)
    raise InputError(
        f"The data has shape {list(data.examples.shape)}, and this model takes [N, {_axes_in_words(format)}]. Give it "
        "the channels and the layout of the data that the model was trained on."
    )


def _axes_in_words(format: Format) -> str:
    channels, *size = format.shape
    if not size:
        return str(channels)
    sides = SIDES.get(len(size), "...")
    return {"first": f"{channels}, {sides}", "last": f"{sides}, {channels}", "none": sides}[format.channel_axis]
