"""Knowing a job's inputs under any of their names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from sigmaspace.files.paths import RUN_FILE, file_of, is_pattern, matching

#: A file's device and inode, which all of its names share.
FileId = tuple[int, int]


class Inputs:
    """Files, folders, patterns, and parts of files such as BOOK.xlsx:SHEET. A folder stands for all that is in it."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.paths = list(dict.fromkeys(paths))

    def holding(self, path: Path) -> Path | None:
        """Return the input that a path is, or lies inside. A run inside a folder of data is not part of that data."""
        return _holder(path, self._named) or _holder(path, self._linked)

    def enclose(self, path: Path) -> bool:
        """Whether a new file there would be read as part of an input."""
        return _holder(path, self._named) is not None

    @cached_property
    def _named(self) -> dict[FileId, Path]:
        named: list[Path] = []
        for path in self.paths:
            if is_pattern(path):
                named += matching(path)
            else:
                named += [path, file_of(path)]
        return _by_id(named)

    @cached_property
    def _linked(self) -> dict[FileId, Path]:
        """A folder of data may hold only links to files that lie elsewhere."""
        visited: set[FileId | None] = set()
        return _by_id(link for path in self._named.values() for link in _links_in(path, visited))


def _id_of(path: Path) -> FileId | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _by_id(paths: Iterable[Path]) -> dict[FileId, Path]:
    ids = {_id_of(path): path for path in paths}
    return {file_id: path for file_id, path in ids.items() if file_id}


def _holder(path: Path, inputs: dict[FileId, Path]) -> Path | None:
    for place in (path, *Path(os.path.realpath(path)).parents):
        file_id = _id_of(place)
        if file_id in inputs:
            return inputs[file_id]
        if _id_of(place / RUN_FILE):
            break
    return None


def _links_in(folder: Path, visited: set[FileId | None]) -> Iterator[Path]:
    if _id_of(folder) in visited or _id_of(folder / RUN_FILE):
        return
    visited.add(_id_of(folder))
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield Path(entry)
            if entry.is_dir():
                yield from _links_in(Path(entry), visited)
