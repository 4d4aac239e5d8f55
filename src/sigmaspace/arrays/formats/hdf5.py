"""HDF5 files, through h5py. A dataset is read as a `.npy` file would be, with the examples along its first axis."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sigmaspace.arrays.formats import matlab
from sigmaspace.arrays.formats.hdf5_sources import Sources, broken_link
from sigmaspace.arrays.formats.hdf5_sources import library as library
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, check_expansion
from sigmaspace.data.mapped import empty
from sigmaspace.errors import notify

MAGIC = b"\x89HDF\r\n"
#: A file may start with a block of its writer's own, whose size is this one or a larger power of two.
MIN_USER_BLOCK = 512
#: The name of the dataset that is written.
DATASET = "data"
#: Attributes by which netCDF and others change what the stored numbers mean.
CONVENTIONS = ("scale_factor", "add_offset", "_FillValue", "missing_value")


def is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        offset = 0
        while (start := file.read(len(MAGIC))) not in (MAGIC, b""):
            offset = max(2 * offset, MIN_USER_BLOCK)
            file.seek(offset)
    return start == MAGIC


def read_hdf5(path: Path, name: str | None) -> np.ndarray:
    """The dataset of this name, or else the only one that holds an array of numbers."""
    with library().File(path, "r") as file:
        dataset = _chosen(file, name)
        sources = Sources.of(dataset)
        opened = max(math.prod(dataset.shape), math.prod(dataset.chunks or ())) * dataset.dtype.itemsize
        check_expansion(opened, sources.stored_bytes, ARRAY_ALLOWANCE)
        if ignored := [attribute for attribute in CONVENTIONS if attribute in dataset.attrs]:
            notify(f"{path} is read as it is stored, without applying its {', '.join(ignored)}.")
        values = empty(dataset.shape, dataset.dtype.newbyteorder("="))
        dataset.read_direct(values)
        return matlab.as_examples(values, dataset.attrs, path) if matlab.is_variable(dataset) else values


def files_behind(path: Path, name: str | None) -> list[Path]:
    with library().File(path, "r") as file:
        return sorted(Sources.of(_chosen(file, name)).files - {path.resolve()})


def _chosen(file: Any, name: str | None) -> Any:
    if name and (cause := broken_link(file, name)):
        raise ValueError(cause)
    if name and _holds_numbers(file.get(name)):
        return file[name]
    arrays, broken = _contents(file)
    if len(arrays) == 1 and not name and not broken:
        return file[arrays[0]]
    if not arrays:
        raise ValueError(broken[0] if broken else "it has no dense array of real numbers")
    listed = ", ".join(arrays[:10]) + ", ..." * (len(arrays) > 10)
    choice = f"it holds {listed}; name one, as in {Path(file.filename).name}:{arrays[0]}"
    raise ValueError(f"{broken[0]}. Otherwise {choice}" if broken and not name else choice)


def _contents(file: Any) -> tuple[list[str], list[str]]:
    """The names of its own arrays, or else of those that it links to; and what is amiss with links to other files."""
    names: list[str] = []
    file.visit(names.append)
    groups = ["", *(name for name in names if isinstance(file[name], library().Group))]
    entries = [f"{group}/{entry}".lstrip("/") for group in groups for entry in file[group or "/"]]
    links = [entry for entry in entries if isinstance(file.get(entry, getlink=True), library().ExternalLink)]
    broken = [cause for link in links if (cause := broken_link(file, link))]
    arrays = [name for name in names if _holds_numbers(file[name])]
    return arrays or [link for link in links if _holds_numbers(file.get(link))], broken


def _holds_numbers(entry: Any) -> bool:
    if not isinstance(entry, library().Dataset) or matlab.is_other_than_numbers(entry):
        return False
    return bool(entry.shape and entry.size) and entry.dtype.kind in "buifc"


def write_hdf5(parts: Iterable[tuple[np.ndarray, int]], shape: tuple[int, ...], dtype: Any, file: BinaryIO) -> None:
    """Each part comes with the index of its first example. The file must be readable too."""
    with library().File(file, "w") as opened:
        dataset = opened.create_dataset(DATASET, shape, dtype)
        for values, first in parts:
            dataset[first : first + len(values)] = values
