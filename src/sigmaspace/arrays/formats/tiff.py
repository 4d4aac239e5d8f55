"""Reading a TIFF file according to its metadata: its axes, colour space and missing values."""

import itertools
import math
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from sigmaspace.arrays.formats.colours import COLOUR_SAMPLES, CONVERSIONS, GREY, SUPPORTED, Channels, from_photometric

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: Channels, wavelengths, and the samples of a pixel. Any other axis but Z, Y and X is a sequence.
CHANNEL_AXES = "CES"
#: The kinds of file, as tifffile names them, whose metadata arranges their pages.
WITH_AXES = "shaped imagej ome lsm mmstack ndtiff fluoview stk sis scn qpi scanimage nih mdgel"
TRUNCATED = "it was cut short, or some of its pages are missing"
MAX_CHANNELS = 4096
#: A tile is decoded whole, however little of it the image covers.
MAX_TILE_PADDING = 2**26


class Unsupported(ValueError):
    """A file that may be valid, but is in a form that cannot be read."""


class Series:
    """Pages that share their tags: a series that the file's metadata declares, or else one page."""

    def __init__(self, source: Any) -> None:
        self.source, self.page = source, source.keyframe
        if self.page.is_tiled and math.prod(self.page.chunks) > self.page.size + MAX_TILE_PADDING:
            raise ValueError(f"its tiles of {self.page.tilelength}x{self.page.tilewidth} are far larger than its image")
        self.axes, self.shape = source.axes.upper(), tuple(source.shape)
        if not self.axes.count("Y") == self.axes.count("X") == 1:
            self.axes, self.shape = "I" + self.page.axes, (math.prod(self.shape) // self.page.size, *self.page.shape)
        self.size = self._length("Y"), self._length("X")
        self.depth, stored = self._length("Z"), self._length(CHANNEL_AXES)
        if stored > MAX_CHANNELS:
            raise ValueError(f"its {stored:,} channels are past the limit of {MAX_CHANNELS:,}")
        self.images = math.prod(self.shape) // (math.prod(self.size) * stored)
        self.photometric = self._photometric(stored)
        self.is_mask = self.page.is_mask or self.photometric == PHOTOMETRIC.MASK
        samples = COLOUR_SAMPLES.get(self.photometric, 1)
        # An untagged fourth sample after RGB is alpha, as image viewers assume.
        first = (*self.page.extrasamples, self.photometric == PHOTOMETRIC.RGB and EXTRASAMPLE.UNASSALPHA)[0]
        alpha = stored == self._length("S") == samples + 1 and first != EXTRASAMPLE.UNSPECIFIED
        self.channels = Channels(
            1 if self.photometric in GREY else 3, stored - samples, alpha, alpha and first == EXTRASAMPLE.ASSOCALPHA
        )

    def _length(self, axes: str) -> int:
        return math.prod(length for axis, length in zip(self.axes, self.shape, strict=True) if axis in axes)

    def _photometric(self, stored: int) -> int:
        """Return the colour space. If each channel has its own page, a palette affects only display and is ignored."""
        tag = self.page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
        other_inks = tag == PHOTOMETRIC.SEPARATED and self.page.tags.valueof("InkSet", 1) != 1
        whole_pixels = stored == self.page.samplesperpixel >= COLOUR_SAMPLES.get(tag, 1)
        return tag if tag in GREY or (whole_pixels and not other_inks) else PHOTOMETRIC.MINISBLACK

    def require_supported(self) -> None:
        page = self.page
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise Unsupported(f"its compression, {_name(page.compression)}, is not supported")
        if self.photometric not in SUPPORTED:
            raise Unsupported(f"its colour space, {_name(self.photometric)}, is not supported")
        if page.dtype is None or page.dtype.kind not in "buif" or not isinstance(page.bitspersample, int):
            raise Unsupported(f"its {page.bitspersample}-bit {_name(page.sampleformat)} samples are not supported")

    def stored(self) -> np.ndarray:
        """Return the stored values as [images, H, W, channels]."""
        # tifffile puts zeros for a page that is missing, and some codecs pad a strip that is short.
        if self.page.parent.is_ome or self.page.compression != COMPRESSION.NONE:
            end = self.page.parent.filehandle.size
            for page in self.source if isinstance(self.source, tifffile.TiffPageSeries) else [self.page]:
                if page is None or any(np.add(page.dataoffsets, page.databytecounts) > end):
                    raise ValueError(TRUNCATED)
        try:
            values = self.source.asarray()
        except (NotImplementedError, ImportError) as error:
            raise Unsupported(f"its compression, {_name(self.page.compression)}, is not supported: {error}") from error
        if values.size != math.prod(self.shape):
            raise ValueError(TRUNCATED)
        order = sorted(range(len(self.axes)), key=lambda index: ("ZYX" + CHANNEL_AXES).find(self.axes[index]))
        return values.reshape(self.shape).transpose(order).reshape(self.images, *self.size, -1)

    def no_data(self, values: np.ndarray) -> np.ndarray:
        """Return where the stored values equal the GDAL_NODATA tag."""
        if (text := self.page.tags.valueof("GDAL_NODATA")) is None or not str(text).strip():
            return np.zeros(values.shape, bool)
        try:
            value = Decimal(str(text).replace(",", "."))
        except InvalidOperation as error:
            raise ValueError(f"its no-data value, {text!r}, is not a number") from error
        if values.dtype.kind != "f":
            whole = value.is_finite() and abs(value) <= 2**64 and value == int(value)
            return values == int(value) if whole else np.zeros(values.shape, bool)
        # The largest float is a common choice, and is often written with too few digits.
        largest = math.copysign(np.finfo(values.dtype).max, value)
        with np.errstate(over="ignore"):
            equal = np.isnan(values) if value.is_nan() else values == values.dtype.type(float(value))
        return equal | (values == largest) if math.isclose(value, largest, rel_tol=1e-5) else equal


class Tiff:
    """The images of an open TIFF file: `frames` examples, each `depth` pages deep.

    Only a file with both a Z axis and a sequence axis has several frames. Otherwise all its pages form the depth.
    """

    def __init__(self, file: tifffile.TiffFile, max_pixels: int) -> None:
        _require_all_pages(file)
        described = any(getattr(file, f"is_{kind}") for kind in WITH_AXES.split())
        declared = [series for series in file.series if series.kind not in ("generic", "uniform")] if described else []
        # Pages that no metadata joins may each have their own palette, orientation and no-data value.
        found = [Series(source) for source in declared or _pages(file, max_pixels)]
        found = [series for series in found if not series.page.is_reduced] or found
        images = [series for series in found if not series.is_mask] or found
        self.first = first = images[0]
        self.series = [series for series in images if series.size == first.size]
        self.masks = {} if images is found else _masks_of(found)
        self.declares_gaps = bool(self.masks) or any("GDAL_NODATA" in series.page.tags for series in self.series)
        if len({(one.depth, one.channels.total, one.page.dtype, _is_transposed(one)) for one in self.series}) > 1:
            raise Unsupported("its pages differ in their channels, bit depth or orientation")
        count = sum(series.images for series in self.series)
        self.depth = first.depth if first.depth > 1 else count
        self.frames = count // self.depth
        self.size = first.size[::-1] if _is_transposed(first) else first.size
        named = "".join(
            axis for axis, length in zip(first.axes, first.shape, strict=True) if length > 1 or axis in "YX"
        )
        self.axes = "" if set(named) <= set("IQYXS") else named
        caveats = {
            "have pages of other sizes than the first, which were left out": len(self.series) < len(images),
            "have axes that do not match their pages or lie in other files, which were ignored": described
            and not declared,
        }
        conversions = {CONVERSIONS[one.photometric] for one in self.series if one.photometric in CONVERSIONS}
        self.caveats = (*sorted(conversions), *(caveat for caveat, holds in caveats.items() if holds))

    @property
    def dtype(self) -> np.dtype:
        """The decoded dtype. Palettes and samples of under 8 bits become 8-bit, but a 1-bit stack stays boolean."""
        page, single = self.first.page, self.frames * self.depth == 1
        narrow = self.first.photometric == PHOTOMETRIC.PALETTE or (single and page.dtype == bool)
        return np.dtype(np.uint8 if narrow else page.dtype)

    def count_gaps(self) -> int:
        return int(np.ma.count_masked(self.pixels())) if self.declares_gaps else 0

    def pixels(self) -> np.ndarray:
        """Return [frames * depth, H, W, channels] with the orientation applied and any missing values masked."""
        parts = []
        for series in self.series:
            series.require_supported()
            pixels = from_photometric(stored := series.stored(), series.photometric, series.channels, series.page)
            pixels = pixels * np.uint8(255) if pixels.dtype == bool and self.dtype == np.uint8 else pixels
            if self.declares_gaps:
                gaps = series.no_data(stored) | self._hidden(series)
                if series.photometric not in (*GREY, PHOTOMETRIC.RGB):
                    gaps = gaps.any(-1, keepdims=True)
                pixels = np.ma.MaskedArray(pixels, np.broadcast_to(gaps, pixels.shape).copy())
            parts.append(_upright(pixels, series.page.tags.valueof("Orientation", 1)))
        gapped = any(map(np.ma.is_masked, parts))
        return np.ma.concatenate(parts) if gapped else np.concatenate([np.asarray(part) for part in parts])

    def _hidden(self, series: Series) -> np.ndarray | bool:
        """Return where the transparency mask is zero."""
        if (mask := self.masks.get(series)) is None:
            return False
        if mask.size != series.size or mask.images not in (1, series.images):
            raise Unsupported("its transparency mask differs in size from its image")
        mask.require_supported()
        return mask.stored() == 0


def _require_all_pages(file: tifffile.TiffFile) -> None:
    """Refuse a truncated file, which tifffile would read in part with only a log message."""
    if not file.pages:
        raise ValueError("it has no pages, or was cut short")
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError(TRUNCATED)


def _pages(file: tifffile.TiffFile, max_pixels: int) -> list[tifffile.TiffPage]:
    """List each page, followed by its SubIFDs. A file with too many pixels is refused before all are parsed."""
    pages: list[tifffile.TiffPage] = []
    pixels = 0
    for index in range(len(file.pages)):
        page = file.pages[index].aspage()
        pages.append(page)
        if page.shape == pages[0].shape and not page.is_mask:
            pixels += page.imagelength * page.imagewidth
        if pixels > max_pixels:
            raise ValueError(f"it is past the limit of {max_pixels:,} pixels in a file")
    return [one.aspage() for page in pages for one in (page, *(page.pages or ())) if one.shape]


def _masks_of(found: list[Series]) -> dict[Series, Series]:
    """Pair images with transparency masks: in order if the counts match, and otherwise with the following page."""
    images, masks = ([series for series in found if series.is_mask == wanted] for wanted in (False, True))
    if len(images) == len(masks):
        return dict(zip(images, masks, strict=True))
    return {image: mask for image, mask in itertools.pairwise(found) if mask.is_mask}


def _is_transposed(series: Series) -> bool:
    return series.page.tags.valueof("Orientation", 1) >= 5


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    flipped = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation, ())
    return np.flip(pixels.swapaxes(1, 2) if orientation >= 5 else pixels, flipped)


def _name(code: Any) -> str:
    return getattr(code, "name", f"number {code}")
