"""Writing files so that nothing is lost."""

import errno
import hashlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, SoftFileLease

from sigmaspace.errors import InputError

RUN_FILE = "run.json"
PARTIAL = re.compile(r"\.(?P<name>.+)\.(?P<process>\d{1,9})\.partial")
#: How long to wait for a program that has a file open, which on Windows keeps it from being replaced.
BUSY_SECONDS = 10.0
#: On a file system without locks, a lock that has not been renewed for this long is free.
LEASE_SECONDS = 30.0
UNSIGNED = "If an earlier release wrote it, which left no sign, remove it yourself this once."


def cache_folder() -> Path:
    """Where decoded data, teachers and the samplers of Hub models are kept."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SIGMASPACE_CACHE") or home / "sigmaspace")


def refuse_existing(path: Path, overwrite: bool, data: Iterable[Path] = ()) -> None:
    """`data` holds the files and folders of examples, which not even `overwrite` replaces."""
    if not path.exists():
        return
    for source in data:
        if is_part_of(path, file_of(source)):
            raise InputError(f"{path} is part of the data, which is never replaced. Choose another place with --out.")
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another place, or pass --overwrite to replace it.")


def paths_among(*sources: object) -> list[Path]:
    """Those of some sources of data that are paths, and not in memory."""
    flat = [one for source in sources for one in (source.values() if isinstance(source, dict) else [source])]
    return [Path(source) for source in flat if isinstance(source, str | os.PathLike)]


def file_of(source: Path) -> Path:
    """The file that a source such as `FILE.npz:NAME` is in."""
    return source.with_name(re.sub(r"(?i)(?<=\.npz):[^:]*$", "", source.name)) if source.name else source


def is_part_of(path: Path, source: Path) -> bool:
    """Whether a path is `source` by any name, or lies inside it. A run inside a folder of data is no part of it."""
    for place in (path, *path.resolve().parents) if source.exists() else ():
        if place.exists() and place.samefile(source):
            return True
        if (place / RUN_FILE).exists():
            break
    return False


def require_disk(folder: Path, size: int, what: str, remedy: str) -> None:
    """Refuse to start on `size` bytes that would not fit in a folder, which may not exist yet."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if size > (free := shutil.disk_usage(nearest).free):
        raise InputError(f"{what} would take {size / 2**30:,.1f} GiB, and {nearest} has {free / 2**30:,.1f}. {remedy}")


@contextmanager
def atomic(path: Path, sweep: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole, and leaves no trace otherwise.

    What a killed job left of the same file is removed. A writer of many files turns `sweep` off,
    and calls `remove_partials` once.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if sweep:
        remove_partials(path.parent, path.name.__eq__)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def copy_beside(path: Path, name: str) -> Path:
    """Keep a copy of a file under this name, with a number added if other contents have it."""
    content, copy = path.read_bytes(), path.with_name(name)
    for number in itertools.count(2):
        if not copy.exists() or (copy.is_file() and copy.read_bytes() == content):
            break
        copy = path.with_name(f"{Path(name).stem}-{number}{Path(name).suffix}")
    with atomic(copy) as file:
        file.write(content)
    return copy


def move(source: Path, target: Path) -> None:
    """Rename a file over another. On Windows this waits for whoever is reading that one."""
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
    """Remove what jobs that have died left of `atomic` files whose names are `wanted`."""
    for file in folder.glob(".*.partial"):
        if (match := PARTIAL.fullmatch(file.name)) and wanted(match["name"]) and not _is_running(int(match["process"])):
            with suppress(OSError):
                file.unlink()


def _is_running(process: int) -> bool:
    """Windows cannot be asked this way, but it refuses to remove a file that a running process has open."""
    try:
        return os.name == "posix" and os.kill(process, 0) is None  # type: ignore[func-returns-value]
    except OSError as error:
        return isinstance(error, PermissionError)


@contextmanager
def lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold a lock that dies with this process. If another holds it and `wait` is false, raise TimeoutError."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # Only watching a lease for its whole term shows that a holder on another machine has died.
            timeout = -1 if wait else 1.5 * LEASE_SECONDS
            stack.enter_context(SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, timeout=timeout))
        yield


class Ledger:
    """Which files of a folder sigmaspace wrote, and for which job. A file that has changed since is the user's.

    Names are relative to the folder. The ledger is a hidden file in it, with a line of JSON for each file written.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / ".sigmaspace.jsonl"

    def written(self) -> dict[str, str]:
        """The job of each file that is still as sigmaspace wrote it."""
        jobs: dict[str, dict[str, str]] = {}
        for line in self.file.read_bytes().splitlines() if self.file.exists() else ():
            with suppress(ValueError, TypeError):  # a line that a kill cut short
                name, digest, job = json.loads(line)
                if (file := self.folder / name).is_file() and file.resolve().is_relative_to(self.folder.resolve()):
                    jobs.setdefault(name, {})[digest] = job
        return {name: known[digest] for name, known in jobs.items() if (digest := _digest(self.folder / name)) in known}

    def require_replaceable(self, names: Iterable[str], overwrite: bool) -> None:
        """Refuse if any of these files exists, unless sigmaspace wrote it and `overwrite` is true."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, and this needs a folder. Choose another place with --out.")
        written = self.written()
        for name in (existing := [name for name in names if (self.folder / name).exists()]):
            if name not in written:
                raise not_ours(self.folder / name, UNSIGNED)
        for name in existing:
            refuse_existing(self.folder / name, overwrite)

    def put(self, name: str, content: bytes | Path, job: str = "") -> None:
        """Write a file atomically, from bytes or from another file. Its line goes first, so a kill orphans nothing."""
        digest = hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else _digest(content)
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.file.open("a") as ledger:
            ledger.write("\n" + json.dumps([name, digest, job]))
        with atomic(self.folder / name) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file)


def not_ours(path: Path, hint: str = "") -> InputError:
    return InputError(
        f"{path} is in the way, and has no sign that sigmaspace wrote it, so not even --overwrite replaces it. "
        f"Move it, or choose another place with --out. {hint}".strip()
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
