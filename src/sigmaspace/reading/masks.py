"""Reading an inpainting mask, which says which values are to be sampled."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sigmaspace.arrays.folders import File, listing
from sigmaspace.arrays.formats.colours import INVERTED, LUMA, full_scale
from sigmaspace.arrays.formats.decoding import decode
from sigmaspace.arrays.formats.nifti import compare_orientations
from sigmaspace.arrays.formats.tiff import Unsupported
from sigmaspace.arrays.images import Failures, failure_report, for_each, header_of, headers_of
from sigmaspace.arrays.resizing import Size, filtered
from sigmaspace.arrays.volumes import read_volumes, scans_of
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError, notify
from sigmaspace.reading.conditions import paired
from sigmaspace.reading.dataset import form_of, read_dataset

#: With more colours than this, an image is a picture or has soft edges, and is not a set of flat regions.
FEW_COLOURS = 32
#: A pixel within this share of the full scale from white is white, and likewise for black.
TOLERANCE = 0.1
Reading = tuple[np.ndarray, list[str]]


def read_mask(source: Any, data: Dataset, codec: Codec, scales: Sequence[int] = ()) -> np.ndarray:
    """True where a value is missing, or where the mask is white or not zero: shaped like the examples.

    The mask is one for all examples or one for each, and may leave out the channels. An image is resized to
    fit. If there are `scales`, its size must be the examples' times one of them.
    """
    unknown = np.isnan(data.examples)
    if source is None:
        return unknown
    if (form := form_of(source)) == "volumes":
        source = _from_volumes(Path(source), data, codec)
    mask = _from_images(Path(source), data, codec, scales) if form == "images" else _from_array(source)
    for shape, channels in ((codec.data_shape, ()), (codec.shape[1:], -1 if codec.channel_axis == "last" else 1)):
        if shape and mask.shape in (shape, (1, *shape), (len(data), *shape)):
            return unknown | np.expand_dims(mask.reshape(-1, *shape), channels)
    raise InputError(f"The mask has shape {mask.shape}, which fits neither {data.examples.shape} nor one example.")


def _from_volumes(path: Path, data: Dataset, codec: Codec) -> np.ndarray:
    masks = read_volumes(path, scans_of(path, len(codec.shape) - 1, data.stems))
    if len({*(masks.files or ())}) > 1:
        return paired(data, masks).examples
    compare_orientations(data.placements, masks.placements)
    times, rest = divmod(len(data), len(masks))  # the slices of one mask serve each time of a series
    return masks.examples if rest or len(masks) == 1 else np.concatenate([masks.examples] * times)


def _from_array(source: Any) -> np.ndarray:
    values = read_dataset(source).examples if isinstance(source, str | os.PathLike) else as_array(source)
    if values.dtype.kind not in "buif":
        raise InputError(f"The mask holds values of type {values.dtype}. It must hold numbers or booleans.")
    mask, guesses = _with_gaps(np.asarray(values) != 0, np.ma.getmaskarray(values))
    for guess in guesses:
        notify(f"In the mask, {guess}.")
    return mask


def _from_images(path: Path, data: Dataset, codec: Codec, scales: Sequence[int]) -> np.ndarray:
    if len(codec.shape) < 2:
        raise InputError(f"{path} is an image, and the examples are rows. Give --mask an array, or leave cells empty.")
    failures: Failures = {}
    size = codec.shape[-2], codec.shape[-1]
    with listing(path) as found:
        found = found.among(data.stems)
        for file, header in headers_of(found.images) if scales else ():
            if header.size not in [(scale * size[0], scale * size[1]) for scale in scales]:
                sizes = ["x".join(map(str, one)) for one in (header.size, size)]
                raise InputError(
                    f"The mask {file.name} is {sizes[0]}, and the measurement {sizes[1]}. Make them agree."
                )
        readings = for_each(lambda index: _from_file(found.images[index], size), found.images, failures)
    if failures:
        raise failure_report(failures)
    masks = [mask for mask, _ in readings.values()]
    if len({mask.shape for mask in masks}) > 1:
        raise InputError(f"The masks in {path} differ in their number of pages. Make them agree.")
    for guess, times in Counter(guess for _, guesses in readings.values() for guess in guesses).items():
        which = f"the mask {found.images[0].name}" if len(masks) == 1 else f"{times:,} of {len(masks):,} masks"
        notify(f"In {which}, {guess}. To choose otherwise, give --mask an opaque image of white on black.")
    stacked = np.stack(masks)[:, 0] if len(masks[0]) == 1 else np.stack(masks)
    if len(masks) > 1:
        return paired(data, Dataset(stacked, files=[image.name for image in found.images])).examples
    if len(masks[0]) > 1 and len(codec.shape) == 4 and len(masks[0]) == len(data) * codec.shape[1]:
        return stacked.reshape(-1, *codec.shape[1:])
    return stacked[0] if found.alone and len(masks[0]) > 1 else stacked


def _from_file(file: File, size: Size) -> Reading:
    """[pages, *size]. What is marked is decided at the file's own size."""
    header = header_of(file)
    if header.stored.bands:
        raise Unsupported(f"it has {header.channels} bands. A mask for each channel must be a .npy file")
    with file.open() as opened:
        pixels = decode(opened, 4)
    gaps = np.ma.getmaskarray(pixels).max(-1)
    pixels = np.array(pixels)
    pixels[gaps, :3], pixels[gaps, 3] = 0, full_scale(pixels.dtype)
    if not np.isfinite(pixels).all():
        raise ValueError("a mask must hold finite values")
    marked, guesses = _marked(pixels[..., :3], pixels[..., 3])
    marked, more = _with_gaps(marked, gaps)
    inverted = ["white is zero, as its photometric tag says"] * (INVERTED in header.caveats)
    return _fitted(marked, size), [*inverted, *guesses, *more]


def _with_gaps(marked: np.ndarray, gaps: np.ndarray) -> Reading:
    if not gaps.any():
        return marked, []
    if (marked | gaps).all() and not gaps.all():
        return ~gaps, ["the declared gaps are taken for the background, and are kept"]
    return marked | gaps, ["the declared gaps are inpainted too"]


def _marked(colours: np.ndarray, alpha: np.ndarray) -> Reading:
    """Which pixels of an image are to be made anew, and any guess that this took."""
    painted = alpha > alpha.max() / 2
    if not painted.any():
        return painted, []
    if painted.all():
        return _white(colours)
    paint, white = colours[painted], full_scale(colours.dtype)
    is_white, is_black = paint.min(-1) >= (1 - TOLERANCE) * white, paint.max(-1) <= TOLERANCE * white
    strokes = painted.mean() <= 0.5
    if is_white.all():
        return painted, [] if strokes else ["what is white is inpainted, and what is transparent is kept"]
    if is_white.any() and is_black.any() and (is_white | is_black).mean() > 0.8:
        return painted & _white(colours)[0], ["what is white is inpainted, and what is black or transparent is kept"]
    if strokes and (is_black.all() or _is_flat(colours[alpha >= (1 - TOLERANCE) * alpha.max()], white)):
        return painted, ["the strokes on the transparent layer are inpainted"]
    return ~painted, ["the transparent holes are inpainted"]


def _is_flat(paint: np.ndarray, white: float) -> bool:
    """Whether pixels [n, 3] have a few colours, or mostly one that blurring or compression has shaded."""
    distances = np.abs(paint - np.median(paint, axis=0)).max(-1)
    return _count_colours(paint) <= FEW_COLOURS or (distances <= TOLERANCE * white).mean() > 0.8


def _white(colours: np.ndarray) -> Reading:
    """White in an opaque image, which for a mask of 0 and 1, or of red on black, is whatever is not black."""
    white = full_scale(colours.dtype)
    lit, has_white = (colours != 0).any(-1), (colours.min(-1) >= (1 - TOLERANCE) * white).any()
    count = _count_colours(colours[lit])
    if count == 0 or (count == 1 and (has_white or not lit.all())):
        return lit, []
    if count <= FEW_COLOURS and not has_white and not lit.all():
        return lit, ["all that is not black is inpainted"]
    brightness = colours @ np.array(LUMA, np.float32)
    return brightness > brightness.max() / 2, ["all that is over half as bright as the brightest pixel is inpainted"]


def _count_colours(colours: np.ndarray) -> int:
    """How many distinct rows there are, counted up to one past `FEW_COLOURS`."""
    for count in range(FEW_COLOURS + 1):
        if not len(colours):
            return count
        colours = colours[(colours != colours[0]).any(-1)]
    return FEW_COLOURS + 1


def _fitted(marked: np.ndarray, size: Size) -> np.ndarray:
    """The pixels that are at least half marked, and those under a stroke so thin that it would vanish."""
    if marked.shape[1:] == size:
        return marked
    cover = filtered(marked[..., None], size, Image.Resampling.BOX)[..., 0]
    most = cover >= 0.5 - 1e-6
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(most, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    return most | ((cover > 0) & ~windows.any((-2, -1)))
