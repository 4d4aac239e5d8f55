"""What is known of an image file before it is decoded, and the limits on its size."""

import math
from typing import NamedTuple

from sigmaspace.arrays.formats.colours import Channels
from sigmaspace.arrays.resizing import Size

MAX_FILE_PIXELS = 2**27
MAX_FILE_BYTES = 2**33


class UnsupportedFormat(ValueError):
    """A file that may be valid, but is in a form that cannot be read."""


class Header(NamedTuple):
    """An image file's metadata. The file holds `frames` examples, each `pages` deep.

    Attributes:
        size: height and width, after applying the orientation tag.
        channels: how many are read, unless the user asks for another number.
        caveats: what reading does to the file. Each completes "3 of 10 images ...".
        stored: the channels that the file holds.
        lossy: whether it is compressed as a JPEG.
        axes: the axes that a TIFF's metadata names, such as "TZYX".
        gaps: the number of values that are declared missing.
    """

    size: Size
    dtype: str
    channels: int
    caveats: tuple[str, ...] = ()
    stored: Channels = Channels(1)
    lossy: bool = False
    pages: int = 1
    frames: int = 1
    axes: str = ""
    gaps: int = 0

    @property
    def total_pages(self) -> int:
        return self.frames * self.pages

    @property
    def values(self) -> int:
        return self.total_pages * math.prod(self.size) * self.channels


def check_pixel_limit(pixels: int) -> None:
    if pixels > MAX_FILE_PIXELS:
        raise ValueError(f"it is past the limit of {MAX_FILE_PIXELS:,} pixels in a file")
