"""Showing examples as pictures."""

import math

import numpy as np
from PIL import Image
from torch import Tensor

from sigmaspace.data.codec import Codec

#: A contact sheet is enlarged until its longer side has at least this many pixels.
MIN_SHEET_SIDE = 512
BORDER_GREY = 128


def is_picture(codec: Codec) -> bool:
    """Whether the examples have two spatial axes, and no more channels than RGBA."""
    return len(codec.shape) == 3 and codec.shape[0] <= 4


def fits_png(codec: Codec) -> bool:
    """PNG holds 8-bit pictures, and grey ones of 1 or 16 bits. Anything else keeps its depth only in a TIFF."""
    if not is_picture(codec):
        return False
    is_grey = codec.shape[0] == 1
    return codec.dtype == "uint8" or (is_grey and codec.dtype in ("uint16", "bool"))


def channels_last(examples: Tensor, codec: Codec) -> np.ndarray:
    """Decoded examples, in the data's own layout, as [N, *size, C]."""
    array = examples.numpy()
    if codec.channel_axis == "first":
        return np.moveaxis(array, 1, -1)
    if codec.channel_axis == "none":
        return array[..., None]
    return array


def stretched(pixels: np.ndarray, codec: Codec) -> np.ndarray:
    """8-bit pictures as they are. Other data, and grey label maps, have their range spread over 0 to 255."""
    is_8_bit = pixels.dtype == np.uint8 and codec.bounds == (0, 255)
    is_grey_label_map = codec.discrete and codec.shape[0] == 1
    if is_8_bit and not is_grey_label_map:
        return pixels
    low, high = codec.extent
    span = high - low or 1
    levels = (pixels.astype(np.float64) - low) / span * 255
    return levels.round().clip(0, 255).astype(np.uint8)


def to_image(pixels: np.ndarray) -> Image.Image:
    """[H, W, C] as grey, grey with alpha, colour, or colour with alpha."""
    if pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    return Image.fromarray(pixels)


def contact_sheet(pixels: np.ndarray, columns: int | None = None) -> Image.Image:
    """Lay uint8 pictures [N, H, W, C] out in a grid, enlarged without smoothing if they are small."""
    count = len(pixels)
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    empty_cells = rows * columns - count
    cells = np.pad(pixels, [(0, empty_cells), (1, 1), (1, 1), (0, 0)], constant_values=BORDER_GREY)

    _, height, width, channels = cells.shape
    grid = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    sheet = to_image(grid.reshape(rows * height, columns * width, channels))
    zoom = math.ceil(MIN_SHEET_SIDE / max(sheet.size))
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)
