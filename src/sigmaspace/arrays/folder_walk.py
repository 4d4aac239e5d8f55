"""Finding every file under a folder, through symbolic links."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from sigmaspace.errors import InputError


class FolderContents(NamedTuple):
    """What is under a folder, by names that are relative to it.

    Attributes:
        files: each with its real path, in which links are resolved.
        repeated_folders: the links that lead to a folder that is read under another name, or to one above the root.
    """

    files: dict[Path, str]
    repeated_folders: list[Path]
    broken_links: list[Path]


def is_hidden(*parts: str) -> bool:
    """Whether any part of a path is hidden, or is the folder of metadata that macOS adds to a zip."""
    return any(part.startswith((".", "__MACOSX")) for part in parts)


def walk(root: Path) -> FolderContents:
    """List everything outside hidden folders. Each folder is read once, under its real name if it has one there."""
    found = FolderContents(files={}, repeated_folders=[], broken_links=[])
    visited = set(root.resolve().parents)
    waiting = deque([Path()])
    while waiting:
        folder = waiting.popleft()
        real_folder = (root / folder).resolve()
        if real_folder in visited:
            found.repeated_folders.append(folder)
            continue
        visited.add(real_folder)

        for entry in _entries_of(root / folder):
            name = folder / entry.name
            if not entry.is_symlink():
                if not entry.is_dir():
                    found.files[name] = os.fspath(real_folder / entry.name)
                elif not is_hidden(entry.name):
                    waiting.appendleft(name)
            elif not (root / name).is_dir():
                found.files[name] = os.path.realpath(entry)
                if not (root / name).exists() and not is_hidden(entry.name):
                    found.broken_links.append(name)
            elif not is_hidden(entry.name):
                waiting.append(name)  # linked folders come after all the real ones
    return found


def _entries_of(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be listed: {error.strerror}. Give it read permission, or move it out of the data."
        ) from error
