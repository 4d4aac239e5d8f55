"""Deciding, before anything is decoded, how each image file becomes examples: its size, tiles and resampling."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sigmaspace.arrays.bulk_decoding import without_size_warning
from sigmaspace.arrays.folders import File, partner_sizes
from sigmaspace.arrays.formats.decoding import decode
from sigmaspace.arrays.formats.header import MAX_FILE_PIXELS, Header
from sigmaspace.arrays.label_maps import look_like_labels
from sigmaspace.arrays.resizing import Size
from sigmaspace.data.layout import tile_corners
from sigmaspace.data.resampling import Resample
from sigmaspace.errors import InputError

#: The most pixels in an example, after resizing.
MAX_PIXELS = 1024 * 1024
#: By default, larger images are scaled down until their shorter side is `AUTOMATIC_SIDE`.
MAX_UNRESIZED_PIXELS = 512 * 512
AUTOMATIC_SIDE = 64
#: The longest side of a default size. A network's memory follows the longer side, since the shorter sets its depth.
MAX_AUTOMATIC_SIDE = 2048
#: How many files are examined to decide whether a data set holds label maps.
FILES_EXAMINED = 32


@dataclass(frozen=True)
class FilePlan:
    """How a file becomes examples: it is brought to `size`, and a `tile` is cut at each of the `corners`."""

    file: File
    header: Header
    size: Size
    tile: Sequence[int]
    corners: Sequence[Sequence[int]]

    @property
    def count(self) -> int:
        """The number of examples."""
        return self.header.frames * len(self.corners)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example, without its channels."""
        return self.header.pages, *self.tile

    @property
    def resizes(self) -> bool:
        return self.size != self.header.size

    def tiles(self, pixels: np.ndarray) -> np.ndarray:
        """[frames * pages, *size, ...] -> [count, *shape, ...]."""
        volumes = pixels.reshape(self.header.frames, self.header.pages, *pixels.shape[1:])
        height, width = self.tile
        return np.concatenate([volumes[:, :, y : y + height, x : x + width] for y, x in self.corners])


def plan_one_size(images: Sequence[tuple[File, Header]], size: Size | None) -> list[FilePlan]:
    """Bring every image to one size, which is chosen if it is not given."""
    size = size or automatic_size([header.size for _, header in images])
    corners = [(0, 0)]
    return [FilePlan(file, header, size, size, corners) for file, header in images]


def plan_tiles(
    images: Sequence[tuple[File, Header]], crop: Size, sizes_by_stem: Mapping[str, Any] | None
) -> list[FilePlan]:
    """Cut every image into tiles that hold all of its crops. One is resized only if its stem has a size."""
    own_sizes = {file.name: header.size for file, header in images}
    sizes = partner_sizes(own_sizes, sizes_by_stem)
    tile, all_corners = tile_corners(list(own_sizes), sizes, crop)
    return [
        FilePlan(file, header, size, tile, corners)
        for (file, header), size, corners in zip(images, sizes, all_corners, strict=True)
    ]


def automatic_size(sizes: Sequence[Size]) -> Size:
    """The images' size if they share a moderate one, and otherwise their median shape, scaled down."""
    height = statistics.median_low(height for height, _ in sizes)
    width = statistics.median_low(width for _, width in sizes)
    is_moderate = len(set(sizes)) == 1 and height * width <= MAX_UNRESIZED_PIXELS
    size = (height, width)
    if not is_moderate and min(size) > AUTOMATIC_SIDE:
        scale = AUTOMATIC_SIDE / min(size)
        size = (round(height * scale), round(width * scale))
    if max(size) > MAX_AUTOMATIC_SIDE:
        raise InputError(
            f"Images of {height:,} by {width:,} pixels are too long to train on whole: the limit for a side is "
            f"{MAX_AUTOMATIC_SIDE:,}. Train on patches with --crop {min(*size, AUTOMATIC_SIDE)}, or choose a --size."
        )
    return size


def require_small(size: Size | None, crop: Size | None) -> None:
    """Refuse examples that are too large to train on."""
    asked = size or crop
    if asked and math.prod(asked) > MAX_PIXELS:
        flag = "--size" if size else "--crop"
        raise InputError(f"A size of {asked[0]}x{asked[1]} is past the limit of {MAX_PIXELS:,} pixels. Lower {flag}.")


def require_bounded(plans: Sequence[FilePlan]) -> None:
    """A small file of many pages can grow without bound when each is enlarged."""
    for plan in plans:
        pages = plan.header.total_pages
        if pages * math.prod(plan.size) > MAX_FILE_PIXELS:
            raise InputError(
                f"At a size of {plan.size[0]}x{plan.size[1]}, the {pages:,} pages of {plan.file.name} are past the "
                f"limit of {MAX_FILE_PIXELS:,} pixels in a file. Lower --size, or split the file."
            )


def guess_resample(files: Sequence[File], headers: Sequence[Header], channels: int) -> Resample:
    """Choose one resampling method for a data set. JPEG rules out label maps, and Lanczos can overshoot."""
    is_lossy = any(header.lossy for header in headers)
    if not is_lossy and look_like_labels(_decode_some(files, channels)):
        return "nearest"
    if headers[0].dtype == "uint8":
        return "lanczos"
    return "area"


def _decode_some(files: Sequence[File], channels: int) -> Iterator[np.ndarray]:
    """The pixels of a few evenly spaced files."""
    for index in np.unique(np.linspace(0, len(files) - 1, FILES_EXAMINED).astype(int)):
        try:
            with without_size_warning(), files[index].open() as file:
                pixels = decode(file, channels)
        except Exception:  # a damaged file is reported later, together with the others
            continue
        yield pixels
