"""A record's mask as the weights of its loss, by the rules that a folder's masks are read by."""

import io

import numpy as np
from PIL import Image

from sigmaspace.arrays.loss_masks import read_mask
from sigmaspace.arrays.resizing import Size
from sigmaspace.data.dataset import FULL_WEIGHT


def for_image(mask: bytes | np.ndarray, own: Size, size: Size) -> np.ndarray:
    """The weights [H, W] of a picture of its `own` size that was brought to `size`."""
    if isinstance(mask, np.ndarray):
        file = io.BytesIO()
        Image.fromarray(for_array(mask, own)).save(file, "BMP")
        mask = file.getvalue()
    return read_mask(io.BytesIO(mask), own, size)[0]


def for_array(mask: bytes | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Weights from 0 to 1 are scaled to 255, and larger ones are taken to be so already."""
    if isinstance(mask, bytes) or mask.shape != shape:
        raise ValueError(f"its mask is not an array of shape {shape} (--no-masks trains without any)")
    if not 0 <= mask.min() <= mask.max() <= FULL_WEIGHT:
        raise ValueError(f"its mask has values outside 0 to {FULL_WEIGHT} (--no-masks trains without any)")
    scale = FULL_WEIGHT if mask.max() <= 1 else 1
    return np.rint(scale * mask.astype(np.float32)).astype(np.uint8)
