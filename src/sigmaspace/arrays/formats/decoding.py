"""Decoding one image file as a viewer would show it, at its full bit depth."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import IO, NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from sigmaspace.arrays.formats.colours import CMYK, JPEG, Channels, has_own_ycbcr, with_channels
from sigmaspace.arrays.formats.tiff import MAGIC, Tiff, Unsupported
from sigmaspace.arrays.pictures import to_image
from sigmaspace.arrays.resizing import Resample, Size, resized

#: Increment this whenever a file would decode to different pixels, which invalidates the cache.
REVISION = 2
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
PILLOW_CODECS = "NONE CCITTRLE CCITTFAX3 CCITTFAX4 LZW OJPEG JPEG ADOBE_DEFLATE DEFLATE PACKBITS"
MAX_FILE_PIXELS, MAX_FILE_BYTES = 2**27, 2**33
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class Header(NamedTuple):
    """An image file's metadata. The file holds `frames` examples, each `pages` deep, by default with `channels`."""

    size: Size  # height and width, after applying the orientation tag
    dtype: str
    channels: int
    caveats: tuple[str, ...] = ()
    stored: Channels = Channels(1)
    lossy: bool = False
    pages: int = 1
    frames: int = 1
    axes: str = ""  # as a TIFF names them
    gaps: int = 0

    @property
    def values(self) -> int:
        return math.prod((self.frames, self.pages, *self.size, self.channels))


def decoders() -> list[str]:
    """Return the versions of everything that affects decoded pixels, for the cache key."""
    return [str(REVISION), version("pillow"), version("tifffile")]


def read_header(file: IO[bytes]) -> Header:
    with _as_tiff(file) as found:
        if found is None:
            return _pillow_header(file)
        stored, picture = found.first.channels, _is_picture(found)
        if not _suits_pillow(found, file):
            for series in found.series:
                series.require_supported()
        return Header(
            found.size,
            "uint8" if picture else found.dtype.name,
            stored.colours if picture else stored.total,
            found.caveats,
            stored,
            found.first.page.compression in JPEG,
            found.depth,
            found.frames,
            found.axes,
            found.count_gaps(),
        )


def decode(file: IO[bytes], channels: int, size: Size | None = None, resample: Resample = "lanczos") -> np.ndarray:
    """Decode a file to [frames * pages, H, W, channels], resized if `size` is given. Missing values are masked."""
    smooth = size if resample == "lanczos" else None
    with _as_tiff(file) as found:
        if found is None or (_suits_pillow(found, file) and not found.count_gaps()):
            pixels = _pillow_pixels(file, channels, smooth)
        else:
            pixels = _tiff_pixels(found, channels)
            if _is_picture(found) and not np.ma.is_masked(pixels):
                pixels = _fitted(to_image(pixels[0]), smooth)
    return pixels if size is None else resized(pixels, size, resample)


@contextmanager
def _as_tiff(file: IO[bytes]) -> Iterator[Tiff | None]:
    is_tiff = file.read(4) in MAGIC
    file.seek(0)
    if not is_tiff:
        yield None
        return
    with tifffile.TiffFile(file, _multifile=False) as opened:  # an OME file may name other files
        found = Tiff(opened, MAX_FILE_PIXELS)
        shape = (found.frames * found.depth, *found.size)
        _check_pixel_limit(*shape)
        if math.prod(shape) * found.first.channels.total * found.dtype.itemsize > MAX_FILE_BYTES:
            raise ValueError(f"it is past the limit of {MAX_FILE_BYTES >> 30} GiB of pixels in a file")
        yield found


def _check_pixel_limit(*sides: int) -> None:
    if math.prod(sides) > MAX_FILE_PIXELS:
        raise ValueError(f"it is past the limit of {MAX_FILE_PIXELS:,} pixels in a file")


def _is_picture(found: Tiff) -> bool:
    """Return whether the file is a single 8-bit page, which is read as the equivalent PNG would be."""
    return found.frames * found.depth == 1 and found.dtype == np.uint8 and not found.first.channels.bands


def _suits_pillow(found: Tiff, file: IO[bytes]) -> bool:
    """Return whether to use Pillow, which has codecs that tifffile lacks but is reliable only for 8-bit images."""
    first, page, stored = found.first, found.first.page, found.first.channels
    plain = _is_picture(found) and page.treeindex == (0,) and first.size == (page.imagelength, page.imagewidth)
    if not plain or getattr(page.compression, "name", None) not in PILLOW_CODECS.split():
        return False
    try:
        with Image.open(file, formats=["TIFF"]) as image:
            mode = image.mode
    except UnidentifiedImageError:
        return False
    raw, planar = page.compression == COMPRESSION.NONE, page.planarconfig == PLANARCONFIG.SEPARATE
    misread = (
        first.photometric != page.photometric,
        planar and stored.alpha and (stored.colours == 1 or (raw and stored.premultiplied)),
        first.photometric == PHOTOMETRIC.YCBCR and raw and (planar or mode != "YCbCr" or has_own_ycbcr(page)),
        first.photometric == PHOTOMETRIC.PALETTE and page.colormap.max() <= 255,
    )
    return not any(misread)


def _tiff_pixels(found: Tiff, channels: int) -> np.ndarray:
    """Return the pixels. Multiband images keep their bands, except that RGB can be read without the rest."""
    stored = found.first.channels
    if channels != stored.total and (channels not in MODES or (stored.bands and (stored.colours, channels) != (3, 3))):
        raise Unsupported(f"it has {stored.total} channels, which cannot be converted to {channels} (--channels)")
    return with_channels(found.pixels(), stored, channels)


def _pillow_header(file: IO[bytes]) -> Header:
    with Image.open(file, formats=FORMATS) as image:
        _check_pixel_limit(*image.size)  # first, since looking for a PNG's EXIF decodes it
        deep = image.mode.startswith("I;16")
        caveats = {
            "have several frames, of which only the first is used": getattr(image, "is_animated", False),
            "have 16-bit colour, which is read at 8 bits (a TIFF keeps all 16)": not deep
            and ";16" in str(image.tile[:1]),
            CMYK: image.mode == "CMYK",
        }
        width, height = image.size
        if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        colours, alpha = 1 if deep or image.mode in ("1", "L", "LA") else 3, image.has_transparency_data and not deep
        return Header(
            (height, width),
            "uint16" if deep else "uint8",
            colours,
            tuple(caveat for caveat, holds in caveats.items() if holds),
            Channels(colours, int(alpha), alpha),
            lossy=image.format in ("JPEG", "MPO"),
        )


def _pillow_pixels(file: IO[bytes], channels: int, size: Size | None) -> np.ndarray:
    with Image.open(file, formats=FORMATS) as opened:
        if size:
            opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes far faster at reduced size
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16"):
        grey = np.asarray(image, np.uint16)[None, ..., None]
        if channels in (1, 3) or not image.has_transparency_data:
            return with_channels(grey, Channels(1), channels)
        alpha = (grey != image.info["transparency"]) * np.uint16(65535)
        return with_channels(np.concatenate([grey, alpha], -1), Channels(1, 1, alpha=True), channels)
    if channels not in MODES:
        raise Unsupported(f"it cannot be converted to {channels} channels to match the other files")
    if image.has_transparency_data and channels != 4:
        image = image.convert("RGBA")
        if channels != 2:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return _fitted(image.convert(MODES[channels]), size)


def _fitted(image: Image.Image, size: Size | None) -> np.ndarray:
    """Resize to [1, H, W, C]. For 8-bit images Pillow is faster than `resized`, and weights colours by alpha."""
    if size not in (None, image.size[::-1]):
        image = ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))[None]
