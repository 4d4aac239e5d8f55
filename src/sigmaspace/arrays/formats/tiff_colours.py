"""A TIFF's colour spaces, which its photometric tag names. tifffile gives the stored values, and converts none."""

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from sigmaspace.arrays.formats.colours import CMYK, INVERTED, LUMA, Channels
from sigmaspace.arrays.resizing import cast

JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MASK, PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
#: The number of colour samples per pixel, where it is more than one.
COLOUR_SAMPLES: dict[int, int] = {
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
#: The conversions that the user is told of.
CAVEATS: dict[int, str] = {PHOTOMETRIC.MINISWHITE: INVERTED, PHOTOMETRIC.SEPARATED: CMYK}


def can_convert(photometric: int, page: TiffPage) -> bool:
    if photometric == PHOTOMETRIC.CIELAB:
        return page.dtype == np.uint8
    return photometric in (*GREY, PHOTOMETRIC.PALETTE, *COLOUR_SAMPLES)


def to_grey_or_rgb(values: np.ndarray, photometric: int, channels: Channels, page: TiffPage) -> np.ndarray:
    """Convert values [pages, H, W, samples] to grey, with black lowest, or to RGB. Any extra samples follow."""
    if photometric == PHOTOMETRIC.PALETTE:
        return _from_palette(values, page)

    bits = page.bitspersample
    if 1 < bits < 8:
        values = cast(values * (255 / (2**bits - 1)), np.dtype(np.uint8))
        bits = 8
    white = 1 if values.dtype.kind == "f" else 2**bits - 1

    if photometric == PHOTOMETRIC.MINISWHITE:
        return _inverted(values, white, channels.alpha)
    if photometric == PHOTOMETRIC.SEPARATED:
        rgb = _from_cmyk(values[..., :4], white)
    elif photometric == PHOTOMETRIC.CIELAB:
        rgb = _convert_with_pillow(values[..., :3], "LAB")
    elif photometric == PHOTOMETRIC.YCBCR and not _is_decoded_to_rgb(page):
        rgb = _from_ycbcr(values[..., :3], white, page)
    else:
        return values
    extras = values[..., COLOUR_SAMPLES[photometric] :]
    return np.concatenate([rgb, extras], -1)


def _from_palette(values: np.ndarray, page: TiffPage) -> np.ndarray:
    palette = np.transpose(page.tags["ColorMap"].value)
    if palette.max() > 255:  # the standard asks for 16 bits, but some programs write 8
        palette = palette >> 8
    rgb = palette.astype(np.uint8).take(values[..., 0], axis=0)
    return np.concatenate([rgb, values[..., 1:].astype(np.uint8)], -1)


def _inverted(values: np.ndarray, white: int, has_alpha: bool) -> np.ndarray:
    inverted = ~values if values.dtype.kind in "bi" else white - values
    if has_alpha:
        inverted[..., 1:] = values[..., 1:]
    return inverted


def _from_cmyk(inks: np.ndarray, white: int) -> np.ndarray:
    if inks.dtype == np.uint8:  # the same result, several times faster
        return _convert_with_pillow(inks, "CMYK")
    light = white - inks.astype(np.float64)
    return cast(light[..., :3] * light[..., 3:] / white, inks.dtype)


def _convert_with_pillow(values: np.ndarray, mode: str) -> np.ndarray:
    """Convert 8-bit values [pages, H, W, samples] in one of Pillow's modes to RGB."""
    pages, height, width, _ = values.shape
    image = Image.frombytes(mode, (width, pages * height), values.tobytes())
    return np.asarray(image.convert("RGB")).reshape(pages, height, width, 3)


def _is_decoded_to_rgb(page: TiffPage) -> bool:
    """Whether the JPEG decoder has converted YCbCr already, as `tifffile.jpeg_decode_colorspace` has it do."""
    return page.compression in JPEG and page.planarconfig == PLANARCONFIG.CONTIG and not page.extrasamples


def _from_ycbcr(values: np.ndarray, white: int, page: TiffPage) -> np.ndarray:
    """Convert with the page's own coefficients and ranges, as in section 21 of TIFF 6.0. The defaults are JPEG's."""
    middle = (white + 1) // 2
    luma_red, luma_green, luma_blue = _rationals(page, "YCbCrCoefficients", LUMA)
    ranges = _rationals(page, "ReferenceBlackWhite", (0, white, middle, white, middle, white))
    low, high = ranges.reshape(3, 2).T

    scaled = (values - low) * [white, white // 2, white // 2] / (high - low)
    y, cb, cr = np.moveaxis(scaled, -1, 0)
    red = y + (2 - 2 * luma_red) * cr
    blue = y + (2 - 2 * luma_blue) * cb
    green = (y - luma_red * red - luma_blue * blue) / luma_green
    return cast(np.stack([red, green, blue], -1).clip(0, white), values.dtype)


def _rationals(page: TiffPage, tag: str, default: tuple[float, ...]) -> np.ndarray:
    """A tag's fractions, which tifffile gives as numerators and denominators in turn."""
    terms = page.tags.valueof(tag)
    if terms is None:
        return np.array(default)
    return np.divide(terms[::2], terms[1::2])
