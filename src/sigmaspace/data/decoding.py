"""One image file, as a viewer would show it, and at its full depth."""

import math
from typing import IO, NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps

FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_PIXELS_IN_A_FILE = 2**27
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
TRANSPARENT = "had transparency, and were laid on white (--channels 4 keeps it)"


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, once upright
    dtype: str
    channels: int
    pages: int = 1
    caveats: tuple[str, ...] = ()


def read_header(file: IO[bytes]) -> Header:
    return _tiff_header(file) or _pillow_header(file)


def decode(file: IO[bytes], channels: int, size: tuple[int, int] | None) -> np.ndarray:
    """[pages, H, W, channels]. With a size, each page is resized to cover it, and cropped about its centre."""
    if header := _tiff_header(file):
        with tifffile.TiffFile(file) as tiff:
            pixels = _with_channels(_upright(_pages(tiff), tiff.pages.first.tags.valueof("Orientation", 1)), channels)
        if len(pixels) != header.pages:
            raise ValueError("some of its pages are missing")
    else:
        pixels = _with_channels(_pillow_pixels(file, channels, size)[None], channels)
    if size is None or pixels.shape[1:3] == size:
        return pixels
    planes = np.moveaxis(pixels, -1, 1).astype(np.float32)
    resized = np.array([[_fit(Image.fromarray(plane), size) for plane in page] for page in planes], np.float64)
    if pixels.dtype.kind in "iu":
        resized = resized.round().clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
    return np.moveaxis(resized, 1, -1).astype(pixels.dtype)


def _require_moderate(*sides: int) -> None:
    if math.prod(sides) > MOST_PIXELS_IN_A_FILE:
        raise ValueError(f"it is past the limit of {MOST_PIXELS_IN_A_FILE:,} pixels in a file")


def _tiff_header(file: IO[bytes]) -> Header | None:
    """The header of a TIFF that Pillow would misread: deep, or with several pages. None for any other file."""
    is_tiff = file.read(4) in TIFF_MAGIC
    file.seek(0)
    if not is_tiff:
        return None
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        size, samples = (page.imagelength, page.imagewidth), page.samplesperpixel
        pages = sum(series.size for series in _series(tiff)) // (math.prod(size) * samples)
        _require_moderate(*size, pages)
        # Pillow has codecs, LZW among them, that tifffile lacks, and reads one deep grey page in full.
        only_pillow = page.compression not in tifffile.TIFF.DECOMPRESSORS and samples == 1
        ordinary = page.bitspersample <= 8 and page.sampleformat == 1 and (samples <= 4)
        turned = page.tags.valueof("Orientation", 1) >= 5
        header = Header(size[::-1] if turned else size, np.dtype(page.dtype).name, samples, pages)
    file.seek(0)
    return None if pages == 1 and (ordinary or only_pillow) else header


def _series(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """Those of the first page's shape, which leaves out thumbnails."""
    return [series for series in tiff.series if series.keyframe.shape == tiff.pages.first.shape]


def _pages(tiff: tifffile.TiffFile) -> np.ndarray:
    page = tiff.pages.first
    pixels = np.concatenate([series.asarray().reshape(-1, *page.shape) for series in _series(tiff)])
    return np.moveaxis(pixels, 1 + page.axes.index("S"), -1) if "S" in page.axes else pixels[..., None]


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    flipped = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation, ())
    return np.flip(pixels.swapaxes(1, 2) if orientation >= 5 else pixels, flipped)


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[-1] not in (1, channels):
        raise ValueError(f"it has {pixels.shape[-1]} channels, which cannot be made {channels}")
    return np.broadcast_to(pixels, (*pixels.shape[:-1], channels))


def _pillow_header(file: IO[bytes]) -> Header:
    with Image.open(file, formats=FORMATS) as image:
        _require_moderate(*image.size)  # first, since looking for a PNG's EXIF decodes it
        dtype = {"I": "int32", "F": "float32"}.get(image.mode, "uint16" if image.mode.startswith("I;16") else "uint8")
        caveats = {
            TRANSPARENT: image.has_transparency_data,
            "have several frames, of which only the first is used": getattr(image, "n_frames", 1) > 1,
            "have 16-bit colour, which is read at 8 bits (a TIFF keeps all 16)": dtype == "uint8"
            and ";16" in str(image.tile[:1]),
            "were converted from CMYK without a colour profile": image.mode == "CMYK",
        }
        width, height = image.size
        # Pillow turns a TIFF upright as it opens it.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        channels = 1 if dtype != "uint8" or image.mode in ("1", "L", "LA") else 3
        return Header((height, width), dtype, channels, 1, tuple(caveat for caveat, holds in caveats.items() if holds))


def _pillow_pixels(file: IO[bytes], channels: int, size: tuple[int, int] | None) -> np.ndarray:
    with Image.open(file, formats=FORMATS) as opened:
        if size:
            opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes far sooner at reduced size
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image, np.uint16 if image.mode.startswith("I;16") else None)[..., None]
    if channels not in MODES:
        raise ValueError(f"it cannot be given {channels} channels, as other files have")
    if image.has_transparency_data and channels != 4:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert(MODES[channels])
    return np.atleast_3d(np.asarray(image) if size in (None, image.size[::-1]) else _fit(image, size))


def _fit(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS))
