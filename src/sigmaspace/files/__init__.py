"""Paths, atomic writes and file locks. `outputs` has the rule for what may be replaced."""

import errno
import glob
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
#: WebDataset's way to name a numbered series of files.
RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
MAX_IN_A_RANGE = 1_000_000
#: How long to wait for a program that has a file open, which on Windows prevents replacing it.
BUSY_SECONDS = 10.0
#: On a file system without locks, a lock that has not been renewed for this long is free.
LEASE_SECONDS = 30.0
UNSIGNED = "An earlier release kept no record of its files, so if it wrote this one, remove it yourself."
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

#: Given a finished temporary file and the path that it was written for, it says where the file is to go.
Guard = Callable[[Path, Path], Path]
#: For each file or folder that a job of this process owns.
_guards: dict[Path, Guard] = {}


class NoRoom(InputError, OSError):
    """A write that failed on a full disk, a quota or a limit on a file's size."""


def cache_folder() -> Path:
    """Return the folder that caches decoded data, teacher trajectories and the tuned samplers of Hub models."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SIGMASPACE_CACHE") or home / "sigmaspace")


def paths_among(*sources: object) -> list[Path]:
    """Return the data sources that are paths rather than objects in memory."""
    flat = [one for source in sources for one in (source.values() if isinstance(source, dict) else [source])]
    return [Path(source) for source in flat if isinstance(source, str | os.PathLike)]


def names_a_path(text: str | Path) -> bool:
    """Whether some text is the path of something that exists. `Path.exists` raises if it is too long to be one."""
    return os.path.exists(text)  # noqa: PTH110


def file_of(source: Path) -> Path:
    """The file of a source such as `FILE.npz:NAME`, `FILE.h5:GROUP/NAME`, `FILE.py:NAME` or `BOOK.xlsx:SHEET`."""
    if inside := re.fullmatch(r"(?is)(.*?\.(?:h5|hdf5?|he5|nxs|nc|mat)):.*", os.fspath(source)):
        return Path(inside[1])
    name = re.sub(r"(?i)(\.(?:py|npz|xls[xmb]?|ods)):[^:]*$", r"\1", source.name)
    return source.with_name(name) if name else source


def is_pattern(path: Path) -> bool:
    """Return whether a path names nothing as it stands, and has a wildcard or a range such as `{000..099}`."""
    return not os.path.lexists(file_of(path)) and (_has_wildcard(path) or bool(RANGE.search(path.name)))


def matching(pattern: Path) -> list[Path]:
    """Return what a glob matches, or else every path that a range in a file's name spells, even if some are missing."""
    if numbers := RANGE.search(pattern.name):
        if len(series := range(int(numbers[1]), int(numbers[2]) + 1)) > MAX_IN_A_RANGE:
            raise InputError(f"The range in {pattern} is past the limit of {MAX_IN_A_RANGE:,} files. Shorten it.")
        spelt = [pattern.with_name(pattern.name.replace(numbers[0], f"{n:0{len(numbers[1])}}", 1)) for n in series]
        return [path for one in spelt for path in _globbed(one)] if _has_wildcard(pattern) else spelt
    return _globbed(pattern)


def _has_wildcard(path: Path) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", _missing_part(path)))


def _globbed(pattern: Path) -> list[Path]:
    root = _nearest_folder(pattern)
    return sorted(root / name for name in glob.glob(_missing_part(pattern), root_dir=root, recursive=True))  # noqa: PTH207 (Path matches hidden files)


def _nearest_folder(path: Path) -> Path:
    return next((folder for folder in path.parents if names_a_path(os.fspath(folder))), Path(path.anchor))


def _missing_part(path: Path) -> str:
    """The part of a path that does not exist. A folder that exists may have brackets in its own name."""
    return os.fspath(path.relative_to(_nearest_folder(path)))


def require_folder(folder: Path, flag: str = "--out") -> None:
    """Refuse a folder that cannot be written in. It need not exist yet."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written in. Choose another place with {flag}.")


def require_disk(folder: Path, size: int, what: str, remedy: str) -> None:
    """Refuse to write `size` bytes that would not fit in a folder, which need not exist yet."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if size > (free := shutil.disk_usage(nearest).free):
        raise InputError(f"{what} would take {_in_units(size)}, and {nearest} has {_in_units(free)} free. {remedy}")


def _in_units(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.2f} MiB"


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
    key = path.resolve() if is_folder else path.parent.resolve() / path.name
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
        remove_partials(path.parent, path.name.__eq__)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with writing(path), partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        folder = path.parent.resolve()
        guard = _guards.get(folder / path.name) or _guards.get(folder)
        move(partial, guard(partial, path) if guard else path)
    finally:
        partial.unlink(missing_ok=True)


def copy_beside(path: Path, name: str) -> Path:
    """Copy a file to `name` in the same folder, adding a number if a different file already has that name."""
    content, copy = path.read_bytes(), path.with_name(name)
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
        if (match := PARTIAL.fullmatch(file.name)) and wanted(match["name"]) and not _is_running(int(match["process"])):
            with suppress(OSError):
                file.unlink()


def _is_running(process: int) -> bool:
    """This is always false on Windows, which is safe because Windows refuses to remove a file that is open."""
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
            # Only waiting out a whole lease shows that its holder on another machine has died.
            timeout = -1 if wait else 1.5 * LEASE_SECONDS
            stack.enter_context(SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, timeout=timeout))
        yield


class Ledger:
    """A record of which files in a folder sigmaspace wrote, and for which job.

    A file that has changed since then counts as the user's. Names are relative to the folder. The ledger is a hidden
    file in the folder, with one line of JSON for each file written.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / ".sigmaspace.jsonl"

    def written(self) -> dict[str, str]:
        """Map each file that is still as sigmaspace wrote it to its job."""
        jobs: dict[str, dict[str, str]] = {}
        for line in self.file.read_bytes().splitlines() if self.file.exists() else ():
            with suppress(ValueError, TypeError):  # a line that a crash truncated
                name, digest, job = json.loads(line)
                if (file := self.folder / name).is_file() and file.resolve().is_relative_to(self.folder.resolve()):
                    jobs.setdefault(name, {})[digest] = job
        return {
            name: known[digest] for name, known in jobs.items() if (digest := sha256_of(self.folder / name)) in known
        }

    def refuse_foreign(self, names: Iterable[str]) -> None:
        """Refuse if any of these files exists, unless sigmaspace wrote it."""
        written = self.written()
        for name in names:
            if name not in written and (self.folder / name).exists():
                raise not_ours(self.folder / name, UNSIGNED)

    def put(self, name: str, content: bytes | Path, job: str = "") -> None:
        """Write a file atomically, from bytes or another file. It is recorded first, so a crash leaves no orphan."""
        digest = hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else sha256_of(content)
        self.folder.mkdir(parents=True, exist_ok=True)
        with writing(self.folder / name), self.file.open("a") as ledger:
            ledger.write("\n" + json.dumps([name, digest, job]))
        with atomic(self.folder / name) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file)


def not_ours(path: Path, hint: str = "") -> InputError:
    return InputError(
        f"{path} is in the way, and there is no record that sigmaspace wrote it, so not even --overwrite "
        f"replaces it. Move it, or choose another path with --out. {hint}".strip()
    )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
