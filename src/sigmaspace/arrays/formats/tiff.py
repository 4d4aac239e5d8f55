"""Reading and writing TIFF files, through tifffile. A file's metadata gives its axes, colours and missing values."""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from sigmaspace.arrays.formats.colours import with_channels
from sigmaspace.arrays.formats.header import MAX_FILE_BYTES, Header, UnsupportedFormat, check_pixel_limit
from sigmaspace.arrays.formats.png import MODES, convert_8_bit
from sigmaspace.arrays.formats.tiff_colours import CAVEATS, GREY, JPEG, to_grey_or_rgb
from sigmaspace.arrays.formats.tiff_series import TRUNCATED, Series
from sigmaspace.arrays.pictures import to_image
from sigmaspace.arrays.resizing import Size

#: TIFF and BigTIFF, in both byte orders.
MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: The kinds of file, as tifffile names them, whose metadata arranges their pages.
KINDS_WITH_AXES = "shaped imagej ome lsm mmstack ndtiff fluoview stk sis scn qpi scanimage nih mdgel"
#: The axes of a plain stack of pages, which say nothing worth telling the user.
PLAIN_AXES = set("IQYXS")


def is_tiff(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in MAGIC


def read_header(file: IO[bytes]) -> Header:
    with _opened(file) as tiff:
        for series in tiff.series:
            series.require_supported()
        return Header(
            size=tiff.size,
            dtype=tiff.dtype.name,
            channels=tiff.default_channels,
            caveats=tiff.caveats,
            stored=tiff.first.channels,
            lossy=tiff.first.page.compression in JPEG,
            pages=tiff.depth,
            frames=tiff.frames,
            axes=tiff.named_axes,
            gaps=tiff.count_gaps(),
        )


def read_pixels(file: IO[bytes], channels: int, size: Size | None) -> np.ndarray:
    """Decode to [frames * pages, H, W, channels]. A single 8-bit picture is also resized to `size`, if given."""
    with _opened(file) as tiff:
        stored = tiff.first.channels
        _require_convertible(tiff, channels)
        pixels = tiff.pixels()
        if not tiff.is_picture or np.ma.is_masked(pixels):
            return with_channels(pixels, stored, channels)
    image = to_image(pixels[0])
    if stored.premultiplied:
        premultiplied_mode = image.mode.replace("A", "a")
        image = Image.frombytes(premultiplied_mode, image.size, image.tobytes()).convert(image.mode)
    return convert_8_bit(image, channels, size)


def write_tiff(pixels: np.ndarray, software: str, file: IO[bytes]) -> None:
    """Write pixels [..., H, W, C], whose first axes become pages, with the name of the `software` in the metadata."""
    channels = pixels.shape[-1]
    content = io.BytesIO()  # into a real file, NumPy would write the pixels, and would not say why that failed
    if channels == 1:
        tifffile.imwrite(content, pixels[..., 0], photometric="minisblack", software=software)
    elif channels in (3, 4) and pixels.dtype != bool:
        tifffile.imwrite(content, pixels, photometric="rgb", planarconfig="contig", software=software)
    else:
        tifffile.imwrite(content, pixels, photometric="minisblack", planarconfig="contig", software=software)
    file.write(content.getbuffer())


class Tiff:
    """The images of an open TIFF file: `frames` examples, each `depth` pages deep.

    Only a file with both a Z axis and a sequence axis has several frames. Otherwise all its pages form the depth.
    Thumbnails, and pages of another size than the first, are left out.
    """

    def __init__(self, file: TiffFile) -> None:
        _require_all_pages(file)
        has_metadata = any(getattr(file, f"is_{kind}") for kind in KINDS_WITH_AXES.split())
        declared = _declared_series(file) if has_metadata else []
        # Pages that no metadata joins may each have their own palette, orientation and no-data value.
        found = declared or [Series(page) for page in _pages(file)]
        full_size = [series for series in found if not series.page.is_reduced] or found
        images = [series for series in full_size if not series.is_mask] or full_size

        self.first = images[0]
        self.series = [series for series in images if series.size == self.first.size]
        self.masks = _pair_with_masks(full_size)
        _require_alike(self.series)

        self.count = sum(series.images for series in self.series)
        self.depth = self.first.depth
        if self.depth == 1:  # there is no Z axis
            self.depth = self.count
        self.frames = self.count // self.depth

        caveats = sorted({CAVEATS[series.photometric] for series in self.series if series.photometric in CAVEATS})
        if len(self.series) < len(images):
            caveats.append("have pages of other sizes than the first, which were left out")
        if has_metadata and not declared:
            caveats.append("have axes that do not match their pages or lie in other files, which were ignored")
        self.caveats = tuple(caveats)

    @property
    def size(self) -> Size:
        height, width = self.first.size
        if self.first.is_transposed:
            return width, height
        return height, width

    @property
    def dtype(self) -> np.dtype:
        """The decoded dtype. Palettes and samples of under 8 bits become 8-bit, but a 1-bit stack stays boolean."""
        is_one_bilevel_page = self.count == 1 and self.first.page.dtype == bool
        if is_one_bilevel_page or self.first.photometric == PHOTOMETRIC.PALETTE:
            return np.dtype(np.uint8)
        return np.dtype(self.first.page.dtype)

    @property
    def is_picture(self) -> bool:
        """Whether the file is a single 8-bit page, which is read as the equivalent PNG would be."""
        return self.count == 1 and self.dtype == np.uint8 and not self.first.channels.bands

    @property
    def default_channels(self) -> int:
        """A picture's alpha is left out, as a PNG's is. Any other file keeps all that it has."""
        if self.is_picture:
            return self.first.channels.colours
        return self.first.channels.total

    @property
    def named_axes(self) -> str:
        """Such as "TZYX", or "" for a plain stack of pages."""
        lengths = zip(self.first.axes, self.first.shape, strict=True)
        axes = "".join(axis for axis, length in lengths if length > 1 or axis in "YX")
        if set(axes) <= PLAIN_AXES:
            return ""
        return axes

    def count_gaps(self) -> int:
        if not self._declares_gaps():
            return 0
        return int(np.ma.count_masked(self.pixels()))

    def pixels(self) -> np.ndarray:
        """[frames * depth, H, W, channels], with the orientation applied and any missing values masked."""
        with_gaps = self._declares_gaps()
        parts = [self._pixels_of(series, with_gaps) for series in self.series]
        if any(np.ma.is_masked(part) for part in parts):
            return np.ma.concatenate(parts)
        return np.concatenate([np.asarray(part) for part in parts])

    def _declares_gaps(self) -> bool:
        return bool(self.masks) or any("GDAL_NODATA" in series.page.tags for series in self.series)

    def _pixels_of(self, series: Series, with_gaps: bool) -> np.ndarray:
        stored = series.stored_values()
        pixels = to_grey_or_rgb(stored, series.photometric, series.channels, series.page)
        if pixels.dtype == bool and self.dtype == np.uint8:
            pixels = pixels * np.uint8(255)
        if with_gaps:
            is_missing = self._is_missing(series, stored)
            pixels = np.ma.MaskedArray(pixels, np.broadcast_to(is_missing, pixels.shape).copy())
        return series.upright(pixels)

    def _is_missing(self, series: Series, stored: np.ndarray) -> np.ndarray:
        """Where a stored value is the no-data value, or the transparency mask is zero."""
        is_missing = series.is_no_data(stored)
        if series in self.masks:
            mask = self.masks[series]
            if mask.size != series.size or mask.images not in (1, series.images):
                raise UnsupportedFormat("its transparency mask differs in size from its image")
            is_missing = is_missing | (mask.stored_values() == 0)
        if series.photometric in (*GREY, PHOTOMETRIC.RGB):
            return is_missing
        return is_missing.max(-1, keepdims=True)  # each stored sample affects every colour


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Tiff]:
    with TiffFile(file, _multifile=False) as opened:  # an OME file may name other files
        tiff = Tiff(opened)
        pixels = tiff.count * math.prod(tiff.size)
        check_pixel_limit(pixels)
        if pixels * tiff.first.channels.total * tiff.dtype.itemsize > MAX_FILE_BYTES:
            raise ValueError(f"it is past the limit of {MAX_FILE_BYTES >> 30} GiB of pixels in a file")
        yield tiff


def _require_convertible(tiff: Tiff, channels: int) -> None:
    """Multiband images keep their bands, except that RGB can be read without the rest."""
    stored = tiff.first.channels
    can_convert = channels in MODES
    if stored.bands:
        can_convert = stored.colours == channels == 3
    if channels != stored.total and not can_convert:
        raise UnsupportedFormat(f"it has {stored.total} channels, which cannot be converted to {channels} (--channels)")


def _require_all_pages(file: TiffFile) -> None:
    """Refuse a truncated file, which tifffile would read in part with only a log message."""
    if not file.pages:
        raise ValueError("it has no pages, or was cut short")
    # A whole chain of pages ends with an offset of zero.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError(TRUNCATED)


def _require_alike(images: list[Series]) -> None:
    kinds = {(series.depth, series.channels.total, series.page.dtype, series.is_transposed) for series in images}
    if len(kinds) > 1:
        raise UnsupportedFormat("its pages differ in their channels, bit depth or orientation")


def _declared_series(file: TiffFile) -> list[Series]:
    """tifffile calls a series generic or uniform if it had to guess, because the metadata did not fit the pages."""
    return [Series(series) for series in file.series if series.kind not in ("generic", "uniform")]


def _pages(file: TiffFile) -> list[TiffPage]:
    """Each page, followed by its SubIFDs. A file with too many pixels is refused before all are parsed."""
    top_pages: list[TiffPage] = []
    pixels = 0
    for index in range(len(file.pages)):
        page = file.pages[index].aspage()
        top_pages.append(page)
        if page.shape == top_pages[0].shape and not page.is_mask:
            pixels += page.imagelength * page.imagewidth
            check_pixel_limit(pixels)

    pages = []
    for page in top_pages:
        pages += [page, *(page.pages or ())]
    return [page.aspage() for page in pages if page.shape]


def _pair_with_masks(found: list[Series]) -> dict[Series, Series]:
    """Each image's transparency mask: in order if the counts match, and otherwise the page that follows it."""
    images = [series for series in found if not series.is_mask]
    masks = [series for series in found if series.is_mask]
    if not images:  # a file of nothing but masks is read as images
        return {}
    if len(images) == len(masks):
        return dict(zip(images, masks, strict=True))
    return {image: mask for image, mask in itertools.pairwise(found) if mask.is_mask}
