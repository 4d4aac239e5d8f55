"""Decoding one image file as a viewer would show it, at its full bit depth."""

from importlib.metadata import version
from typing import IO

import numpy as np

from sigmaspace.arrays.formats import png, tiff
from sigmaspace.arrays.formats.header import Header
from sigmaspace.arrays.resizing import Size, resized
from sigmaspace.data.resampling import Resample

#: Increment this whenever a file would decode to different pixels, which invalidates the cache.
REVISION = 3


def decoder_versions() -> list[str]:
    """The versions of everything that affects decoded pixels, for the cache key."""
    return [str(REVISION), version("pillow"), version("tifffile"), version("imagecodecs")]


def read_header(file: IO[bytes]) -> Header:
    if tiff.is_tiff(file):
        return tiff.read_header(file)
    return png.read_header(file)


def decode(file: IO[bytes], channels: int, size: Size | None = None, resample: Resample = "lanczos") -> np.ndarray:
    """Decode a file to [frames * pages, H, W, channels], resized if `size` is given. Missing values are masked."""
    # The readers resize 8-bit pictures themselves, but only by Lanczos. `resized` does all the rest.
    lanczos_size = size if resample == "lanczos" else None
    if tiff.is_tiff(file):
        pixels = tiff.read_pixels(file, channels, lanczos_size)
    else:
        pixels = png.read_pixels(file, channels, lanczos_size)
    if size is None:
        return pixels
    return resized(pixels, size, resample)
