"""Reading `.npy` and IDX files, which are told apart by their contents."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from sigmaspace.errors import InputError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MOST_IDX_BYTES = 2**33
NPY_MAGIC, GZIP_MAGIC = b"\x93NUMPY", b"\x1f\x8b"


def holds_array(path: Path) -> bool:
    return _start(path).startswith((NPY_MAGIC, GZIP_MAGIC, b"\0\0"))


def read_array(path: Path) -> np.ndarray:
    """A `.npy` file, mapped rather than loaded, or an IDX file, gzipped or not."""
    if not holds_array(path):
        raise InputError(f"{path} is neither a .npy file nor an IDX file.")
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False) if _start(path) == NPY_MAGIC else _read_idx(path)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} cannot be read as an array of numbers: {str(error).rstrip('.')}.") from error


def _start(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    with path.open("rb") as file:
        return file.read(len(NPY_MAGIC))


def _read_idx(path: Path) -> np.ndarray:
    with (gzip.open if _start(path).startswith(GZIP_MAGIC) else open)(path, "rb") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in IDX_TYPES:
            raise ValueError("it has no IDX header")
        shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(IDX_TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        if size > MOST_IDX_BYTES:
            raise ValueError(f"its shape {shape} is past the limit of {MOST_IDX_BYTES >> 30} GiB; save it as .npy")
        body = file.read(size + 1)
    if len(body) != size:
        raise ValueError(f"it is too {'short' if len(body) < size else 'long'} for the shape {shape} in its header")
    return np.frombuffer(body, dtype).reshape(shape)
