"""Writing examples as PNG, TIFF and NIfTI files, at their full depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sigmaspace.arrays.formats import nifti
from sigmaspace.arrays.formats.png import write_png as write_png
from sigmaspace.arrays.formats.tiff import write_tiff as write_tiff
from sigmaspace.arrays.pictures import fits_png as fits_png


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


def as_one_scan(values: np.ndarray, storage: Storage) -> tuple[np.ndarray, nifti.Placement | None]:
    """Results [N, *size, C] as [x, y, z, time, C]. The slices of a scan make it up again, once for each repeat."""
    if values.ndim == 5:
        return np.moveaxis(values, 0, 3), storage.placement(0)
    placement, (_, *size, channels) = storage.placement(0), values.shape
    depth = (*placement.header.get_data_shape(), 1)[2] if placement else len(values) // storage.repeats
    scans = values.reshape(-1, depth, storage.repeats, *size, channels).transpose(3, 4, 1, 0, 2, 5)
    return scans.reshape(*size, depth, -1, channels), placement and placement._replace(slice=None)
