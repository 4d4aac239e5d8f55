"""Reading IDX files, the format of MNIST, gzipped or not."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from sigmaspace.arrays.formats.unpacking import MAX_UNPACKED_BYTES, read_values
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, check_expansion

#: A header has these two bytes, then a code for the dtype, the number of axes, and their lengths.
IDX_MAGIC = b"\0\0"
DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path, is_gzipped: bool) -> np.ndarray:
    open_file = gzip.open if is_gzipped else open
    with open_file(path, "rb") as file:
        magic, code, rank = struct.unpack(">2sBB", file.read(4))
        if magic != IDX_MAGIC or code not in DTYPES:
            raise ValueError("it has no IDX header")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(DTYPES[code])

        size = math.prod(shape) * dtype.itemsize
        if size > MAX_UNPACKED_BYTES:
            raise ValueError(f"its shape {shape} is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB; save it as .npy")
        check_expansion(size, path.stat().st_size, ARRAY_ALLOWANCE)

        values = read_values(file, shape, dtype)
        if file.read(1):
            raise ValueError(f"it is too long for the shape {shape} in its header")
    return values
