"""What results remember of the files that their examples came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sigmaspace.arrays.formats.nifti import Placement
from sigmaspace.data.spooling import PendingSamples, Provenance


@dataclass(frozen=True)
class SourceFiles(Provenance):
    """Results that have this are whole examples, so one alone is written as a plain image, and not as a contact sheet.

    Attributes:
        ending: the kind of file for each result in a folder, if that kind can hold it.
        placements: for NIfTI, where each example lies.
        repeats: how many results each example has.
        names: each result's name in a folder, in place of its number.
    """

    ending: str | None = None
    placements: Sequence[Placement] = ()
    repeats: int = 1
    names: Sequence[str] = ()

    def placement(self, index: int) -> Placement | None:
        """Where the result at this index lies."""
        if not self.placements:
            return None
        return self.placements[index // self.repeats]

    def as_one_scan(self, values: np.ndarray) -> tuple[np.ndarray, Placement | None]:
        """Results [N, *size, C] as [x, y, z, time, C]. The slices of a scan make it up again, once for each repeat."""
        placement = self.placement(0)
        if values.ndim == 5:
            return np.moveaxis(values, 0, 3), placement
        _, *size, channels = values.shape
        if placement:
            depth = placement.scan_size[2]
            placement = placement._replace(slice=None)
        else:
            depth = len(values) // self.repeats
        scans = values.reshape(-1, depth, self.repeats, *size, channels).transpose(3, 4, 1, 0, 2, 5)
        return scans.reshape(*size, depth, -1, channels), placement


def source_files(samples: PendingSamples) -> SourceFiles:
    """Those of some samples, or the defaults if they have none."""
    return samples.provenance if isinstance(samples.provenance, SourceFiles) else SourceFiles()
