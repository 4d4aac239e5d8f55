"""An on-disk cache of large decoded data sets.

An entry is `SOURCE-CONTENT.npy`, with a checksum for each block of rows in `SOURCE-CONTENT.sums`. A block that fails
its checksum is decoded in place. That one rule fills a new entry, resumes an interrupted one and repairs a damaged one,
and nothing is renamed. Each job holds its own lock while it has an entry mapped, and a locked entry is never removed.
"""

import hashlib
import io
import json
import math
import re
import time
import uuid
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.data.mapped import data_folder, require_room
from sigmaspace.files import lock

KEPT_DAYS = 30
#: Format version 1 named its entries with 24 hex digits. They are never read, but they are pruned.
OUR_FILE = re.compile(r"([0-9a-f]{16}-[0-9a-f]{32}|[0-9a-f]{24})\.(npy|sums|partial|([0-9a-f]{32}\.)?lock(\.lease)?)")
CHECKSUM_BYTES = 4


def cached(
    shape: tuple[int, ...],
    dtype: Any,
    rows: Sequence[int],
    decode: Callable[[int], np.ndarray],
    source: Any,
    content: Any,
) -> np.ndarray:
    """Return a memory-mapped array whose block `i` has `rows[i]` rows and equals `decode(i)`.

    `content` must determine every value. An entry with the same `source` and other content is superseded. Both must be
    JSON-serialisable.
    """
    folder, origin, key = data_folder(), _hash(source)[:16], _hash([shape, np.dtype(dtype).str, rows, content])[:32]
    with ExitStack() as in_use:
        with lock(folder / ".lock"):
            path = next(folder.glob(f"{'?' * 16}-{key}.npy"), folder / f"{origin}-{key}.npy")
            claim = path.with_suffix(f".{uuid.uuid4().hex}.lock")
            in_use.callback(_remove, [claim])
            in_use.enter_context(lock(claim))
            for file in (path, path.with_suffix(".sums")):
                file.touch()
            _prune(folder, path.stem, origin)
        with lock(path.with_suffix(".lock")):
            _complete(path, shape, np.dtype(dtype), rows, decode)
            array = np.load(path, mmap_mode="r")
        weakref.finalize(array.base, in_use.pop_all().close)
    return array


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _complete(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, rows: Sequence[int], decode: Callable[[int], np.ndarray]
) -> None:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    starts = np.cumsum([header.tell(), *(count * row_bytes for count in rows)]).tolist()
    require_room(starts[-1] - path.stat().st_size)

    def checksum(index: int, block: bytes) -> bytes:
        # Seeding the CRC rejects an intact block that belongs to another entry or position.
        return zlib.crc32(block, zlib.crc32(f"{path.stem} {index}".encode())).to_bytes(CHECKSUM_BYTES)

    with path.open("r+b") as data, path.with_suffix(".sums").open("r+b") as sums:
        if data.read(starts[0]) != header.getvalue():
            data.seek(0)
            data.write(header.getvalue())
        for index in range(len(rows)):
            data.seek(starts[index])
            sums.seek(CHECKSUM_BYTES * index)
            if sums.read(CHECKSUM_BYTES) == checksum(index, data.read(starts[index + 1] - starts[index])):
                continue
            block = decode(index).tobytes()
            data.seek(starts[index])
            data.write(block)
            data.flush()
            sums.seek(CHECKSUM_BYTES * index)
            sums.write(checksum(index, block))
            sums.flush()


def _prune(folder: Path, current: str, origin: str) -> None:
    """Remove superseded, long-unused and empty entries, and the locks of jobs that have died."""
    entries = defaultdict(list)
    for file in folder.iterdir():
        if match := OUR_FILE.fullmatch(file.name):
            entries[match[1]].append(file)
    for name, files in entries.items():
        data = folder / f"{name}.npy"
        unused = not data.exists() or time.time() - data.stat().st_mtime > KEPT_DAYS * 86400
        locks = {folder / file.name.removesuffix(".lease") for file in files if ".lock" in file.suffixes}
        if unused or (name != current and name.startswith(f"{origin}-")):
            if all(map(_is_free, locks)):
                _remove(files)
        elif not any(file.suffix == ".lease" for file in files):  # a lease is slow to test
            _remove([claim for claim in locks if claim.stem != name and _is_free(claim)])


def _is_free(path: Path) -> bool:
    try:
        with lock(path, wait=False):
            return True
    except OSError:  # held, or another user's
        return False


def _remove(files: Sequence[Path]) -> None:
    for file in files:
        with suppress(OSError):
            file.unlink()
