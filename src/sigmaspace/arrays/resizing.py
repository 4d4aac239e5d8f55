"""Resizing and centre-cropping images [pages, H, W, C] of any dtype."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from sigmaspace.data.resampling import Resample

#: Height and width.
Size = tuple[int, int]


def resized(pixels: np.ndarray, size: Size, resample: Resample) -> np.ndarray:
    """Resize and centre-crop, keeping the dtype. Masked values do not affect the result."""
    if pixels.shape[1:3] == size:
        return pixels
    if resample == "nearest":
        rows = _new_centres(pixels, size, axis=1).astype(int)
        columns = _new_centres(pixels, size, axis=2).astype(int)
        return pixels[:, rows[:, None], columns]

    blend = _averaged if resample == "area" else filtered
    if not np.ma.is_masked(pixels):
        return cast(blend(pixels, size), pixels.dtype)
    # A new pixel is a blend of the known values under it, and is missing unless those have over half of the weight.
    known_weight = blend(~np.ma.getmaskarray(pixels), size)
    values = blend(np.ma.filled(pixels, 0), size) / known_weight.clip(0.5)
    return np.ma.MaskedArray(cast(values, pixels.dtype), known_weight <= 0.5)


def filtered(pixels: np.ndarray, size: Size, method: Image.Resampling = Image.Resampling.LANCZOS) -> np.ndarray:
    """Resize and centre-crop with one of Pillow's filters, to floats."""
    height, width = size

    def fitted(plane: np.ndarray) -> np.ndarray:
        return np.asarray(ImageOps.fit(Image.fromarray(plane), (width, height), method))

    pages = np.moveaxis(pixels, -1, 1).astype(np.float32)
    result = np.array([[fitted(plane) for plane in page] for page in pages], np.float64)
    return np.moveaxis(result, 1, -1)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether one size is the other scaled, but for the rounding of its sides to whole pixels."""
    (height, width), (larger_height, larger_width) = sorted([tuple(first), tuple(second)])
    return abs(height * larger_width - width * larger_height) <= max(larger_height, larger_width)


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert floats to the nearest values of a dtype."""
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind in "iu":
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def _new_pixel_side(pixels: np.ndarray, size: Size) -> float:
    """The side of a new pixel, in old pixels. It is the same along both axes, so the longer one is cropped."""
    return min(pixels.shape[1] / size[0], pixels.shape[2] / size[1])


def _new_centres(pixels: np.ndarray, size: Size, axis: int) -> np.ndarray:
    """The centres of the new rows (axis 1) or columns (axis 2), in old pixels."""
    old_length = pixels.shape[axis]
    new_length = size[axis - 1]
    return old_length / 2 + (np.arange(new_length) + 0.5 - new_length / 2) * _new_pixel_side(pixels, size)


def _averaged(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize by area averaging, in float64. Enlarging is bilinear, since the window is at least a pixel wide."""
    width = max(_new_pixel_side(pixels, size), 1)
    values = np.asarray(pixels)
    for axis in (1, 2):
        means = _window_means(np.moveaxis(values, axis, -1), _new_centres(pixels, size, axis), width)
        values = np.moveaxis(means, -1, axis)
    return values


def _window_means(lines: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    """The mean along the last axis over a window round each centre. Each pixel counts by its overlap."""
    starts = centres - width / 2
    # Summing differences from the middle pixel keeps a flat region exactly as it is.
    middle = lines[..., centres.astype(int)].astype(np.float64)
    change = np.zeros_like(middle)
    for offset in range(math.ceil(width) + 1):
        index = np.floor(starts).astype(int) + offset
        overlap = np.minimum(starts + width, index + 1) - np.maximum(starts, index)
        neighbours = lines[..., index.clip(0, lines.shape[-1] - 1)]
        change += np.where(overlap > 1e-9, neighbours - middle, 0) * overlap / width
    return middle + change
