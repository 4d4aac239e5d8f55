"""An on-disk cache of large decoded data sets.

An entry is `SOURCE-CONTENT.npy`, with a checksum for each block of rows in `SOURCE-CONTENT.sums`. A block that fails
its checksum is decoded in place. That one rule fills a new entry, resumes an interrupted one and repairs a damaged one,
and nothing is renamed. Each job holds its own lock while it has an entry mapped, and a locked entry is never removed.
"""

import hashlib
import io
import itertools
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
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from sigmaspace.data.mapped import data_folder, require_room
from sigmaspace.files import lock

KEPT_DAYS = 30
OUR_FILE = re.compile(r"(?P<entry>[0-9a-f]{16}-[0-9a-f]{32})\.(npy|sums|([0-9a-f]{32}\.)?lock(\.lease)?)")
CHECKSUM_BYTES = 4


def cached(
    shape: tuple[int, ...],
    dtype: DTypeLike,
    rows: Sequence[int],
    decode: Callable[[int], np.ndarray],
    source: object,
    content: object,
) -> np.ndarray:
    """Return a memory-mapped array whose block `i` has `rows[i]` rows and equals `decode(i)`.

    `content` must determine every value. An entry with the same `source` and other content is superseded. Both must be
    JSON-serialisable.
    """
    folder = data_folder()
    source_hash = _hash(source)[:16]
    content_hash = _hash([shape, np.dtype(dtype).str, rows, content])[:32]
    with ExitStack() as in_use:
        with lock(folder / ".lock"):
            same_content = folder.glob(f"{'?' * 16}-{content_hash}.npy")  # the source may have moved
            path = next(same_content, folder / f"{source_hash}-{content_hash}.npy")
            claim = path.with_suffix(f".{uuid.uuid4().hex}.lock")
            in_use.callback(_remove, [claim])
            in_use.enter_context(lock(claim))
            path.touch()
            path.with_suffix(".sums").touch()
            _prune(folder, path.stem, source_hash)
        with lock(path.with_suffix(".lock")):
            _complete(path, shape, np.dtype(dtype), rows, decode)
            array = np.load(path, mmap_mode="r")
        weakref.finalize(array.base, in_use.pop_all().close)  # the claim lasts as long as the array
    return array


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _complete(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, rows: Sequence[int], decode: Callable[[int], np.ndarray]
) -> None:
    """Decode every block of an entry that fails its checksum."""
    header = _npy_header(shape, dtype)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    edges = list(itertools.accumulate((count * row_bytes for count in rows), initial=len(header)))
    require_room(edges[-1] - path.stat().st_size)

    def checksum(index: int, block: bytes) -> bytes:
        # Seeding the CRC rejects an intact block that belongs to another entry or position.
        seed = zlib.crc32(f"{path.stem} {index}".encode())
        return zlib.crc32(block, seed).to_bytes(CHECKSUM_BYTES)

    with path.open("r+b") as data, path.with_suffix(".sums").open("r+b") as sums:
        if _read_at(data, 0, len(header)) != header:
            _write_at(data, 0, header)
        for index, (start, stop) in enumerate(itertools.pairwise(edges)):
            stored = _read_at(sums, CHECKSUM_BYTES * index, CHECKSUM_BYTES)
            if stored != checksum(index, _read_at(data, start, stop - start)):
                block = decode(index).tobytes()
                _write_at(data, start, block)
                _write_at(sums, CHECKSUM_BYTES * index, checksum(index, block))


def _npy_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _write_at(file: IO[bytes], offset: int, content: bytes) -> None:
    file.seek(offset)
    file.write(content)
    file.flush()


def _prune(folder: Path, current: str, source_hash: str) -> None:
    """Remove superseded, long-unused and empty entries, and the claims of jobs that have died."""
    entries = defaultdict(list)
    for file in folder.iterdir():
        match = OUR_FILE.fullmatch(file.name)
        if match:
            entries[match["entry"]].append(file)
    for name, files in entries.items():
        data = folder / f"{name}.npy"
        is_unused = not data.exists() or time.time() - data.stat().st_mtime > KEPT_DAYS * 86400
        is_superseded = name != current and name.startswith(f"{source_hash}-")
        locks = {folder / file.name.removesuffix(".lease") for file in files if ".lock" in file.suffixes}
        if is_unused or is_superseded:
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
