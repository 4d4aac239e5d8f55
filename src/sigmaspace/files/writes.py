"""Writing a file so that it is either whole or absent, and explaining a write that cannot succeed."""

import errno
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sigmaspace.errors import InputError

#: The name of a file that is still being written.
PARTIAL = re.compile(r"\.(?P<name>.+)\.(?P<process>\d{1,9})\.partial")
#: How long to wait for a program that has a file open, which on Windows prevents replacing it.
BUSY_SECONDS = 10.0
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

#: Given a finished temporary file and the path that it was written for, it says where the file is to go.
Guard = Callable[[Path, Path], Path]
#: For each file or folder that a job of this process owns.
_guards: dict[Path, Guard] = {}


class NoRoom(InputError, OSError):
    """A write that failed on a full disk, a quota or a limit on a file's size."""


def require_folder(folder: Path, flag: str = "--out") -> None:
    """Refuse a folder that cannot be written in. It need not exist yet."""
    nearest = _nearest_existing(folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written in. Choose another place with {flag}.")


def require_disk(folder: Path, size: int, what: str, remedy: str) -> None:
    """Refuse to write `size` bytes that would not fit in a folder, which need not exist yet."""
    nearest = _nearest_existing(folder)
    free = shutil.disk_usage(nearest).free
    if size > free:
        raise InputError(f"{what} would take {_in_units(size)}, and {nearest} has {_in_units(free)} free. {remedy}")


def _nearest_existing(folder: Path) -> Path:
    folder = folder.absolute()
    return next(place for place in (folder, *folder.parents) if place.exists())


def _in_units(size: int) -> str:
    if size >= 2**30:
        return f"{size / 2**30:,.1f} GiB"
    return f"{size / 2**20:,.2f} MiB"


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Name the file in an error of writing. A library may have wrapped that error in one of its own."""
    try:
        yield
    except NoRoom:
        raise
    except Exception as error:
        for cause in _causes(error):
            if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                raise NoRoom(
                    f"{path} could not be written: {os.strerror(cause.errno)}. Make room there and run this again, "
                    "or choose a place on another disk."
                ) from error
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__


@contextmanager
def guarded(path: Path, is_folder: bool, guard: Guard) -> Iterator[None]:
    """Have `atomic` ask `guard` before it puts a file at this path, or in this folder."""
    key = path.parent.resolve() / path.name  # a link at the path itself is replaced, and not followed
    if is_folder:
        key = path.resolve()
    _guards[key] = guard
    try:
        yield
    finally:
        del _guards[key]


@contextmanager
def atomic(path: Path, sweep: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` on success, and is deleted on failure.

    Temporary files that a killed job left for the same path are removed. When writing many files, turn `sweep` off and
    call `remove_partials` once.
    """
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    if sweep:
        remove_partials(path.parent, lambda name: name == path.name)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with writing(path), partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move(partial, _destination(partial, path))
    finally:
        partial.unlink(missing_ok=True)


def _destination(partial: Path, path: Path) -> Path:
    folder = path.parent.resolve()
    guard = _guards.get(folder / path.name) or _guards.get(folder)
    if guard is None:
        return path
    return guard(partial, path)


def copy_beside(path: Path, name: str) -> Path:
    """Copy a file to `name` in the same folder, adding a number if a different file already has that name."""
    content = path.read_bytes()
    copy = path.with_name(name)
    for number in itertools.count(2):
        if not copy.exists() or (copy.is_file() and copy.read_bytes() == content):
            break
        copy = path.with_name(f"{Path(name).stem}-{number}{Path(name).suffix}")
    with atomic(copy) as file:
        file.write(content)
    return copy


def move(source: Path, target: Path) -> None:
    """Rename a file over another. On Windows this waits for any program that has the target open."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if not getattr(error, "winerror", None) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def remove_partials(folder: Path, wanted: Callable[[str], object]) -> None:
    """Remove the temporary `atomic` files that dead processes left, for the file names that `wanted` accepts."""
    for file in folder.glob(".*.partial"):
        match = PARTIAL.fullmatch(file.name)
        if match and wanted(match["name"]) and not _is_running(int(match["process"])):
            with suppress(OSError):
                file.unlink()


def _is_running(process: int) -> bool:
    """This is always false on Windows, which is safe because Windows refuses to remove a file that is open."""
    if os.name != "posix":
        return False
    try:
        os.kill(process, 0)  # which sends no signal
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
