"""Reading many images into one array."""

import itertools
import math
import os
import statistics
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from sigmaspace.data.decoding import TRANSPARENT, Header, decode, read_header
from sigmaspace.data.folders import File
from sigmaspace.data.mapped import filled
from sigmaspace.errors import InputError

MOST_PIXELS = 1024 * 1024  # of an example, after resizing
MOST_PIXELS_KEPT = 512 * 512  # without being asked
AUTOMATIC_SIDE = 64
#: Images of mixed sizes are stored as overlapping tiles of this many crops a side.
CROPS_IN_A_TILE = 4
FILES_AT_A_TIME = 4096
Size = tuple[int, int]
Result = TypeVar("Result")


class Images(NamedTuple):
    """`examples` is [N, pages, H, W, C], without the pages or channels if there is one. `owners` index the files."""

    examples: np.ndarray
    owners: np.ndarray
    channel_axis: str
    notes: list[str]


def read_images(files: Sequence[File], size: Size | None, crop: Size | None, channels: int | None) -> Images:
    """With a `crop` and no `size`, nothing is resized, and a file may give several examples."""
    if (asked := size or crop) and math.prod(asked) > MOST_PIXELS:
        raise InputError(f"A size of {asked[0]}x{asked[1]} is past the limit of {MOST_PIXELS:,} pixels.")
    damaged: dict[Path, Exception] = {}
    found = _for_each(lambda index: _header(files[index]), files, damaged)
    readable, headers = [files[index] for index in found], list(found.values())
    if not headers:
        raise _damage_report(damaged)
    for field, what in (("dtype", "bit depth"), ("pages", "their number of pages")):
        if len(kinds := {getattr(header, field): file for file, header in zip(readable, headers, strict=True)}) > 1:
            listed = " and ".join(f"{file.name} has {kind}" for kind, file in kinds.items())
            raise InputError(f"The images differ in {what}: {listed}. Make them agree.")
    sizes, count = [header.size for header in headers], channels or max(header.channels for header in headers)
    if crop and not size:
        tile, corners = _tiling(readable, sizes, crop)
    else:
        tile = size = size or _automatic_size(sizes)
        corners = [[(0, 0)]] * len(sizes)
    firsts = np.cumsum([0, *map(len, corners)])

    def fill(examples: np.ndarray) -> None:
        def store(index: int) -> None:
            with readable[index].open() as file:
                pixels = decode(file, count, size)
            for row, (top, left) in enumerate(corners[index], firsts[index]):
                examples[row] = pixels[:, top : top + tile[0], left : left + tile[1]]

        _for_each(store, readable, damaged)
        if damaged:
            raise _damage_report(damaged)

    identity = [size, crop, [(os.fspath(file.name), file.stamp) for file in files]]
    examples = filled((int(firsts[-1]), headers[0].pages, *tile, count), headers[0].dtype, fill, identity)
    notes = Counter(note for header in headers for note in header.caveats if (note, count) != (TRANSPARENT, 4))
    notes[f"resized and centre-cropped to {tile[0]}x{tile[1]} (--size)"] = sum(size not in (None, one) for one in sizes)
    grey = count == 1 or (channels is None and count == 3 and all((one == one[..., :1]).all() for one in examples))
    notes[f"were grey, and were given {count} channels like the rest"] = (
        0 if grey else sum(h.channels == 1 for h in headers)
    )
    examples = examples[:, 0] if headers[0].pages == 1 else examples
    return Images(
        examples[..., 0] if grey else examples,
        np.repeat(np.arange(len(files)), np.diff(firsts)),
        "none" if grey else "last",
        [f"{times:,} of {len(files):,} images {note}" for note, times in notes.items() if times],
    )


def _for_each(
    read: Callable[[int], Result], files: Sequence[File], damaged: dict[Path, Exception]
) -> dict[int, Result]:
    """Read in parallel, and go on past damaged files so that all of them can be named at once."""
    results = {}
    with warnings.catch_warnings(), ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        for first in range(0, len(files), FILES_AT_A_TIME):
            futures = [pool.submit(read, index) for index in range(len(files))[first : first + FILES_AT_A_TIME]]
            for index, future in enumerate(futures, first):
                try:
                    results[index] = future.result()
                except Exception as error:  # each codec has its own ways to fail
                    damaged[files[index].name] = error
    return results


def _damage_report(damaged: dict[Path, Exception]) -> InputError:
    causes = {
        name: "not an image" if isinstance(error, UnidentifiedImageError) else error for name, error in damaged.items()
    }
    lines = [f"  {name}: {causes[name]}" for name in sorted(causes)]
    return InputError("\n".join(["These files cannot be read as images. Mend or remove them:", *lines]))


def _header(file: File) -> Header:
    with file.open() as opened:
        return read_header(opened)


def _automatic_size(sizes: Sequence[Size]) -> Size:
    """The images' own size if they share a moderate one. Otherwise their median shape, made small."""
    height, width = (statistics.median_low(lengths) for lengths in zip(*sizes, strict=True))
    if len(set(sizes)) == 1 and height * width <= MOST_PIXELS_KEPT:
        return height, width
    shrink = min(AUTOMATIC_SIDE / min(height, width), 1)
    return round(height * shrink), round(width * shrink)


def _tiling(files: Sequence[File], sizes: Sequence[Size], crop: Size) -> tuple[Size, list[list[Size]]]:
    """One size of tile, and each image's corners for it. Tiles overlap, so that every crop lies whole in one."""
    for file, (height, width) in zip(files, sizes, strict=True):
        if height < crop[0] or width < crop[1]:
            raise InputError(f"{file.name} is {height}x{width}, too small for crops of {crop[0]}x{crop[1]}. Remove it.")
    height, width = (min(CROPS_IN_A_TILE * side, *lengths) for side, *lengths in zip(crop, *sizes, strict=True))

    def starts(length: int, tile: int, side: int) -> list[int]:
        count = 1 + math.ceil((length - tile) / max(tile - side, side // 2, 1))
        return np.linspace(0, length - tile, count).round().astype(int).tolist()

    corners = [list(itertools.product(starts(h, height, crop[0]), starts(w, width, crop[1]))) for h, w in sizes]
    return (height, width), corners
