"""Which values of some examples are to be made anew."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset, is_images, read_dataset
from sigmaspace.data.given import paired
from sigmaspace.errors import InputError


def read_mask(source: Any, data: Dataset, codec: Codec) -> np.ndarray:
    """True where a value is missing, or where the mask is white or not zero: shaped like the examples.

    The mask is one for all examples or one for each, and may leave out the channels.
    """
    unknown = np.isnan(data.examples)
    if source is None:
        return unknown
    if is_images(source):
        masks = read_dataset(source, size="x".join(map(str, codec.shape[-2:])), channels=1, classes=False)
        pixels = (masks if len(masks) == 1 else paired(data, masks)).examples
        mask = pixels > pixels.max() / 2
    else:
        mask = read_dataset(Path(source) if isinstance(source, str | os.PathLike) else source).examples != 0
    for shape, channels in ((codec.data_shape, ()), (codec.shape[1:], -1 if codec.channel_axis == "last" else 1)):
        if shape and mask.shape in (shape, (1, *shape), (len(data), *shape)):
            return unknown | np.expand_dims(mask.reshape(-1, *shape), channels)
    raise InputError(f"The mask has shape {mask.shape}, which fits neither {data.examples.shape} nor one example.")
