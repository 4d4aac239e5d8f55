"""Reading `.npy`, `.npz`, HDF5, MATLAB and IDX files, which are recognised by their contents."""

import gzip
import math
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from sigmaspace.arrays.formats import hdf5, matlab
from sigmaspace.arrays.formats.zips import open_member
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, check_expansion
from sigmaspace.data.mapped import empty
from sigmaspace.errors import InputError, notify
from sigmaspace.files import file_of

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_UNPACKED_BYTES, BYTES_AT_A_TIME = 2**33, 2**24
NPY_MAGIC, GZIP_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"\x1f\x8b", b"PK\3\4"


def holds_array(path: Path) -> bool:
    file = file_of(path)
    if _magic(file).startswith((NPY_MAGIC, GZIP_MAGIC, ZIP_MAGIC, b"\0\0")):
        return True
    return hdf5.is_hdf5(file) or matlab.is_matlab(file)


def files_behind(path: Path) -> list[Path]:
    """The other files in which an HDF5 dataset keeps its values. Whatever is amiss is reported when it is read."""
    file, name = _split_name(path)
    try:
        return hdf5.files_behind(file, name) if file.is_file() and hdf5.is_hdf5(file) else []
    except Exception:
        return []


def read_array(path: Path) -> np.ndarray:
    """Read a `.npy` file (memory-mapped), an IDX file (gzipped or not), or `FILE[:NAME]` for `.npz`, HDF5 or MATLAB."""
    if not holds_array(path):
        raise InputError(f"{path} is not a .npy, .npz, HDF5, MATLAB or IDX file. Save the array with numpy.save.")
    path, name = _split_name(path)
    try:
        if _magic(path) != NPY_MAGIC:
            return _unpacked(path, name)
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except Exception as error:  # the header parser and each decompressor raise their own exception types
        raise InputError(f"{path} cannot be read as an array of numbers: {str(error).rstrip('.')}.") from error
    if rest := path.stat().st_size - array.offset - array.nbytes:
        notify(f"{path} has {rest:,} bytes after its first array, which are not read. Save all examples as one array.")
    return array


def read_npy(file: IO[bytes], size: int) -> np.ndarray:
    """The array of a `.npy` file of `size` bytes that cannot be mapped. Its header is checked before room is made."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never opened")
    if math.prod(shape) * dtype.itemsize > size - file.tell():
        raise ValueError(f"it is too short for the shape {shape} in its header")
    return _read_values(file, shape[::-1], dtype).T if is_fortran else _read_values(file, shape, dtype)


def _read_values(file: IO[bytes] | gzip.GzipFile, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A piece at a time, so that a large array never has to fit in memory."""
    values = empty(shape, dtype)
    content = values.reshape(-1).view(np.uint8)
    for start in range(0, len(content), BYTES_AT_A_TIME):
        part = content[start : start + BYTES_AT_A_TIME]
        piece = file.read(len(part))
        if len(piece) < len(part):
            raise ValueError(f"it is too short for the shape {shape} in its header")
        part[:] = np.frombuffer(piece, np.uint8)
    return values


def _unpacked(path: Path, name: str | None) -> np.ndarray:
    if _magic(path).startswith(ZIP_MAGIC):
        return _read_npz(path, name)
    if hdf5.is_hdf5(path):
        return hdf5.read_hdf5(path, name)
    if matlab.is_matlab(path):
        raise matlab.unreadable(path)
    return _read_idx(path)


def _split_name(path: Path) -> tuple[Path, str | None]:
    file = file_of(path)
    return file, None if file == path else path.as_posix()[len(file.as_posix()) + 1 :]


def _read_npz(path: Path, name: str | None) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
        if not members:
            raise ValueError("it is a zip with no arrays in it; save a spreadsheet as CSV")
        if (name := next(iter(members)) if name is None and len(members) == 1 else name) not in members:
            raise ValueError(f"it holds {', '.join(members)}; name one, as in {path.name}:{next(iter(members))}")
        if members[name].file_size > MAX_UNPACKED_BYTES:
            raise ValueError(f"unpacked, it is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB; save it as .npy")
        check_expansion(members[name].file_size, path.stat().st_size, ARRAY_ALLOWANCE)
        with open_member(archive, members[name]) as file:
            return read_npy(file, members[name].file_size)


def _magic(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Give the path of a file.")
    with path.open("rb") as file:
        return file.read(len(NPY_MAGIC))


def _read_idx(path: Path) -> np.ndarray:
    with (gzip.open if _magic(path).startswith(GZIP_MAGIC) else open)(path, "rb") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in IDX_TYPES:
            raise ValueError("it has no IDX header")
        shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(IDX_TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        if size > MAX_UNPACKED_BYTES:
            raise ValueError(f"its shape {shape} is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB; save it as .npy")
        check_expansion(size, path.stat().st_size, ARRAY_ALLOWANCE)
        values = _read_values(file, shape, dtype)
        if file.read(1):
            raise ValueError(f"it is too long for the shape {shape} in its header")
    return values
