"""Telling label maps, such as segmentations, from pictures. Blending their pixels would make up new labels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

#: Images with this few distinct values hold labels, provided that each occurs `MIN_REPEATS` times on average.
FEW_VALUES = 16
MIN_REPEATS = 4
#: 8-bit images with more distinct values than this are pictures.
MAX_8_BIT_LABELS = 200
MIN_SHARP_FRACTION = 0.7
MAX_GRADUAL_FRACTION = 0.9
MAX_PIXELS_EXAMINED = 2**20


@dataclass
class BorderCounts:
    """Counts of the pairs of neighbouring pixels that differ.

    Attributes:
        sharp: those whose pixels both lie in flat regions. Antialiasing and noise leave lone pixels along a border.
        gradual: those that differ by one quantisation level, as in a gradient.
    """

    total: int = 0
    sharp: int = 0
    gradual: int = 0

    def add(self, image: np.ndarray, codes: np.ndarray) -> None:
        """Count in an image [pages, H, W, C]. Its `codes` [pages, H, W] are equal where its pixels are."""
        is_flat = _in_flat_square(codes)
        for axis in (1, 2):
            is_border = np.diff(codes, axis=axis) != 0
            both_are_flat = np.delete(is_flat, 0, axis) & np.delete(is_flat, -1, axis)
            step = np.abs(np.diff(image.astype(np.float64), axis=axis)).max(-1)
            self.total += int(is_border.sum())
            self.sharp += int((is_border & both_are_flat).sum())
            self.gradual += int((is_border & (step <= 1)).sum())


def look_like_labels(images: Iterable[np.ndarray]) -> bool:
    """Guess whether images [pages, H, W, C] are label maps: few values, or flat regions with sharp borders."""
    seen: set[bytes] = set()
    pixel_count = 0
    borders = BorderCounts()
    for image in map(_subsample, images):
        values = _as_one_value_per_pixel(image)
        distinct, codes = np.unique(values, return_inverse=True)
        seen.update(distinct.tolist())
        if image.itemsize == 1 and len(seen) > MAX_8_BIT_LABELS:
            return False
        pixel_count += values.size
        borders.add(image, codes.reshape(values.shape))

    if len(seen) <= FEW_VALUES:
        return pixel_count >= MIN_REPEATS * len(seen)
    are_sharp = borders.sharp >= MIN_SHARP_FRACTION * borders.total
    return are_sharp and borders.gradual <= MAX_GRADUAL_FRACTION * borders.total


def _subsample(image: np.ndarray) -> np.ndarray:
    """The centre crops of evenly spaced pages, with zero for each missing value."""
    side = math.isqrt(MAX_PIXELS_EXAMINED)
    top = max(image.shape[1] - side, 0) // 2
    left = max(image.shape[2] - side, 0) // 2
    crops = image[:, top : top + side, left : left + side]
    stride = math.ceil(crops[..., 0].size / MAX_PIXELS_EXAMINED)
    return np.nan_to_num(np.ma.filled(crops[::stride], 0))


def _as_one_value_per_pixel(image: np.ndarray) -> np.ndarray:
    """View the channels of each pixel as one string of bytes: [pages, H, W]."""
    pixel_bytes = image.shape[-1] * image.itemsize
    return np.ascontiguousarray(image).view(f"V{pixel_bytes}")[..., 0]


def _in_flat_square(codes: np.ndarray) -> np.ndarray:
    """Which pixels of [pages, H, W] lie in a 2x2 square of equal values."""
    corner = codes[:, :-1, :-1]
    flat = (corner == codes[:, 1:, :-1]) & (corner == codes[:, :-1, 1:]) & (corner == codes[:, 1:, 1:])
    flat = np.pad(flat, [(0, 0), (1, 1), (1, 1)])
    return flat[:, :-1, :-1] | flat[:, 1:, :-1] | flat[:, :-1, 1:] | flat[:, 1:, 1:]
