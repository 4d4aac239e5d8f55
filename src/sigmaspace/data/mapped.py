"""Storage for decoded data: memory if it is small, and otherwise a memory-mapped file."""

import math
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from sigmaspace.files import cache_folder, require_disk

MAX_BYTES_IN_MEMORY = 2**26


def is_large(shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    return math.prod(shape) * np.dtype(dtype).itemsize > MAX_BYTES_IN_MEMORY


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate an uninitialised array. A large one is backed by a temporary file that is deleted with it."""
    if not is_large(shape, dtype):
        return np.empty(shape, dtype)
    require_room(math.prod(shape) * np.dtype(dtype).itemsize)
    with tempfile.TemporaryFile(dir=data_folder()) as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def data_folder() -> Path:
    folder = cache_folder() / "data"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def require_room(size: int) -> None:
    """Check for free disk space, since writing to a memory-mapped file on a full disk kills the process."""
    remedy = "Lower --size, or set SIGMASPACE_CACHE to a folder on a larger disk."
    require_disk(data_folder(), size, "The decoded data", remedy)
