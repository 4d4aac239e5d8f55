"""Reading and writing PNG files, through Pillow. JPEG, WebP, BMP and GIF files are read in the same way."""

from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from sigmaspace.arrays.formats.colours import CMYK, Channels, with_channels
from sigmaspace.arrays.formats.header import Header, UnsupportedFormat, check_pixel_limit
from sigmaspace.arrays.pictures import to_image
from sigmaspace.arrays.resizing import Size
from sigmaspace.files.png_mark import write_marked_png

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF")
#: Pillow's 8-bit mode for each number of channels.
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
#: The EXIF orientations that exchange height and width.
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def read_header(file: IO[bytes]) -> Header:
    with Image.open(file, formats=FORMATS) as image:
        check_pixel_limit(image.width * image.height)  # first, since looking for a PNG's EXIF decodes it
        caveats = _caveats(image)
        stored = _stored_channels(image)
        dtype = "uint16" if _is_16_bit_grey(image) else "uint8"
        return Header(
            size=_upright_size(image),
            dtype=dtype,
            channels=stored.colours,
            caveats=caveats,
            stored=stored,
            lossy=image.format in ("JPEG", "MPO"),
        )


def read_pixels(file: IO[bytes], channels: int, size: Size | None) -> np.ndarray:
    """Decode to [1, H, W, channels]. An 8-bit image is also resized to `size`, if that is given."""
    with Image.open(file, formats=FORMATS) as opened:
        if size:
            side = 2 * max(size)
            opened.draft(None, (side, side))  # a large JPEG decodes far faster at reduced size
        image = ImageOps.exif_transpose(opened)
    if _is_16_bit_grey(image):
        return _convert_16_bit(image, channels)
    return convert_8_bit(image, channels, size)


def write_png(pixels: np.ndarray, software: str, file: IO[bytes]) -> None:
    """Write pixels [H, W, C], with the name of the `software` in the file's metadata."""
    write_marked_png(to_image(pixels), file, software)


def convert_8_bit(image: Image.Image, channels: int, size: Size | None) -> np.ndarray:
    """An image as [1, H, W, channels], resized by Lanczos if `size` is given. Without alpha, it is laid on white.

    For 8-bit images Pillow is faster than `resized`, and weights colours by their alpha.
    """
    if channels not in MODES:
        raise UnsupportedFormat(f"it cannot be converted to {channels} channels to match the other files")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels in (1, 3):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image = image.convert(MODES[channels])
    if size and size != (image.height, image.width):
        height, width = size
        image = ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))[None]


def _convert_16_bit(image: Image.Image, channels: int) -> np.ndarray:
    grey = np.asarray(image, np.uint16)[None, ..., None]
    if channels in (1, 3) or not image.has_transparency_data:
        return with_channels(grey, Channels(colours=1), channels)
    alpha = (grey != image.info["transparency"]) * np.uint16(65535)
    return with_channels(np.concatenate([grey, alpha], -1), Channels(colours=1, extras=1, alpha=True), channels)


def _is_16_bit_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I;16")


def _upright_size(image: Image.Image) -> Size:
    if image.getexif().get(ExifTags.Base.Orientation) in TRANSPOSING_ORIENTATIONS:
        return image.width, image.height
    return image.height, image.width


def _stored_channels(image: Image.Image) -> Channels:
    if _is_16_bit_grey(image):
        return Channels(colours=1)
    colours = 1 if image.mode in ("1", "L", "LA") else 3
    has_alpha = image.has_transparency_data
    return Channels(colours, extras=int(has_alpha), alpha=has_alpha)


def _caveats(image: ImageFile.ImageFile) -> tuple[str, ...]:
    """Ask before the image is decoded: only its tiles tell of 16-bit colour, and decoding clears them."""
    caveats = []
    if getattr(image, "is_animated", False):  # only the formats that can be animated have the attribute
        caveats.append("have several frames, of which only the first is used")
    if ";16" in str(image.tile[:1]) and not _is_16_bit_grey(image):
        caveats.append("have 16-bit colour, which is read at 8 bits (a TIFF keeps all 16)")
    if image.mode == "CMYK":
        caveats.append(CMYK)
    return tuple(caveats)
