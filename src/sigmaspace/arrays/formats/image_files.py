"""Writing examples as PNG, TIFF and NIfTI files, at their full depth."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import tifffile
from PIL.PngImagePlugin import PngInfo

from sigmaspace.arrays.formats import nifti
from sigmaspace.arrays.pictures import is_picture, to_image
from sigmaspace.data.codec import Codec


@dataclass(frozen=True)
class Storage:
    """How results are stored, so that they are like the examples that they came from, each of which has `repeats`.

    Attributes:
        ending: the kind of file for each result in a folder, if that kind can hold it.
        placements: for NIfTI, where each example lies.
        names: each result's name in a folder, in place of its number.
    """

    ending: str | None = None
    placements: Sequence[nifti.Placement] = ()
    repeats: int = 1
    names: Sequence[str] = ()

    def placement(self, index: int) -> nifti.Placement | None:
        return self.placements[index // self.repeats] if self.placements else None


def fits_png(codec: Codec) -> bool:
    """PNG holds 8-bit pictures and 16-bit grey ones. Anything else keeps its depth in a TIFF."""
    return is_picture(codec) and (codec.dtype == "uint8" or (codec.dtype in ("uint16", "bool") and codec.shape[0] == 1))


def write_png(pixels: np.ndarray, software: str, file: BinaryIO) -> None:
    """pixels is [H, W, C]."""
    (text := PngInfo()).add_text("Software", software)
    to_image(pixels).save(file, "PNG", pnginfo=text)


def write_tiff(pixels: np.ndarray, software: str, file: BinaryIO) -> None:
    """pixels is [..., H, W, C], whose first axes become pages."""
    content = io.BytesIO()  # into a real file, NumPy would write the pixels, and would not say why that failed
    if pixels.shape[-1] == 1:
        tifffile.imwrite(content, pixels[..., 0], photometric="minisblack", software=software)
    else:
        colours = "rgb" if pixels.shape[-1] in (3, 4) and pixels.dtype != bool else "minisblack"
        tifffile.imwrite(content, pixels, photometric=colours, planarconfig="contig", software=software)
    file.write(content.getbuffer())


def as_one_scan(values: np.ndarray, storage: Storage) -> tuple[np.ndarray, nifti.Placement | None]:
    """Results [N, *size, C] as [x, y, z, time, C]. The slices of a scan make it up again, once for each repeat."""
    if values.ndim == 5:
        return np.moveaxis(values, 0, 3), storage.placement(0)
    placement, (_, *size, channels) = storage.placement(0), values.shape
    depth = (*placement.header.get_data_shape(), 1)[2] if placement else len(values) // storage.repeats
    scans = values.reshape(-1, depth, storage.repeats, *size, channels).transpose(3, 4, 1, 0, 2, 5)
    return scans.reshape(*size, depth, -1, channels), placement and placement._replace(slice=None)
