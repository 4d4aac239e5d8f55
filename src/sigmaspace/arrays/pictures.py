"""Showing examples as pictures."""

import math

import numpy as np
from PIL import Image
from torch import Tensor

from sigmaspace.data.format import Format

#: A contact sheet is enlarged until its longer side has at least this many pixels.
MIN_SHEET_SIDE = 512
BORDER_GREY = 128


def is_picture(format: Format) -> bool:
    """Whether the examples have two spatial axes, and no more channels than RGBA."""
    return len(format.shape) == 3 and format.shape[0] <= 4


def fits_png(format: Format) -> bool:
    """PNG holds 8-bit pictures, and grey ones of 1 or 16 bits. Anything else keeps its depth only in a TIFF."""
    if not is_picture(format):
        return False
    is_grey = format.shape[0] == 1
    return format.dtype == "uint8" or (is_grey and format.dtype in ("uint16", "bool"))


def channels_last(examples: Tensor, format: Format) -> np.ndarray:
    """Decoded examples, in the data's own layout, as [N, *size, C]."""
    array = examples.numpy()
    if format.channel_axis == "first":
        return np.moveaxis(array, 1, -1)
    if format.channel_axis == "none":
        return array[..., None]
    return array


def stretched(pixels: np.ndarray, format: Format) -> np.ndarray:
    """8-bit pictures as they are. Other data, and grey label maps, have their range spread over 0 to 255."""
    is_8_bit = pixels.dtype == np.uint8 and format.bounds == (0, 255)
    is_grey_label_map = format.has_discrete_values and format.shape[0] == 1
    if is_8_bit and not is_grey_label_map:
        return pixels
    low, high = format.extent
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
