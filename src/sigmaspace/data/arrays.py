"""Reading `.npy`, `.npz`, HDF5 and IDX files, which are recognised by their contents."""

import gzip
import math
import struct
import zipfile
from pathlib import Path

import numpy as np

from sigmaspace.data import hdf5
from sigmaspace.errors import InputError, notify
from sigmaspace.files import file_of

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_UNPACKED_BYTES = 2**33
NPY_MAGIC, GZIP_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"\x1f\x8b", b"PK\3\4"


def holds_array(path: Path) -> bool:
    return _magic(file_of(path)).startswith((NPY_MAGIC, GZIP_MAGIC, ZIP_MAGIC, hdf5.MAGIC, b"\0\0"))


def read_array(path: Path) -> np.ndarray:
    """Read a `.npy` file (memory-mapped), an IDX file (gzipped or not), `FILE.npz[:NAME]` or `FILE.h5[:NAME]`."""
    if not holds_array(path):
        raise InputError(f"{path} is not a .npy, .npz, HDF5 or IDX file. Save the array with numpy.save.")
    path, name = _split_name(path)
    try:
        if _magic(path) == hdf5.MAGIC:
            return hdf5.read_hdf5(path, name)
        if _magic(path).startswith(ZIP_MAGIC):
            return _read_npz(path, name)
        if _magic(path) != NPY_MAGIC:
            return _read_idx(path)
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except Exception as error:  # the header parser and each decompressor raise their own exception types
        raise InputError(f"{path} cannot be read as an array of numbers: {str(error).rstrip('.')}.") from error
    if rest := path.stat().st_size - array.offset - array.nbytes:
        notify(f"{path} has {rest:,} bytes after its first array, which are not read. Save all examples as one array.")
    return array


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
        with archive.open(members[name]) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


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
        body = file.read(size + 1)
    if len(body) != size:
        raise ValueError(f"it is too {'short' if len(body) < size else 'long'} for the shape {shape} in its header")
    return np.frombuffer(body, dtype).reshape(shape)
