"""The channels of a pixel, and conversion between grey, RGB and alpha at any bit depth."""

from typing import NamedTuple

import numpy as np

from sigmaspace.arrays.resizing import cast

#: The weights of red, green and blue in a grey level, from ITU-R BT.601.
LUMA = (0.299, 0.587, 0.114)
#: Caveats of a `Header`.
CMYK = "were converted from CMYK without a colour profile"
INVERTED = "were inverted, since their photometric tag says that zero is white"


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
        return self.extras > int(self.alpha)


def full_scale(dtype: np.dtype) -> float:
    """The value of white, which is also the alpha of an opaque pixel."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max
    return 1


def with_channels(pixels: np.ndarray, stored: Channels, channels: int) -> np.ndarray:
    """Convert pixels to 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA) channels.

    A pixel with any masked value is masked in all of its new channels.
    """
    if channels == pixels.shape[-1]:
        return pixels
    values = _convert(np.asarray(pixels), stored, channels)
    if not np.ma.is_masked(pixels):
        return values
    is_missing = np.ma.getmaskarray(pixels).any(-1, keepdims=True)
    return np.ma.MaskedArray(values, is_missing.repeat(channels, -1))


def _convert(values: np.ndarray, stored: Channels, channels: int) -> np.ndarray:
    wants_alpha = channels in (2, 4)
    wanted_colours = 1 if channels < 3 else 3
    colours = values[..., : stored.colours]
    white = full_scale(values.dtype)
    alpha = values[..., -1:] if stored.alpha else np.full_like(values[..., :1], white)

    if stored.alpha and not wants_alpha:
        colours = _on_white(colours, alpha, stored.premultiplied)
    if stored.colours == 3 and wanted_colours == 1:
        colours = cast(colours @ np.array(LUMA)[:, None], values.dtype)
    colours = np.broadcast_to(colours, (*values.shape[:-1], wanted_colours))
    if wants_alpha:
        return np.concatenate([colours, alpha], -1)
    return colours


def _on_white(colours: np.ndarray, alpha: np.ndarray, is_premultiplied: bool) -> np.ndarray:
    white = full_scale(colours.dtype)
    opacity = alpha / white
    foreground = colours
    if not is_premultiplied:
        foreground = colours * opacity
    return cast(foreground + white * (1 - opacity), colours.dtype)
