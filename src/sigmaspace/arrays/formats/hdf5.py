"""Reading and writing HDF5 files, through h5py. A dataset has its examples along its first axis."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from sigmaspace.arrays.formats import matlab
from sigmaspace.arrays.formats.hdf5_sources import DatasetSources, H5Dataset, H5File, broken_link, library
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
MAX_NAMES_LISTED = 10


def is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        offset = 0
        while start := file.read(len(MAGIC)):
            if start == MAGIC:
                return True
            offset = max(2 * offset, MIN_USER_BLOCK)
            file.seek(offset)
    return False


def read_hdf5(path: Path, name: str | None) -> np.ndarray:
    """The dataset of this name, or else the only one that holds an array of numbers."""
    with library().File(path, "r") as file:
        dataset = _choose_dataset(file, name)
        stored_bytes = DatasetSources.of(dataset).stored_bytes
        opened_values = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        check_expansion(opened_values * dataset.dtype.itemsize, stored_bytes, ARRAY_ALLOWANCE)

        ignored = [attribute for attribute in CONVENTIONS if attribute in dataset.attrs]
        if ignored:
            notify(f"{path} is read as it is stored, without applying its {', '.join(ignored)}.")

        values = empty(dataset.shape, dataset.dtype.newbyteorder("="))
        dataset.read_direct(values)
        if matlab.is_variable(dataset):
            return matlab.as_examples(values, dataset, path)
        return values


def write_hdf5(
    parts: Iterable[tuple[np.ndarray, int]], shape: tuple[int, ...], dtype: DTypeLike, file: IO[bytes]
) -> None:
    """Write a dataset from parts, each with the index of its first example. The file must be readable too."""
    with library().File(file, "w") as opened:
        dataset = opened.create_dataset(DATASET, shape, dtype)
        for values, first in parts:
            dataset[first : first + len(values)] = values


def files_behind(path: Path, name: str | None) -> list[Path]:
    """The other files in which a dataset keeps its values."""
    with library().File(path, "r") as file:
        sources = DatasetSources.of(_choose_dataset(file, name))
    return sorted(sources.files - {path.resolve()})


def _choose_dataset(file: H5File, name: str | None) -> H5Dataset:
    if name:
        cause = broken_link(file, name)
        if cause:
            raise ValueError(cause)
        if _holds_numbers(file.get(name)):
            return file[name]

    arrays, broken_links = _list_arrays(file)
    if not arrays and broken_links:
        raise ValueError(broken_links[0])
    if not arrays:
        raise ValueError("it has no dense array of real numbers")
    if name:
        raise ValueError(_ask_for_a_name(file, arrays))
    if broken_links:  # the array that the user means may be behind that link
        raise ValueError(f"{broken_links[0]}. Otherwise {_ask_for_a_name(file, arrays)}")
    if len(arrays) > 1:
        raise ValueError(_ask_for_a_name(file, arrays))
    return file[arrays[0]]


def _ask_for_a_name(file: H5File, arrays: list[str]) -> str:
    listed = ", ".join(arrays[:MAX_NAMES_LISTED])
    if len(arrays) > MAX_NAMES_LISTED:
        listed += ", ..."
    return f"it holds {listed}; name one, as in {Path(file.filename).name}:{arrays[0]}"


def _list_arrays(file: H5File) -> tuple[list[str], list[str]]:
    """The names of its own arrays, or else of those that it links to; and a message for each broken link."""
    h5py = library()
    names: list[str] = []
    file.visit(names.append)  # which follows no link

    entries = list(file)
    for name in names:
        if isinstance(file[name], h5py.Group):
            entries += [f"{name}/{entry}" for entry in file[name]]
    links = [entry for entry in entries if isinstance(file.get(entry, getlink=True), h5py.ExternalLink)]
    causes = [broken_link(file, link) for link in links]

    arrays = [name for name in names if _holds_numbers(file[name])]
    if not arrays:
        arrays = [link for link in links if _holds_numbers(file.get(link))]
    return arrays, [cause for cause in causes if cause]


def _holds_numbers(entry: H5Dataset | None) -> bool:
    """Whether an entry, which may also be a group, is a dataset of numbers with at least one axis and one value."""
    if entry is None or not isinstance(entry, library().Dataset) or matlab.is_non_numeric(entry):
        return False
    return bool(entry.shape) and entry.size > 0 and entry.dtype.kind in "buifc"
