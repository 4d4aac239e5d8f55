"""Reading the files of a tar in turn, as `tar` would extract them."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from sigmaspace.data.expansion import (
    RECORD_ALLOWANCE,
    SHARD_ALLOWANCE,
    check_expansion,
    max_opened_bytes,
    past_expansion_limit,
)
from sigmaspace.errors import InputError
from sigmaspace.shards.outages import Unreachable
from sigmaspace.shards.records import MAX_FIELD_BYTES, OnDamage, ignore_damage

Decompressor = Callable[[IO[bytes]], Any]
DECOMPRESSORS: dict[bytes, Decompressor] = {b"\x1f\x8b": gzip.open, b"BZh91AY&SY": bz2.open, b"\xfd7zXZ\0": lzma.open}
DAMAGE = (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, OverflowError)
MAX_LINK_DEPTH = 40
#: A file's bytes, or a function that reads them.
Content = bytes | Callable[[], bytes]


class Member(NamedTuple):
    """A file of a tar, whose header is at `offset`."""

    path: str
    content: Content
    offset: int


@dataclass(eq=False)
class Archive:
    """A tar file. A plain one's contents are read when they are needed, and a compressed one's in passing."""

    path: Path
    name: str

    @cached_property
    def is_compressed(self) -> bool:
        with self._file() as file:
            return _decompressor(file) is not None

    def members(self, on_damage: OnDamage = ignore_damage, start: int = 0) -> Iterator[Member]:
        """Files and links. A `start` other than zero is a block of a plain tar, which need not be a header."""
        linked: dict[int, Content] = {}
        for header, stream in self._headers(on_damage, start):
            if header.isreg():
                yield Member(header.name, self._content(header, stream), header.offset)
            elif _is_link(header):
                yield Member(header.name, self._linked_content(header, linked), header.offset)

    def paths(self) -> Iterator[str]:
        return (header.name for header, _ in self._headers(ignore_damage) if not header.isdir())

    def _headers(self, on_damage: OnDamage, start: int = 0) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
        """Each with the stream that holds its content. `ignore_zeros` finds the next after one that is damaged."""
        place = "at its start"
        end = start
        try:
            with self._stream(start) as stream, tarfile.open(fileobj=stream, mode="r:", ignore_zeros=True) as tar:
                for header in iter(tar.next, None):
                    tar.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                    if header.offset > end and _is_damaged(_bytes_at(stream, end, tarfile.BLOCKSIZE)):
                        on_damage(f"{self.name}, {place}", "a header is damaged")
                    place = f"after {header.name}"
                    end = tar.offset
                    yield header, stream
                if _bytes_at(stream, end, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise EOFError
        except InputError:
            raise
        except DAMAGE:
            on_damage(f"{self.name}, {place}", "the rest of the tar is missing or damaged")

    def _content(self, header: tarfile.TarInfo, stream: IO[bytes]) -> Content:
        if not self.is_compressed:
            return partial(self._read, header)
        try:
            return _extract(header, stream)
        except InputError:
            raise
        except DAMAGE as error:
            return partial(_fail, str(error))

    def _read(self, header: tarfile.TarInfo) -> bytes:
        with self._file(buffering=0) as file:
            return _extract(header, file)

    def _linked_content(self, link: tarfile.TarInfo, linked: dict[int, Content]) -> Content:
        """A compressed tar's first link fills `linked` with every file that is linked to, in one pass."""
        target = self._link_targets.get(link.offset)
        if target is None:
            return partial(_fail, f"it is a link to {link.linkname}, which is not a file of the tar")
        if not self.is_compressed:
            return partial(self._read, target)
        if not linked:
            targets = {header.offset: header for header in self._link_targets.values() if header}
            with self._stream() as stream:
                linked.update({offset: self._content(targets[offset], stream) for offset in sorted(targets)})
        return linked[target.offset]

    @cached_property
    def _link_targets(self) -> dict[int, tarfile.TarInfo | None]:
        """By the offset of each link. Only a tar that has links pays for this pass over its headers."""
        headers = [header for header, _ in self._headers(ignore_damage)]
        by_path = {posixpath.normpath(header.name): header for header in headers}
        return {header.offset: _target(header, by_path) for header in headers if _is_link(header)}

    @contextmanager
    def _stream(self, start: int = 0) -> Iterator[Any]:
        with self._file() as file:
            decompressor = _decompressor(file)
            file.seek(start)
            if decompressor:
                yield _LimitedStream(decompressor(file), self.path)
            else:
                yield file

    @contextmanager
    def _file(self, buffering: int = -1) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb", buffering) as file:
                yield file
        except OSError as error:
            if error.errno is None:  # as gzip reports damage
                raise
            raise Unreachable(self.path, error) from error


class _LimitedStream:
    """A decompressed file, which refuses to go past what the file at `path` may open to."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self.stream = stream
        self.path = path
        self.limit = max_opened_bytes(path.stat().st_size, SHARD_ALLOWANCE)

    def tell(self) -> int:
        return self.stream.tell()

    def seek(self, offset: int) -> int:
        self._require_within(offset)
        return self.stream.seek(offset)

    def read(self, size: int) -> bytes:
        self._require_within(self.tell() + size)
        return self.stream.read(max(size, 0))

    def _require_within(self, offset: int) -> None:
        if offset > self.limit:
            raise InputError(f"{self.path} is refused: {past_expansion_limit(SHARD_ALLOWANCE)}. Decompress it first.")


def _decompressor(file: IO[bytes]) -> Decompressor | None:
    start = file.read(max(map(len, DECOMPRESSORS)))
    return next((opener for magic, opener in DECOMPRESSORS.items() if start.startswith(magic)), None)


def _extract(header: tarfile.TarInfo, stream: IO[bytes]) -> bytes:
    """A sparse file stores only some of its ranges, one after another. The rest is zeros."""
    if header.size > MAX_FIELD_BYTES:
        raise ValueError(f"it is past the limit of {MAX_FIELD_BYTES >> 30} GiB for a file in a tar")
    if header.sparse is None:
        return _read_exactly(stream, header.offset_data, header.size)
    ranges: Any = header.sparse
    if not all(0 <= start <= start + size <= header.size for start, size in ranges):
        raise ValueError("its map of sparse ranges is damaged")
    check_expansion(header.size, sum(size for _, size in ranges), RECORD_ALLOWANCE)
    content = bytearray(header.size)
    offset = header.offset_data
    for start, size in ranges:
        content[start : start + size] = _read_exactly(stream, offset, size)
        offset += size
    return bytes(content)


def _read_exactly(stream: IO[bytes], offset: int, size: int) -> bytes:
    content = _bytes_at(stream, offset, size)
    if len(content) < size:
        raise ValueError("it is cut short")
    return content


def _bytes_at(stream: IO[bytes], offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _is_damaged(block: bytes) -> bool:
    """`tarfile` also passes over zeros, and a header that is about the whole archive."""
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        return any(block)
    return False


def _is_link(header: tarfile.TarInfo) -> bool:
    return header.islnk() or header.issym()


def _target(link: tarfile.TarInfo, by_path: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    """The file at the end of a chain of links. A symbolic link starts from its folder, and a hard one from the top."""
    for _ in range(MAX_LINK_DEPTH):
        folder = posixpath.dirname(link.name) if link.issym() else ""
        found = by_path.get(posixpath.normpath(posixpath.join(folder, link.linkname)))
        if found and found.isreg():
            return found
        if found is None or not _is_link(found):
            return None
        link = found
    return None


def _fail(cause: str) -> NoReturn:
    raise ValueError(cause)
