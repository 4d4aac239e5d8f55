"""HDF5 files, through h5py. A dataset is read as a `.npy` file would be, with the examples along its first axis."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sigmaspace.data.mapped import empty
from sigmaspace.errors import notify, require_extra

MAGIC = b"\x89HDF\r\n"
#: The name of the dataset that is written.
DATASET = "data"
#: Attributes by which netCDF and others change what the stored numbers mean.
CONVENTIONS = ("scale_factor", "add_offset", "_FillValue", "missing_value")


def library() -> Any:
    return require_extra("h5py", "hdf5")


def read_hdf5(path: Path, name: str | None) -> np.ndarray:
    """The dataset of this name, or else the only one that holds an array of numbers."""
    with library().File(path, "r") as file:
        if not _holds_numbers(dataset := file.get(name or "/")):
            names: list[str] = []
            file.visit(names.append)
            if not (arrays := [one for one in names if _holds_numbers(file[one])]):
                raise ValueError(f"it has no array of numbers of its own; name a link to one, as in {path.name}:data")
            if name or arrays[1:]:
                listed = ", ".join(arrays[:10]) + ", ..." * (len(arrays) > 10)
                raise ValueError(f"it holds {listed}; name one, as in {path.name}:{arrays[0]}")
            dataset = file[arrays[0]]
        if ignored := [attribute for attribute in CONVENTIONS if attribute in dataset.attrs]:
            notify(f"{path} is read as it is stored, without applying its {', '.join(ignored)}.")
        dataset.read_direct(values := empty(dataset.shape, dataset.dtype.newbyteorder("=")))
    return values


def _holds_numbers(entry: Any) -> bool:
    return isinstance(entry, library().Dataset) and bool(entry.shape and entry.size) and entry.dtype.kind in "buifc"


def write_hdf5(parts: Iterable[tuple[np.ndarray, int]], shape: tuple[int, ...], dtype: Any, file: BinaryIO) -> None:
    """Each part comes with the index of its first example. The file must be readable too."""
    with library().File(file, "w") as opened:
        dataset = opened.create_dataset(DATASET, shape, dtype)
        for values, first in parts:
            dataset[first : first + len(values)] = values
