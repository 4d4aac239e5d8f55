"""One image file, as a viewer would show it, and at its full depth."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import IO, NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from sigmaspace.data.colours import CMYK, JPEG, Channels, has_own_ycbcr, with_channels
from sigmaspace.data.pictures import to_image
from sigmaspace.data.resizing import Resample, Size, resized
from sigmaspace.data.tiff import MAGIC, Tiff, Unsupported

#: Raise this whenever a file would decode to other pixels, so that the cache does not serve the old ones.
REVISION = 2
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
PILLOW_CODECS = "NONE CCITTRLE CCITTFAX3 CCITTFAX4 LZW OJPEG JPEG ADOBE_DEFLATE DEFLATE PACKBITS"
MOST_PIXELS_IN_A_FILE, MOST_BYTES_IN_A_FILE = 2**27, 2**33
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class Header(NamedTuple):
    """A file gives `frames` examples, each `pages` deep. `channels` is how many it has unless others are asked for."""

    size: Size  # height and width, once upright
    dtype: str
    channels: int
    caveats: tuple[str, ...] = ()
    stored: Channels = Channels(1)
    lossy: bool = False
    pages: int = 1
    frames: int = 1
    axes: str = ""  # as a TIFF names them
    gaps: int = 0


def decoders() -> list[str]:
    """All that decides which pixels a file gives."""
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
    """[frames * pages, H, W, channels], at the given size if there is one. It is a masked array if there are gaps."""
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
        found = Tiff(opened)
        shape = (found.frames * found.depth, *found.size)
        _require_moderate(*shape)
        if math.prod(shape) * found.first.channels.total * found.dtype.itemsize > MOST_BYTES_IN_A_FILE:
            raise ValueError(f"it is past the limit of {MOST_BYTES_IN_A_FILE >> 30} GiB of pixels in a file")
        yield found


def _require_moderate(*sides: int) -> None:
    if math.prod(sides) > MOST_PIXELS_IN_A_FILE:
        raise ValueError(f"it is past the limit of {MOST_PIXELS_IN_A_FILE:,} pixels in a file")


def _is_picture(found: Tiff) -> bool:
    """One page of 8 bits, which is read as a PNG of it would be."""
    return found.frames * found.depth == 1 and found.dtype == np.uint8 and not found.first.channels.bands


def _suits_pillow(found: Tiff, file: IO[bytes]) -> bool:
    """Pillow has a few old codecs and colour spaces that tifffile lacks, but it can be trusted only with pictures."""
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
    """Bands are kept as they are, except that red, green and blue can be read without the rest."""
    stored = found.first.channels
    if channels != stored.total and (channels not in MODES or (stored.bands and (stored.colours, channels) != (3, 3))):
        raise Unsupported(f"it has {stored.total} channels, which cannot be made {channels} (--channels)")
    return with_channels(found.pixels(), stored, channels)


def _pillow_header(file: IO[bytes]) -> Header:
    with Image.open(file, formats=FORMATS) as image:
        _require_moderate(*image.size)  # first, since looking for a PNG's EXIF decodes it
        deep = image.mode.startswith("I;16")
        caveats = {
            "have several frames, of which only the first is used": getattr(image, "n_frames", 1) > 1,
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
            opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes far sooner at reduced size
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16"):
        grey = np.asarray(image, np.uint16)[None, ..., None]
        if channels in (1, 3) or not image.has_transparency_data:
            return with_channels(grey, Channels(1), channels)
        alpha = (grey != image.info["transparency"]) * np.uint16(65535)
        return with_channels(np.concatenate([grey, alpha], -1), Channels(1, 1, alpha=True), channels)
    if channels not in MODES:
        raise Unsupported(f"it cannot be given {channels} channels, as other files have")
    if image.has_transparency_data and channels != 4:
        image = image.convert("RGBA")
        if channels != 2:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return _fitted(image.convert(MODES[channels]), size)


def _fitted(image: Image.Image, size: Size | None) -> np.ndarray:
    """[1, H, W, C]. Pillow resizes an 8-bit picture sooner than `resized` does, and weighs its colours by alpha."""
    if size not in (None, image.size[::-1]):
        image = ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))[None]
