"""What is known about examples on a grid, by what they were read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sigmaspace.arrays.folder_layout import FolderLayout
from sigmaspace.arrays.formats.nifti import Placement
from sigmaspace.arrays.windows import find_windows
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import cut, spatial_axes
from sigmaspace.data.names import stem_of
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.resampling import Resample


@dataclass(kw_only=True)
class ArrayDataset(Dataset):
    """Signals, images or volumes. `ArrayDataset.of(data)` views any data set as one.

    Attributes:
        resample: the method of resizing that was asked for or guessed, if any was.
        file_sizes: each image's size before it was resized, by its name.
        sizes: each file's own size by its name, if the examples are tiles to be cropped.
        zoom: for a condition that is cropped with its examples, how much each axis was enlarged to match them.
        layout: what the names in a folder said about splits and masks, if they said anything.
        is_part: whether these are only some of a folder's files, which share a size.
        ending: the suffix that files of results should have.
        placements: where each example lies in space, if it is from a NIfTI file.
    """

    resample: Resample | None = None
    file_sizes: Mapping[Path, Sequence[int]] = field(default_factory=dict)
    sizes: Mapping[Path, Sequence[int]] = field(default_factory=dict)
    zoom: tuple[float, ...] | None = None
    layout: FolderLayout | None = None
    is_part: bool = False
    ending: str | None = None
    placements: Sequence[Placement] = ()

    @property
    def stems(self) -> set[str] | None:
        """For a part of a folder, the stems that pick its partners from another folder."""
        if not self.is_part:
            return None
        return {stem_of(file) for file in self.files or ()}

    def matching_crops(self, rows: np.ndarray, size: Sequence[int], uniform: np.ndarray) -> np.ndarray:
        if self.zoom is None:
            return self.examples[rows]
        axes = spatial_axes(self.channel_axis or "none")
        shape = list(self.examples.shape[1:])
        shape[axes] = size
        positions = np.zeros((len(rows), len(shape)))
        positions[:, axes] = uniform
        return cut(self.examples, rows, shape, positions)


class PlainArray(ArrayDataset):
    """One array, from memory or from a file."""

    def find_related_examples(self) -> None:
        super().find_related_examples()
        self.windows = find_windows(self.with_gaps())


class ItemDataset(ArrayDataset):
    """The items of a PyTorch Dataset or DataLoader, or a sequence of dicts."""


class ImageDataset(ArrayDataset):
    """Image files, or the pages of one."""

    def given_labels(self, request: ReadRequest) -> ArrayLike | None:
        if self.files is None:
            return super().given_labels(request)
        return self.labels  # the reader matched them to the files, before it decoded any


class VolumeDataset(ArrayDataset):
    """NIfTI scans, or their slices."""

    def given_labels(self, request: ReadRequest) -> ArrayLike | None:
        return request.given_labels(len(self))  # in order, and never by name
