"""The pages of a TIFF file that share their tags: their axes, their channels and their stored values."""

import math
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from sigmaspace.arrays.formats.colours import Channels
from sigmaspace.arrays.formats.header import UnsupportedFormat
from sigmaspace.arrays.formats.tiff_colours import COLOUR_SAMPLES, GREY, JPEG, can_convert

#: Channels, wavelengths, and the samples of a pixel. Any other axis but Z, Y and X is a sequence.
CHANNEL_AXES = "CES"
MAX_CHANNELS = 4096
#: A tile is decoded whole, however little of it the image covers.
MAX_TILE_PADDING = 2**26
TRUNCATED = "it was cut short, or some of its pages are missing"
#: For each value of the orientation tag, the axes of [pages, H, W, C] to reverse, after any transposition.
FLIPPED_AXES = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}


class Series:
    """A series that the file's metadata declares, or else one page. It holds `images` planes of one `size`."""

    def __init__(self, source: TiffPageSeries | TiffPage) -> None:
        self.source = source
        self.page: Any = source.keyframe  # the page whose tags stand for all
        self._check_tiles()
        self.axes, self.shape = self._axes_and_shape()
        self.size = (self._length("Y"), self._length("X"))
        self.depth = self._length("Z")

        samples = self._length(CHANNEL_AXES)
        if samples > MAX_CHANNELS:
            raise ValueError(f"its {samples:,} channels are past the limit of {MAX_CHANNELS:,}")
        self.images = math.prod(self.shape) // (math.prod(self.size) * samples)
        self.photometric = self._photometric(samples)
        self.channels = self._channels(samples)

    @property
    def is_mask(self) -> bool:
        return self.page.is_mask or self.photometric == PHOTOMETRIC.MASK

    @property
    def is_transposed(self) -> bool:
        return self._orientation >= 5

    def require_supported(self) -> None:
        page = self.page
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise UnsupportedFormat(f"its compression, {_name(page.compression)}, is not supported")
        if not can_convert(self.photometric, page):
            raise UnsupportedFormat(f"its colour space, {_name(self.photometric)}, is not supported")
        if self.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled and page.compression not in JPEG:
            raise UnsupportedFormat("its YCbCr colours are subsampled, which is supported only with JPEG compression")
        if page.dtype is None or page.dtype.kind not in "buif" or not isinstance(page.bitspersample, int):
            samples = f"{page.bitspersample}-bit {_name(page.sampleformat)} samples"
            raise UnsupportedFormat(f"its {samples} are not supported")

    def stored_values(self) -> np.ndarray:
        """The values as they are stored, in the shape [images, H, W, samples]."""
        self.require_supported()
        self._require_all_data()
        try:
            values = self.source.asarray()
        except (NotImplementedError, ImportError) as error:
            compression = _name(self.page.compression)
            raise UnsupportedFormat(f"its compression, {compression}, is not supported: {error}") from error
        if values.size != math.prod(self.shape):
            raise ValueError(TRUNCATED)
        last_axes = "ZYX" + CHANNEL_AXES  # the axes of a sequence are not found in these, and so come first
        order = sorted(range(len(self.axes)), key=lambda index: last_axes.find(self.axes[index]))
        return values.reshape(self.shape).transpose(order).reshape(self.images, *self.size, -1)

    def is_no_data(self, values: np.ndarray) -> np.ndarray:
        """Where the stored values equal the GDAL_NODATA tag."""
        no_data = self._no_data_value()
        if no_data is None:
            return np.zeros(values.shape, bool)
        if values.dtype.kind == "f":
            return _equals_float(values, no_data)
        is_integer = no_data.is_finite() and abs(no_data) <= 2**64 and no_data == int(no_data)
        if not is_integer:
            return np.zeros(values.shape, bool)
        return values == int(no_data)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Apply the orientation tag to [images, H, W, C]."""
        if self.is_transposed:
            pixels = pixels.swapaxes(1, 2)
        return np.flip(pixels, FLIPPED_AXES.get(self._orientation, ()))

    @property
    def _orientation(self) -> int:
        return self.page.tags.valueof("Orientation", 1)

    def _check_tiles(self) -> None:
        page = self.page
        if page.is_tiled and math.prod(page.chunks) > page.size + MAX_TILE_PADDING:
            raise ValueError(f"its tiles of {page.tilelength}x{page.tilewidth} are far larger than its image")

    def _axes_and_shape(self) -> tuple[str, tuple[int, ...]]:
        """Those that are declared, or a plain sequence of pages if they do not have one height and one width."""
        axes = self.source.axes.upper()
        shape = tuple(self.source.shape)
        if axes.count("Y") == axes.count("X") == 1:
            return axes, shape
        page_count = math.prod(shape) // self.page.size
        return "I" + self.page.axes, (page_count, *self.page.shape)

    def _length(self, axes: str) -> int:
        """The product of the lengths of these axes, of which any may be absent."""
        return math.prod(length for axis, length in zip(self.axes, self.shape, strict=True) if axis in axes)

    def _photometric(self, samples: int) -> int:
        """The colour space. If each channel has its own page, a palette affects only display and is ignored."""
        tag = self.page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
        if tag in GREY:
            return tag
        has_other_inks = tag == PHOTOMETRIC.SEPARATED and self.page.tags.valueof("InkSet", 1) != 1
        pages_hold_whole_pixels = samples == self.page.samplesperpixel and samples >= COLOUR_SAMPLES.get(tag, 1)
        if has_other_inks or not pages_hold_whole_pixels:
            return PHOTOMETRIC.MINISBLACK
        return tag

    def _channels(self, samples: int) -> Channels:
        colours = 1 if self.photometric in GREY else 3
        extras = samples - COLOUR_SAMPLES.get(self.photometric, 1)
        meaning = self._meaning_of_first_extra()
        has_alpha = extras == 1 and samples == self._length("S") and meaning != EXTRASAMPLE.UNSPECIFIED
        return Channels(colours, extras, has_alpha, premultiplied=has_alpha and meaning == EXTRASAMPLE.ASSOCALPHA)

    def _meaning_of_first_extra(self) -> int:
        if self.page.extrasamples:
            return self.page.extrasamples[0]
        if self.photometric == PHOTOMETRIC.RGB:
            return EXTRASAMPLE.UNASSALPHA  # as image viewers assume
        return EXTRASAMPLE.UNSPECIFIED

    def _require_all_data(self) -> None:
        """tifffile puts zeros for a missing page of an OME file, and some codecs pad a strip that is short."""
        file = self.page.parent
        if self.page.compression == COMPRESSION.NONE and not file.is_ome:
            return
        pages = self.source if isinstance(self.source, TiffPageSeries) else [self.page]
        for page in pages:
            if page is None or any(np.add(page.dataoffsets, page.databytecounts) > file.filehandle.size):
                raise ValueError(TRUNCATED)

    def _no_data_value(self) -> Decimal | None:
        text = self.page.tags.valueof("GDAL_NODATA")
        if text is None or not str(text).strip():
            return None
        try:
            return Decimal(str(text).replace(",", "."))
        except InvalidOperation as error:
            raise ValueError(f"its no-data value, {text!r}, is not a number") from error


def _equals_float(values: np.ndarray, number: Decimal) -> np.ndarray:
    if number.is_nan():
        return np.isnan(values)
    with np.errstate(over="ignore"):
        is_equal = values == values.dtype.type(float(number))
    # The largest float is a common choice, and is often written with too few digits.
    largest = math.copysign(np.finfo(values.dtype).max, number)
    if math.isclose(number, largest, rel_tol=1e-5):
        is_equal |= values == largest
    return is_equal


def _name(code: int) -> str:
    """tifffile gives a tag's value as a member of an enum, or as a bare number if it does not know it."""
    if isinstance(code, Enum):
        return code.name
    return f"number {code}"
