"""Finding the images in a folder or a zip."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from sigmaspace.errors import InputError

EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif")
MANIFEST = "dataset.json"
MOST_UNPACKED_BYTES, MOST_BYTES_IN_A_MEMBER = 2**40, 2**30


class File(NamedTuple):
    """`name` is relative to the folder or zip, and `stamp` changes when the contents do."""

    name: Path
    open: Callable[[], IO[bytes]]
    stamp: tuple[int, int]


class Listing(NamedTuple):
    """The images in order of name, and the `dataset.json` of EDM's tools if there is one."""

    images: list[File]
    manifest: File | None

    def manifest_labels(self) -> list[Any] | None:
        """A class or a vector for each image, if the manifest has labels."""
        if self.manifest is None:
            return None
        try:
            with self.manifest.open() as file:
                labels = dict(json.load(file)["labels"] or ())
            return [labels[image.name.as_posix()] for image in self.images] if labels else None
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(
                f"{MANIFEST} must hold 'labels': null, or a [name, label] pair for every image. It fails at {error}."
            ) from error


def holds_images(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.name.lower().endswith((".zip", *EXTENSIONS)))


@contextmanager
def listing(path: Path) -> Iterator[Listing]:
    """Hidden files and sigmaspace's own runs are passed over. One image counts as a folder that holds it."""
    if path.is_dir():
        yield _sorted(path, [_on_disk(file, path) for file in _walk(path)])
    elif path.suffix.lower() != ".zip":
        yield Listing([_on_disk(path, path.parent)], None)
    else:
        try:
            archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is not a zip, or it was cut short. Copy it again.") from error
        with archive:
            yield _sorted(path, _members(path, archive))


def _wanted(*parts: str) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
    return not hidden and (parts[-1].lower().endswith(EXTENSIONS) or parts[-1] == MANIFEST)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [
            name for name in folders if _wanted(name, MANIFEST) and not Path(parent, name, "run.json").exists()
        ]
        yield from (Path(parent, name) for name in names if _wanted(name))


def _on_disk(file: Path, folder: Path) -> File:
    status = file.stat() if file.exists() else file.lstat()  # a broken link is named with the damaged files
    return File(file.relative_to(folder), lambda: file.open("rb"), (status.st_size, status.st_mtime_ns))


def _members(path: Path, archive: zipfile.ZipFile) -> list[File]:
    members = [(PurePosixPath(info.filename.replace("\\", "/")).parts, info) for info in archive.infolist()]
    members = [(parts, info) for parts, info in members if parts and _wanted(*parts) and not info.is_dir()]
    sizes = [info.file_size for _, info in members]
    if sum(sizes) > MOST_UNPACKED_BYTES or max(sizes, default=0) > MOST_BYTES_IN_A_MEMBER:
        raise InputError(f"Unpacked, {path} passes the limit of 1 TiB in all, or of 1 GiB for one file.")
    # Zipping a folder puts everything under its name.
    shared = len(os.path.commonprefix([parts[:-1] for parts, _ in members]))  # noqa: RUF071 (whole parts)
    return [
        File(Path(*parts[shared:]), partial(archive.open, info), (info.file_size, info.CRC)) for parts, info in members
    ]


def _sorted(path: Path, files: list[File]) -> Listing:
    images = sorted((file for file in files if file.name.name != MANIFEST), key=lambda file: file.name)
    if not images:
        raise InputError(f"There are no images in {path}. These endings count: {', '.join(EXTENSIONS)}.")
    return Listing(images, next((file for file in files if file.name == Path(MANIFEST)), None))
