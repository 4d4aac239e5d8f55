"""Room for decoded data: memory if it is small, and otherwise a mapped file that is filled once."""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from sigmaspace.errors import InputError
from sigmaspace.files import cache_folder

MOST_BYTES_IN_MEMORY = 2**26


def filled(shape: tuple[int, ...], dtype: Any, fill: Callable[[np.ndarray], None], identity: Any = None) -> np.ndarray:
    """An array that `fill` has written. With an `identity`, which is JSON, a large one is kept for the next time."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MOST_BYTES_IN_MEMORY:
        fill(array := np.empty(shape, dtype))
        return array
    (folder := cache_folder() / "data").mkdir(parents=True, exist_ok=True)
    if identity is None:
        _require_room(folder, size)
        with tempfile.TemporaryFile(dir=folder) as file:
            fill(array := np.memmap(file, dtype, "w+", shape=shape))
        return array
    path = folder / (hashlib.sha256(json.dumps([shape, identity]).encode()).hexdigest()[:24] + ".npy")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            partial = path.with_suffix(".partial")
            try:
                _require_room(folder, size)
                fill(mapped := np.lib.format.open_memmap(partial, "w+", dtype, shape))
                mapped.flush()
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    return np.load(path, mmap_mode="r")


def _require_room(folder: Path, size: int) -> None:
    """Writing to a mapped file on a full disk kills the process."""
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"Decoded, the data takes {size / 2**30:.1f} GiB, and {folder} has {free / 2**30:.1f} free. "
            "Lower --size, or set SIGMASPACE_CACHE to a folder on a larger disk."
        )
