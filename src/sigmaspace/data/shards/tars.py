"""WebDataset's shards: tar files in which neighbouring files that share a name are one record."""

import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from sigmaspace.data.folders import MOST_BYTES_IN_A_MEMBER
from sigmaspace.data.shards.records import RECORD_BYTES, FileShard, OnDamage, Record, Unreachable, size_of

ENDINGS = (".tar", ".tar.gz", ".tgz")


class TarShard(FileShard):
    """Only the headers are read in passing, so a process reads the content of no record but its own.

    A compressed tar cannot be read out of order, so its records hold their content.
    """

    kind = "WebDataset"

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> Iterator[Record]:
        number, current, fields = 0, "", dict[str, Any]()
        for path, content in self._files(on_damage):
            folder, slash, name = path.removeprefix("./").rpartition("/")
            stem, _, field = name.partition(".")
            if not stem or not field or folder.startswith("__MACOSX"):
                continue
            if (key := folder + slash + stem) != current or field in fields:
                if fields:
                    yield Record(self, number, current, fields, RECORD_BYTES + size_of(fields))
                number, current, fields = number + bool(fields), key, {}
            fields[field] = content
        if fields:
            yield Record(self, number, current, fields, RECORD_BYTES + size_of(fields))

    def _files(self, on_damage: OnDamage) -> Iterator[tuple[str, Any]]:
        """Each file's path and content. `ignore_zeros` finds the next header after one that is damaged."""
        place = "at its start"
        try:
            with self.path.open("rb") as file, tarfile.open(fileobj=file, ignore_zeros=True) as tar:
                stream: Any = tar.fileobj
                end = 0
                while member := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                    if member.offset > end and any(_block_at(stream, end)):
                        on_damage(f"{self.name}, {place}", "a header is damaged")
                    place, end = f"after {member.name}", tar.offset
                    if member.isreg() and member.size <= MOST_BYTES_IN_A_MEMBER:
                        read = partial(self._read, member.offset_data, member.size)
                        yield (
                            member.name,
                            read if stream is file else _block_at(stream, member.offset_data, member.size),
                        )
                if _block_at(stream, end) != bytes(tarfile.BLOCKSIZE):
                    on_damage(f"{self.name}, {place}", "the rest of the tar is missing or damaged")
        except (tarfile.TarError, zlib.error, EOFError, OSError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None):
                raise Unreachable(self.path, error) from error
            on_damage(f"{self.name}, {place}", "the rest of the tar is missing or damaged")

    def _read(self, offset: int, size: int) -> bytes:
        try:
            with self.path.open("rb", buffering=0) as file:
                content = _block_at(file, offset, size)
        except OSError as error:
            raise Unreachable(self.path, error) from error
        if len(content) < size:
            raise ValueError("it is cut short")
        return content


def _block_at(file: IO[bytes], offset: int, size: int = tarfile.BLOCKSIZE) -> bytes:
    file.seek(offset)
    return file.read(size)
