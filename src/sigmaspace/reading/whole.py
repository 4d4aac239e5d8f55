"""Reading examples at their own sizes, which need not be the model's or each other's."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sigmaspace.arrays.folders import listing
from sigmaspace.arrays.images import headers_of, read_images
from sigmaspace.arrays.mask_names import find_masks
from sigmaspace.arrays.resizing import Size
from sigmaspace.arrays.volumes import read_volumes, scans_of
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import model_shape, with_channel_axis
from sigmaspace.errors import InputError
from sigmaspace.reading.dataset import colour_channels, form_of, read_dataset


def read_whole(
    source: Any,
    format: Codec,
    size_for: Callable[[Size], Size] = lambda size: size,
    stems: Collection[str] | None = None,
    converts: bool = True,
) -> list[Dataset]:
    """The examples in order, in runs that share a size, in the layout of `format`. Gaps are NaN.

    Images are brought to `size_for` their own size. Of a folder, only the files with these `stems` are read. Unless it
    `converts`, the examples need not be like the format: they keep their channels, and an array keeps its axes.
    """
    if isinstance(source, Dataset):
        return [source]
    form, rank = form_of(source), len(format.shape) - 1
    if form == "images":
        runs = list(_images(Path(source), format, size_for, stems, colour_channels(format) if converts else None))
    elif form == "volumes":
        scans = scans_of(path := Path(source), rank, stems)
        runs = [read_volumes(path, list(run)) for _, run in itertools.groupby(scans, lambda scan: scan.size)]
    else:
        runs = [
            read_dataset(
                source,
                classes=False,
                missing=True,
                columns=format.names if form == "table" and converts and format.names else None,
            )
        ]
    return [_in_layout(replace(run, is_part=len(runs) > 1), format, converts) for run in runs]


def _images(
    path: Path, format: Codec, size_for: Callable[[Size], Size], stems: Collection[str] | None, channels: int | None
) -> Iterator[Dataset]:
    with listing(path) as found:
        pictures = find_masks([image.name for image in found.images]).pictures
        found = found.only(pictures).among(stems)
        for size, run in itertools.groupby(headers_of(found.images), lambda pair: size_for(pair[1].size)):
            files = [file for file, _ in run]
            part = found._replace(images=files)
            images = read_images(path / files[0].name, part, size, None, channels, format.resample, True, whole=True)
            yield Dataset(
                images.examples,
                files=None if images.owners is None else [files[owner].name for owner in images.owners],
                channel_axis=images.channel_axis,
                notes=images.notes,
                form="images",
                ending=".tif" if files[0].name.suffix.lower() in (".tif", ".tiff") else ".png",
            )


def _in_layout(data: Dataset, format: Codec, converts: bool) -> Dataset:
    """One example may come without the first axis. A file knows where its channels are, and an array does not."""
    examples, axis = data.examples, data.channel_axis
    if axis is None:
        return replace(
            data, examples=examples[None] if converts and examples.ndim == len(format.data_shape) else examples
        )
    shape = model_shape(examples.shape[1:], axis)
    examples = examples[None] if len(shape) < len(format.shape) else examples
    return replace(
        data,
        examples=with_channel_axis(examples, axis, format.channel_axis) if shape[0] == format.shape[0] else examples,
    )


def size_of(data: Dataset, format: Codec) -> tuple[int, ...]:
    """The spatial size of examples, which must have a format's channels and as many axes."""
    shape = data.examples.shape[1:]
    found = model_shape(shape, format.channel_axis) if len(shape) == len(format.data_shape) else (0,)
    if found[0] != format.shape[0]:
        sides = ("length", "height, width", "depth, height, width", "...")[min(len(format.shape), 5) - 2]
        layout = {"first": f"{format.shape[0]}, {sides}", "last": f"{sides}, {format.shape[0]}", "none": sides}
        wanted = layout[format.channel_axis] if len(format.shape) > 1 else format.shape[0]
        raise InputError(
            f"The data has shape {list(data.examples.shape)}, and this model takes [N, {wanted}]. Give it the "
            "channels and the layout of the data that the model was trained on."
        )
    return found[1:]
