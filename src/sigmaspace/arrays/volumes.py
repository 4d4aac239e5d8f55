"""Reading a NIfTI file, or a folder of them, into one array."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.folders import nifti_names, partner_sizes, single_ending, stem_of
from sigmaspace.arrays.formats.nifti import Scan
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, RECORD_ALLOWANCE, max_opened_bytes, past_expansion_limit
from sigmaspace.data.interpolation import enlarged
from sigmaspace.data.layout import tile_corners
from sigmaspace.data.mapped import empty
from sigmaspace.errors import InputError


def scans_of(path: Path, rank: int | None = None, stems: Collection[str] | None = None) -> list[Scan]:
    """The files at a path, or those that have these `stems` if any do, for a model with `rank` spatial axes.

    With no model, as with TIFF, a lone volume is a stack of slices, and in a folder each volume is an example.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    files = [path / name for name in nifti_names(path)] if path.is_dir() else [path]
    wanted = [file for file in files if path.is_dir() and stem_of(_name_of(file, path)) in (stems or ())]
    scans = [Scan(file, in_slices=False) for file in wanted or files]
    is_stack = path.is_file() and scans[0].times == 1
    if rank == 2 or (rank is None and (is_stack or all(scan.depth == 1 for scan in scans))):
        return [Scan(scan.path, in_slices=True) for scan in scans]
    return scans


def read_volumes(
    path: Path, scans: Sequence[Scan], crop: Sequence[int] | None = None, wanted: Mapping[str, Any] | None = None
) -> Dataset:
    """With `crop`, they may differ in size, and are then cut into overlapping tiles that hold every crop.

    Before that, each is enlarged to any size that is `wanted` for its stem.
    """
    first, own = scans[0], {_name_of(scan.path, path): scan.size for scan in scans}
    sizes = partner_sizes(own, wanted)
    for scan in scans:
        if scan.channels != first.channels or (scan.size != first.size and not crop):
            raise InputError(
                f"{first.path.name} has shape {first.image.shape}, and {scan.path.name} has {scan.image.shape}. "
                "They need the same channels, and the same size unless you train with --crop."
            )
    _require_within_limit(path, scans)
    tile, corners = sizes[0], [[(0,) * len(first.size)]] * len(scans)
    if crop and len(set(sizes)) > 1:
        crop = crop if len(tile) == 2 else [crop[0]] * 3
        tile, corners = tile_corners([Path(scan.path.name) for scan in scans], sizes, crop)
    counts = [len(scan.placements) * len(places) for scan, places in zip(scans, corners, strict=True)]
    examples = empty((sum(counts), *tile, first.channels), np.result_type(*(scan.dtype for scan in scans)))
    for scan, size, places, end, count in zip(scans, sizes, corners, itertools.accumulate(counts), counts, strict=True):
        values, windows = enlarged(scan.examples(), "last", size), [map(slice, at, np.add(at, tile)) for at in places]
        examples[end - count : end] = np.concatenate([values[(slice(None), *window)] for window in windows])
    owners = [scan.path for scan, count in zip(scans, counts, strict=True) for _ in range(count)]
    sliced = first.in_slices and first.depth > 1
    return Dataset(
        examples[..., 0] if first.channels == 1 else examples,
        files=[_name_of(file, path) for file in owners] if path.is_dir() else None,
        channel_axis="none" if first.channels == 1 else "last",
        notes=[f"{first.path.name} was read as {len(first.placements):,} slices along its third axis"] * sliced,
        form="volumes",
        sizes=own if crop else {},
        ending=".nii.gz" if first.path.suffix.lower() == ".gz" else ".nii",
        placements=[one for scan in scans for one in scan.placements] if len(set(sizes)) == 1 else (),
    )


def _require_within_limit(path: Path, scans: Sequence[Scan]) -> None:
    """Each is within the limit alone, and many may still not be. Label maps of a usual size pack by any factor."""
    allowance = max(ARRAY_ALLOWANCE, len(scans) * RECORD_ALLOWANCE)
    opened = sum(math.prod(scan.image.shape) * scan.image.get_data_dtype().itemsize for scan in scans)
    if opened > max_opened_bytes(sum(scan.path.stat().st_size for scan in scans), allowance):
        raise InputError(f"{path} is refused: {past_expansion_limit(allowance)}. Decompress its scans first.")


def _name_of(file: Path, folder: Path) -> Path:
    """With a single ending, so that it pairs with a file that is compressed or not."""
    name = file.relative_to(folder) if folder.is_dir() else Path(file.name)
    return single_ending(name)
