"""Reading a folder of images as a viewer would show them."""

import os
import statistics
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sigmaspace.errors import InputError

EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif")
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
MOST_PIXELS = 1024 * 1024  # of an example, after resizing
MOST_PIXELS_KEPT = 512 * 512  # without being asked
MOST_BYTES = 2**33
AUTOMATIC_SIDE = 64
Result = TypeVar("Result")


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, once upright
    dtype: str
    grey: bool
    caveats: tuple[str, ...]


def find_images(folder: Path) -> list[Path]:
    """Every image under a folder, in order of name. Hidden files and sigmaspace's own runs are passed over."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and not Path(parent, name, "run.json").exists()
        ]
        files += [Path(parent, name) for name in names if name.lower().endswith(EXTENSIONS) and name[0] != "."]
    if not files:
        raise InputError(f"There are no images in {folder}. These endings count: {', '.join(EXTENSIONS)}.")
    return sorted(files)


def read_images(files: Sequence[Path], size: tuple[int, int] | None) -> tuple[np.ndarray, list[str]]:
    """[N, H, W] if every image is grey, or else [N, H, W, 3], with notes on what was changed on the way."""
    if size and size[0] * size[1] > MOST_PIXELS:
        raise InputError(f"A size of {size[0]}x{size[1]} is past the limit of {MOST_PIXELS:,} pixels.")
    damaged: dict[Path, Exception] = {}
    headers = _for_each(_header, files, damaged)
    if not headers:
        raise _damage_report(damaged)
    dtypes = {header.dtype: file for file, header in headers.items()}
    if len(dtypes) > 1:
        kinds = " and ".join(f"{file} is {dtype}" for dtype, file in dtypes.items())
        raise InputError(f"The images differ in bit depth: {kinds}. Convert them to one depth.")
    sizes = [header.size for header in headers.values()]
    size = size or _automatic_size(sizes)
    grey = all(header.grey for header in headers.values())
    examples = np.empty((len(files), *size, *(() if grey else (3,))), next(iter(dtypes)))
    if examples.nbytes > MOST_BYTES:
        raise InputError(f"At {size[0]}x{size[1]} the images pass the limit of {MOST_BYTES >> 30} GiB. Lower --size.")
    rows = {file: row for row, file in enumerate(files)}
    _for_each(lambda file: np.copyto(examples[rows[file]], _decode(file, size, grey)), list(headers), damaged)
    if damaged:
        raise _damage_report(damaged)
    notes = Counter(caveat for header in headers.values() for caveat in header.caveats)
    notes[f"resized and centre-cropped to {size[0]}x{size[1]} (--size)"] = sum(other != size for other in sizes)
    if not grey and all((example == example[..., :1]).all() for example in examples):
        examples = examples[..., 0].copy()
    return examples, [f"{count:,} of {len(files):,} images {note}" for note, count in notes.items() if count]


def _for_each(
    read: Callable[[Path], Result], files: Sequence[Path], damaged: dict[Path, Exception]
) -> dict[Path, Result]:
    """Read files in parallel, and go on past damaged ones so that all of them can be named at once."""
    results = {}
    with warnings.catch_warnings(), ThreadPoolExecutor(os.cpu_count()) as pool:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        for file, future in [(file, pool.submit(read, file)) for file in files]:
            try:
                results[file] = future.result()
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                damaged[file] = error
    return results


def _damage_report(damaged: dict[Path, Exception]) -> InputError:
    lines = [f"  {file}: {str(error).replace(repr(str(file)), '').strip()}" for file, error in sorted(damaged.items())]
    return InputError("\n".join(["These files cannot be read as images. Mend or remove them:", *lines]))


def _header(file: Path) -> Header:
    with Image.open(file, formats=FORMATS) as image:
        dtype = {"I": "int32", "F": "float32"}.get(image.mode, "uint16" if image.mode.startswith("I;16") else "uint8")
        caveats = {
            "had transparency, and were laid on white": image.has_transparency_data,
            "have several frames, of which only the first is used": getattr(image, "n_frames", 1) > 1,
            "have 16-bit colour, which is read at 8 bits": dtype == "uint8" and ";16" in str(image.tile[:1]),
            "were converted from CMYK without a colour profile": image.mode == "CMYK",
        }
        width, height = image.size
        # Pillow turns a TIFF upright as it opens it.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        grey = dtype != "uint8" or image.mode in ("1", "L", "LA")
        return Header((height, width), dtype, grey, tuple(caveat for caveat, holds in caveats.items() if holds))


def _automatic_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The images' own size if they share a moderate one. Otherwise their median shape, made small."""
    height, width = (statistics.median_low(lengths) for lengths in zip(*sizes, strict=True))
    if len(set(sizes)) == 1 and height * width <= MOST_PIXELS_KEPT:
        return height, width
    shrink = min(AUTOMATIC_SIDE / min(height, width), 1)
    return round(height * shrink), round(width * shrink)


def _decode(file: Path, size: tuple[int, int], grey: bool) -> np.ndarray:
    with Image.open(file, formats=FORMATS) as opened:
        opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes far sooner at reduced size
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.asarray(image).astype(np.uint16))
    elif image.mode not in ("I", "F"):
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if grey else "RGB")
    return np.asarray(image if image.size == size[::-1] else ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS))
