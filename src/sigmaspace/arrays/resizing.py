"""Resizing and centre-cropping images, with a resampling method that suits their contents."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

Size = tuple[int, int]
Resample = Literal["nearest", "lanczos", "area"]
#: An image set with this few distinct values holds labels, provided that the values repeat.
FEW_VALUES, REPEATS = 16, 4
#: An 8-bit set with more distinct values than this holds ordinary images, not labels.
MAX_8_BIT_LABELS = 200
MAX_PIXELS_EXAMINED = 2**20


def resized(pixels: np.ndarray, size: Size, resample: Resample) -> np.ndarray:
    """Resize and centre-crop [pages, H, W, C], keeping the dtype. Masked values do not affect the result."""
    if pixels.shape[1:3] == size:
        return pixels
    if resample == "nearest":
        rows, columns = (centres.astype(int) for centres in _placement(pixels, size)[1])
        return pixels[:, rows[:, None], columns]
    blend = _averaged if resample == "area" else partial(filtered, method=Image.Resampling.LANCZOS)
    if not np.ma.is_masked(pixels):
        return cast(blend(pixels, size), pixels.dtype)
    weight = blend(~np.ma.getmaskarray(pixels), size)
    values = blend(np.ma.filled(pixels, 0), size) / weight.clip(0.5)
    return np.ma.MaskedArray(cast(values, pixels.dtype), weight <= 0.5)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether one size is the other scaled, but for the rounding of its sides to whole pixels."""
    (height, width), (other_height, other_width) = sorted([tuple(first), tuple(second)])
    return abs(height * other_width - width * other_height) <= max(other_height, other_width)


def _placement(pixels: np.ndarray, size: Size) -> tuple[float, list[np.ndarray]]:
    """Return the side of a new pixel, and the centres of the new rows and columns, all in old pixels."""
    lengths = list(zip(pixels.shape[1:3], size, strict=True))
    scale = min(old / new for old, new in lengths)
    return scale, [old / 2 + (np.arange(new) + 0.5 - new / 2) * scale for old, new in lengths]


def _averaged(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize by area averaging, in float64. Enlarging is bilinear, since the window is at least a pixel wide."""
    scale, both_centres = _placement(pixels, size)
    values, width = np.asarray(pixels), max(scale, 1)
    for axis, centres in enumerate(both_centres, 1):
        lines, starts = np.moveaxis(values, axis, -1), centres - width / 2
        # Summing differences from the middle pixel keeps a flat region exactly as it is.
        middle = lines[..., centres.astype(int)].astype(np.float64)
        change = np.zeros_like(middle)
        for offset in range(math.ceil(width) + 1):
            index = np.floor(starts).astype(int) + offset
            overlap = np.minimum(starts + width, index + 1) - np.maximum(starts, index)
            covered = overlap > 1e-9
            neighbours = lines[..., index.clip(0, lines.shape[-1] - 1)]
            change += np.where(covered, neighbours - middle, 0) * overlap / width
        values = np.moveaxis(middle + change, -1, axis)
    return values


def filtered(pixels: np.ndarray, size: Size, method: Image.Resampling) -> np.ndarray:
    """Resize [pages, H, W, C] with one of Pillow's filters, as floats."""
    planes = np.moveaxis(pixels, -1, 1).astype(np.float32)
    fitted = [[np.asarray(ImageOps.fit(Image.fromarray(one), size[::-1], method)) for one in page] for page in planes]
    return np.moveaxis(np.array(fitted, np.float64), 1, -1)


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert floats to the nearest values of a dtype."""
    if dtype.kind in "iu":
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values > 0.5 if dtype.kind == "b" else values.astype(dtype)


def look_like_labels(images: Iterable[np.ndarray]) -> bool:
    """Guess whether images [pages, H, W, C] are label maps: few values, or flat regions with sharp borders."""
    seen: set[bytes] = set()
    pixels = borders = sharp = gradual = 0
    for image in map(_subsample, images):
        values = np.ascontiguousarray(image).view(f"V{image.shape[-1] * image.itemsize}")[..., 0]
        distinct, codes = np.unique(values, return_inverse=True)
        seen.update(distinct.tolist())
        if image.itemsize == 1 and len(seen) > MAX_8_BIT_LABELS:
            return False
        codes, pixels = codes.reshape(values.shape), pixels + values.size
        flat = _in_flat_square(codes)
        for axis in (1, 2):
            across = np.diff(codes, axis=axis) != 0
            borders += int(across.sum())
            sharp += int((across & np.delete(flat, 0, axis) & np.delete(flat, -1, axis)).sum())
            gradual += int((across & (np.abs(np.diff(image.astype(np.float64), axis=axis)).max(-1) <= 1)).sum())
    if len(seen) <= FEW_VALUES:
        return pixels >= REPEATS * len(seen)
    # Antialiasing and noise leave lone pixels along borders, and a gradient moves one quantisation level at a time.
    return sharp >= 0.7 * borders and gradual <= 0.9 * borders


def _subsample(image: np.ndarray) -> np.ndarray:
    """Return the centre crops of evenly spaced pages."""
    side = int(MAX_PIXELS_EXAMINED**0.5)
    top, left = (max(length - side, 0) // 2 for length in image.shape[1:3])
    middle = image[:, top : top + side, left : left + side]
    return np.nan_to_num(np.ma.filled(middle[:: -(-middle[..., 0].size // MAX_PIXELS_EXAMINED)], 0))


def _in_flat_square(codes: np.ndarray) -> np.ndarray:
    """Return which pixels of [pages, H, W] lie in a 2x2 square of equal values."""
    corner = codes[:, :-1, :-1]
    flat = (corner == codes[:, 1:, :-1]) & (corner == codes[:, :-1, 1:]) & (corner == codes[:, 1:, 1:])
    flat = np.pad(flat, [(0, 0), (1, 1), (1, 1)])
    return flat[:, :-1, :-1] | flat[:, 1:, :-1] | flat[:, :-1, 1:] | flat[:, 1:, 1:]
