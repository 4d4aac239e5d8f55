"""Reading a NIfTI file, or a folder of them, into one array."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.datasets import VolumeDataset
from sigmaspace.arrays.enlarging import enlarged
from sigmaspace.arrays.folders import nifti_names, partner_sizes, single_ending
from sigmaspace.arrays.formats.nifti import Scan
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, RECORD_ALLOWANCE, max_opened_bytes, past_expansion_limit
from sigmaspace.data.layout import tile_corners
from sigmaspace.data.mapped import empty
from sigmaspace.data.names import stem_of
from sigmaspace.errors import InputError

#: Lengths or indices along the spatial axes.
Sides = tuple[int, ...]


def scans_of(path: Path, rank: int | None = None, stems: Collection[str] | None = None) -> list[Scan]:
    """The files at a path, or those that have these `stems` if any do, for a model with `rank` spatial axes.

    With no model, as with TIFF, a lone volume is a stack of slices, and in a folder each volume is an example.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    scans = [Scan(file, in_slices=False) for file in _files_at(path, stems or ())]
    if rank is None:
        is_lone_volume = path.is_file() and scans[0].times == 1
        in_slices = is_lone_volume or all(scan.depth == 1 for scan in scans)
    else:
        in_slices = rank == 2
    if in_slices:
        return [Scan(scan.path, in_slices=True) for scan in scans]
    return scans


def read_volumes(
    path: Path, scans: Sequence[Scan], crop: Sequence[int] | None = None, wanted: Mapping[str, Any] | None = None
) -> VolumeDataset:
    """Read the scans that were found at a path.

    With `crop`, they may differ in size, and are then cut into overlapping tiles that hold every crop. Before that,
    each is enlarged to any size that is `wanted` for its stem.
    """
    _require_alike(scans, allow_any_size=bool(crop))
    _require_within_limit(path, scans)
    first = scans[0]
    names = [_name_of(scan.path, path) for scan in scans]
    own_sizes = {name: scan.size for name, scan in zip(names, scans, strict=True)}
    sizes = partner_sizes(own_sizes, wanted)

    tile, corners = _plan_tiles(scans, sizes, crop)
    counts = [len(scan.placements) * len(own_corners) for scan, own_corners in zip(scans, corners, strict=True)]
    examples = empty((sum(counts), *tile, first.channels), np.result_type(*(scan.dtype for scan in scans)))
    start = 0
    for scan, size, own_corners, count in zip(scans, sizes, corners, counts, strict=True):
        examples[start : start + count] = _tiles(enlarged(scan.examples(), "last", size), tile, own_corners)
        start += count

    data = VolumeDataset(examples, channel_axis="last")
    data.ending = ".nii.gz" if first.path.suffix.lower() == ".gz" else ".nii"
    if first.channels == 1:
        data.examples = examples[..., 0]
        data.channel_axis = "none"
    if path.is_dir():
        data.files = [name for name, count in zip(names, counts, strict=True) for _ in range(count)]
    if crop:
        data.sizes = own_sizes
    if len(set(sizes)) == 1:  # tiles have no place of their own
        data.placements = [placement for scan in scans for placement in scan.placements]
    if first.in_slices and first.depth > 1:
        data.notes = [f"{first.path.name} was read as {len(first.placements):,} slices along its third axis"]
    return data


def _files_at(path: Path, stems: Collection[str]) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = nifti_names(path)
    matching = [name for name in names if stem_of(single_ending(name)) in stems]
    return [path / name for name in matching or names]


def _name_of(file: Path, path: Path) -> Path:
    """A file's name within the folder that was read, without any `.gz`."""
    if path.is_dir():
        return single_ending(file.relative_to(path))
    return single_ending(Path(file.name))


def _require_alike(scans: Sequence[Scan], allow_any_size: bool) -> None:
    first = scans[0]
    for scan in scans:
        if scan.channels != first.channels or (scan.size != first.size and not allow_any_size):
            raise InputError(
                f"{first.path.name} has shape {first.image.shape}, and {scan.path.name} has {scan.image.shape}. "
                "They need the same channels, and the same size unless you train with --crop."
            )


def _require_within_limit(path: Path, scans: Sequence[Scan]) -> None:
    """Limit how far the scans expand in all. Label maps of a usual size may be compressed by any factor."""
    allowance = max(ARRAY_ALLOWANCE, len(scans) * RECORD_ALLOWANCE)
    opened_bytes = sum(math.prod(scan.image.shape) * scan.image.get_data_dtype().itemsize for scan in scans)
    stored_bytes = sum(scan.path.stat().st_size for scan in scans)
    if opened_bytes > max_opened_bytes(stored_bytes, allowance):
        raise InputError(f"{path} is refused: {past_expansion_limit(allowance)}. Decompress its scans first.")


def _plan_tiles(
    scans: Sequence[Scan], sizes: Sequence[Sides], crop: Sequence[int] | None
) -> tuple[Sides, list[list[Sides]]]:
    """The size of a tile, and the corners of each scan's tiles. Scans of one size are each a single tile."""
    rank = len(sizes[0])
    if not crop or len(set(sizes)) == 1:
        origin = (0,) * rank
        return sizes[0], [[origin] for _ in scans]
    if rank == 3:
        crop = [crop[0]] * 3
    return tile_corners([Path(scan.path.name) for scan in scans], sizes, crop)


def _tiles(values: np.ndarray, tile: Sides, corners: Sequence[Sides]) -> np.ndarray:
    """[N, *size, C] -> [corners * N, *tile, C]."""
    tiles = []
    for corner in corners:
        window = [slice(start, start + length) for start, length in zip(corner, tile, strict=True)]
        tiles.append(values[:, *window])
    return np.concatenate(tiles)
