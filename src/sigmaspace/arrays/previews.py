"""A picture of some signals, images or volumes."""

import numpy as np
from PIL import Image

from sigmaspace.arrays.pictures import channels_last, contact_sheet, stretched
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.format import Format
from sigmaspace.modality import plotting


def preview(examples: np.ndarray, format: Format) -> Image.Image:
    """Signals as lines, images on a sheet, and volumes by their middle slices."""
    channels, *size = format.shape
    values = channels_last(as_tensor(examples), format)
    if len(size) == 1:
        return plotting.lines(values[..., 0], "channel 0")
    while values.ndim > 4:
        values = values[:, values.shape[1] // 2]
    if channels not in (3, 4):  # which are not colours
        values = values[..., :1]
    return contact_sheet(stretched(values, format))
