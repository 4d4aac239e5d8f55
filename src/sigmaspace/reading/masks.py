"""Reading an inpainting mask, which says which values are to be sampled."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.bulk_decoding import Failures, failure_report, for_each, headers_of
from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.folders import File, holds_images, holds_volumes, listing
from sigmaspace.arrays.formats.nifti import compare_orientations
from sigmaspace.arrays.painted_masks import Marks, read_marks, with_gaps
from sigmaspace.arrays.resizing import Size
from sigmaspace.arrays.volumes import read_volumes, scans_of
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError, notify
from sigmaspace.reading.conditions import paired
from sigmaspace.reading.dataset import is_path_to_arrays, read_dataset


def read_mask(source: Any, data: Dataset, format: Format, scales: Sequence[int] = ()) -> np.ndarray:
    """True where a value is missing, or where the mask is white or not zero. It is shaped like the examples.

    The mask is one for all examples or one for each, and may leave out the channels. An image is resized to
    fit. If there are `scales`, its size must be the examples' times one of them.
    """
    is_missing = np.isnan(data.examples)
    if source is None:
        return is_missing
    mask = _read(source, ArrayDataset.of(data), format, scales)

    def fits(shape: tuple[int, ...]) -> bool:
        return bool(shape) and mask.shape in (shape, (1, *shape), (len(data), *shape))

    if fits(format.data_shape):
        return is_missing | mask.reshape(-1, *format.data_shape)
    size = format.shape[1:]
    if fits(size):
        channel_axis = -1 if format.channel_axis == "last" else 1
        return is_missing | np.expand_dims(mask.reshape(-1, *size), channel_axis)
    raise InputError(f"The mask has shape {mask.shape}, which fits neither {data.examples.shape} nor one example.")


def _read(source: Any, data: ArrayDataset, format: Format, scales: Sequence[int]) -> np.ndarray:
    if not isinstance(source, str | os.PathLike):
        return _nonzero(as_array(source))
    path = Path(source)
    if is_path_to_arrays(path):
        if holds_volumes(path):
            return _nonzero(as_array(_from_volumes(path, data, format)))
        if holds_images(path):
            return _from_images(path, data, format, scales)
    return _nonzero(read_dataset(path).examples)


def _nonzero(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "buif":
        raise InputError(f"The mask holds values of type {values.dtype}. It must hold numbers or booleans.")
    marks = with_gaps(Marks(np.asarray(values) != 0), np.ma.getmaskarray(values))
    for guess in marks.guesses:
        notify(f"In the mask, {guess}.")
    return marks.mask


def _from_volumes(path: Path, data: ArrayDataset, format: Format) -> np.ndarray:
    masks = read_volumes(path, scans_of(path, len(format.shape) - 1, data.stems))
    if len(set(masks.files or ())) > 1:
        return paired(data, masks).examples
    compare_orientations(data.placements, masks.placements)
    times, remainder = divmod(len(data), len(masks))
    if remainder or len(masks) == 1:
        return masks.examples
    return np.concatenate([masks.examples] * times)  # the slices of one mask serve each time of a series


def _from_images(path: Path, data: ArrayDataset, format: Format, scales: Sequence[int]) -> np.ndarray:
    if len(format.shape) < 2:
        raise InputError(f"{path} is an image, and the examples are rows. Give --mask an array, or leave cells empty.")
    size = (format.shape[-2], format.shape[-1])
    with listing(path) as found:
        files = found.among(data.stems).images
        if scales:
            _require_scaled(files, size, scales)
        marks = _read_files(files, size)
    if len({file_marks.mask.shape for file_marks in marks}) > 1:
        raise InputError(f"The masks in {path} differ in their number of pages. Make them agree.")
    _report_guesses(files, marks)

    masks = np.stack([file_marks.mask for file_marks in marks])
    pages = masks.shape[1]
    if pages == 1:
        masks = masks[:, 0]
    if len(files) > 1:
        return paired(data, Dataset(masks, files=[file.name for file in files])).examples
    if pages == 1:
        return masks
    holds_every_volume = len(format.shape) == 4 and pages == len(data) * format.shape[1]
    if holds_every_volume:
        return masks.reshape(-1, *format.shape[1:])
    if found.alone:
        return masks[0]
    return masks


def _require_scaled(files: Sequence[File], size: Size, scales: Sequence[int]) -> None:
    height, width = size
    allowed = [(scale * height, scale * width) for scale in scales]
    for file, header in headers_of(files):
        if header.size not in allowed:
            own = "x".join(map(str, header.size))
            raise InputError(f"The mask {file.name} is {own}, and the measurement {height}x{width}. Make them agree.")


def _read_files(files: Sequence[File], size: Size) -> list[Marks]:
    failures: Failures = {}
    marks = for_each(lambda index: read_marks(files[index], size), files, failures)
    if failures:
        raise failure_report(failures)
    return list(marks.values())


def _report_guesses(files: Sequence[File], marks: Sequence[Marks]) -> None:
    guesses = Counter(guess for file_marks in marks for guess in file_marks.guesses)
    for guess, times in guesses.items():
        which = f"the mask {files[0].name}" if len(files) == 1 else f"{times:,} of {len(files):,} masks"
        notify(f"In {which}, {guess}. To choose otherwise, give --mask an opaque image of white on black.")
