"""Examples as pictures."""

import math

import numpy as np
from PIL import Image
from torch import Tensor

from sigmaspace.data.codec import Codec

SHEET_SIDE = 512


def is_picture(codec: Codec) -> bool:
    return len(codec.shape) == 3 and codec.shape[0] <= 4


def channels_last(examples: Tensor, codec: Codec) -> np.ndarray:
    """Decoded examples -> [N, *size, C]."""
    array = examples.numpy()
    return {"first": np.moveaxis(array, 1, -1), "last": array, "none": array[..., None]}[codec.channel_axis]


def stretched(pixels: np.ndarray, codec: Codec) -> np.ndarray:
    """8-bit pictures as they are. Other data, and grey label maps, have their range spread over 0 to 255."""
    if pixels.dtype == np.uint8 and codec.bounds == (0, 255) and not (codec.discrete and codec.shape[0] == 1):
        return pixels
    low, high = codec.extent
    return ((pixels.astype(np.float64) - low) / (high - low or 1) * 255).round().clip(0, 255).astype(np.uint8)


def to_image(pixels: np.ndarray) -> Image.Image:
    """[H, W, C] -> grey, grey with alpha, colour, or colour with alpha."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def contact_sheet(pixels: np.ndarray, columns: int | None = None) -> Image.Image:
    """uint8 [N, H, W, C] side by side, enlarged without smoothing if they are small."""
    count, height, width, channels = pixels.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    cells = np.pad(pixels, [(0, rows * columns - count), (1, 1), (1, 1), (0, 0)], constant_values=128)
    tiled = cells.reshape(rows, columns, height + 2, width + 2, channels).swapaxes(1, 2)
    sheet = to_image(tiled.reshape(rows * (height + 2), columns * (width + 2), channels))
    zoom = math.ceil(SHEET_SIDE / max(sheet.size))
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)
