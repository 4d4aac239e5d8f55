"""Colour spaces and channel layouts, and conversion to grey or RGB at any bit depth."""

from typing import NamedTuple

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from sigmaspace.arrays.resizing import cast

LUMA = (0.299, 0.587, 0.114)
JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MASK, PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
SUPPORTED = (*GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)
#: The number of colour samples per pixel, where it is more than one.
COLOUR_SAMPLES: dict[int, int] = {
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
CMYK = "were converted from CMYK without a colour profile"
INVERTED = "were inverted, since their photometric tag says that zero is white"
CONVERSIONS: dict[int, str] = {PHOTOMETRIC.MINISWHITE: INVERTED, PHOTOMETRIC.SEPARATED: CMYK}


class Channels(NamedTuple):
    """The channels of a pixel: 1 or 3 `colours`, followed by `extras`, which are alpha or further bands."""

    colours: int
    extras: int = 0
    alpha: bool = False
    premultiplied: bool = False

    @property
    def total(self) -> int:
        return self.colours + self.extras

    @property
    def bands(self) -> bool:
        """Whether there are channels other than colour and alpha, as in a multispectral image."""
        return self.extras > self.alpha


def full_scale(dtype: np.dtype) -> float:
    """Return the value of white, which is also the alpha of an opaque pixel."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def with_channels(pixels: np.ndarray, stored: Channels, channels: int) -> np.ndarray:
    """Convert pixels to 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA) channels."""
    if channels == pixels.shape[-1]:
        return pixels
    values, white = np.asarray(pixels), full_scale(pixels.dtype)
    colours = values[..., : stored.colours]
    alpha = values[..., -1:] if stored.alpha else np.full_like(values[..., :1], white)
    if stored.alpha and channels in (1, 3):
        opacity = alpha / white
        colours = cast(colours * (1 if stored.premultiplied else opacity) + white * (1 - opacity), pixels.dtype)
    if stored.colours == 3 and channels < 3:
        colours = cast(colours @ np.array(LUMA)[:, None], pixels.dtype)
    colours = np.broadcast_to(colours, (*values.shape[:-1], 1 if channels < 3 else 3))
    values = colours if channels in (1, 3) else np.concatenate([colours, alpha], -1)
    if not np.ma.is_masked(pixels):
        return values
    return np.ma.MaskedArray(values, np.ma.getmaskarray(pixels).any(-1, keepdims=True).repeat(channels, -1))


def from_photometric(values: np.ndarray, photometric: int, channels: Channels, page: TiffPage) -> np.ndarray:
    """Convert a TIFF page's values to grey, with black lowest, or to RGB, followed by any extra samples."""
    if photometric == PHOTOMETRIC.PALETTE:
        palette = np.transpose(page.tags["ColorMap"].value)
        palette = palette >> 8 if palette.max() > 255 else palette  # some programs write 8 bits in place of 16
        return np.concatenate([palette[values[..., 0].astype(int)], values[..., 1:]], -1).astype(np.uint8)
    if 1 < (bits := page.bitspersample) < 8:
        values, bits = cast(values * (255 / (2**bits - 1)), np.dtype(np.uint8)), 8
    white = 1 if values.dtype.kind == "f" else 2**bits - 1
    if photometric == PHOTOMETRIC.MINISWHITE:
        inverted = ~values if values.dtype.kind in "bi" else white - values
        return np.concatenate([inverted[..., :1], values[..., 1:]], -1) if channels.alpha else inverted
    decoded_to_rgb = page.compression in JPEG and page.planarconfig == PLANARCONFIG.CONTIG and not page.extrasamples
    if photometric == PHOTOMETRIC.SEPARATED:
        light = white - values[..., :4].astype(np.float64)
        rgb = light[..., :3] * light[..., 3:] / white
    elif photometric == PHOTOMETRIC.YCBCR and not decoded_to_rgb:
        rgb = _from_ycbcr(values[..., :3], white, page).clip(0, white)
    else:
        return values
    return np.concatenate([cast(rgb, values.dtype), values[..., 3 + (photometric == PHOTOMETRIC.SEPARATED) :]], -1)


def has_own_ycbcr(page: TiffPage) -> bool:
    """Return whether an 8-bit page's YCbCr coefficients or ranges differ from JPEG's."""
    return not np.allclose(np.concatenate(_ycbcr_tags(page, 255)), [*LUMA, 0, 255, 128, 255, 128, 255])


def _ycbcr_tags(page: TiffPage, white: int) -> tuple[np.ndarray, np.ndarray]:
    def rationals(tag: str, default: tuple[float, ...]) -> np.ndarray:
        pairs = page.tags.valueof(tag)
        return np.array(default) if pairs is None else np.divide(pairs[::2], pairs[1::2])

    middle = (white + 1) // 2
    return rationals("YCbCrCoefficients", LUMA), rationals("ReferenceBlackWhite", (0, white, *[middle, white] * 2))


def _from_ycbcr(values: np.ndarray, white: int, page: TiffPage) -> np.ndarray:
    (red, green, blue), ranges = _ycbcr_tags(page, white)
    low, high = ranges.reshape(3, 2).T
    y, cb, cr = np.moveaxis((values - low) * [white, white // 2, white // 2] / (high - low), -1, 0)
    r, b = y + (2 - 2 * red) * cr, y + (2 - 2 * blue) * cb
    return np.stack([r, (y - red * r - blue * b) / green, b], -1)
