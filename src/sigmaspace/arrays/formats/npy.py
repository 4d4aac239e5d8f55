"""Reading NumPy's `.npy` files, and `.npz` archives of them. Pickles are never opened.

Every kind of data can be written as `.npy`, so that writer is in `modality.writers`.
"""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from sigmaspace.arrays.formats.unpacking import MAX_UNPACKED_BYTES, read_values
from sigmaspace.arrays.formats.zips import open_member
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, check_expansion

NPY_MAGIC = b"\x93NUMPY"


def read_npy(file: IO[bytes], size: int) -> np.ndarray:
    """The array of a `.npy` file of `size` bytes that cannot be mapped. Its header is checked before room is made."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never opened")
    if math.prod(shape) * dtype.itemsize > size - file.tell():
        raise ValueError(f"it is too short for the shape {shape} in its header")
    if is_fortran:
        return read_values(file, shape[::-1], dtype).T
    return read_values(file, shape, dtype)


def read_npz(path: Path, name: str | None) -> np.ndarray:
    """The array of this name, or else the only one."""
    with zipfile.ZipFile(path) as archive:
        member = _choose_member(archive, path, name)
        if member.file_size > MAX_UNPACKED_BYTES:
            raise ValueError(f"unpacked, it is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB; save it as .npy")
        check_expansion(member.file_size, path.stat().st_size, ARRAY_ALLOWANCE)
        with open_member(archive, member) as file:
            return read_npy(file, member.file_size)


def _choose_member(archive: zipfile.ZipFile, path: Path, name: str | None) -> zipfile.ZipInfo:
    arrays = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    members = {member.filename.removesuffix(".npy"): member for member in arrays}
    if not members:
        raise ValueError("it is a zip with no arrays in it; save a spreadsheet as CSV")
    first = next(iter(members))
    if name is None and len(members) == 1:
        return members[first]
    if name not in members:
        raise ValueError(f"it holds {', '.join(members)}; name one, as in {path.name}:{first}")
    return members[name]
