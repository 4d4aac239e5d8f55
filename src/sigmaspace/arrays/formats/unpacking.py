"""Reading an array's values from a stream, such as a compressed file, that cannot be memory-mapped."""

import gzip
from typing import IO

import numpy as np

from sigmaspace.data.mapped import empty

MAX_UNPACKED_BYTES = 2**33
BYTES_AT_A_TIME = 2**24


def read_values(file: IO[bytes] | gzip.GzipFile, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Read a piece at a time, so that a large array never has to fit in memory."""
    values = empty(shape, dtype)
    content = values.reshape(-1).view(np.uint8)
    for start in range(0, len(content), BYTES_AT_A_TIME):
        target = content[start : start + BYTES_AT_A_TIME]
        piece = file.read(len(target))
        if len(piece) < len(target):
            raise ValueError(f"it is too short for the shape {shape} in its header")
        target[:] = np.frombuffer(piece, np.uint8)
    return values
