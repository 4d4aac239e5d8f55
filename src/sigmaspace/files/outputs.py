"""The one rule for all that a job writes.

An input is never replaced, and anything else only with `overwrite`. One job at a time owns an output, and replaces
only what was there when it began.
"""

import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from sigmaspace.errors import InputError
from sigmaspace.files.containers import several_in
from sigmaspace.files.inputs import Inputs
from sigmaspace.files.locks import lock
from sigmaspace.files.paths import names_a_path
from sigmaspace.files.writes import guarded, require_folder, writing

#: A file's inode, size and time of change. Renaming keeps them, and any other file or edit has others.
Stamp = tuple[int, int, int]
#: Runs some work in only one of a job's processes.
Once = Callable[[Callable[[], Any]], Any]


class Output:
    """A file or a folder that a job writes.

    Args:
        path: the file or the folder, which need not exist.
        overwrite: whether an earlier result may be replaced.
        inputs: all that the job and its model read.
        is_folder: whether the job writes files inside `path`.
        flag: the option that named it, for messages.
        job: a hash of the job. If one is given, the same job may replace what it wrote before it was stopped.
    """

    def __init__(
        self,
        path: Path,
        overwrite: bool,
        inputs: Iterable[Path],
        *,
        is_folder: bool = False,
        flag: str = "--out",
        job: str | None = None,
    ) -> None:
        self.path = path
        self.overwrite = overwrite
        self.inputs = Inputs(inputs)
        self.is_folder = is_folder
        self.flag = flag
        self.job = job
        #: What was there when the job began, and what it has written since. None stands for no file.
        self._replaceable: set[Stamp | None] = {None}
        #: Where each result went that found another file in its way.
        self._diverted: dict[Path, Path] = {}
        self._has_only_a_seed = False

    def refuse_protected(self, paths: Iterable[Path]) -> None:
        """Refuse what not even `overwrite` replaces. It comes before `refuse_existing`, which suggests that option."""
        remedy = f"Choose another path with {self.flag}."
        for path in filter(names_a_path, paths):
            source = self.inputs.holding(path)
            if source:
                relation = "is" if path.samefile(source) else f"is part of {source.resolve()}, which is"
                raise InputError(
                    f"{path} {relation} an input of this job or of its model, so it is never replaced. {remedy}"
                )
            contents = several_in(path)
            if contents:
                raise InputError(f"{path} holds {contents}, which would all be lost, so it is never replaced. {remedy}")

    def refuse_existing(self, paths: Iterable[Path]) -> None:
        """Without `overwrite`, refuse any file that exists, unless this job wrote it before it was stopped."""
        if self.overwrite:
            return
        own_stamps = {tuple(note["wrote"]) for note in self._notes() if "wrote" in note and note.get("job") == self.job}
        for path in paths:
            if os.path.lexists(path) and _stamp(path) not in own_stamps:
                raise InputError(f"{path} already exists. Choose another path, or pass --overwrite to replace it.")

    def require_suitable(self) -> None:
        """Refuse a place that could not be written even with `overwrite`."""
        if self.is_folder and self.path.is_file():
            raise InputError(f"{self.path} is a file, and this needs a folder. Choose another path with {self.flag}.")
        if not self.is_folder:
            if self.path.is_dir():
                raise InputError(f"{self.path} is a folder. Name a file with {self.flag}.")
            self.refuse_protected([self.path])
        require_folder(self._folder, self.flag)

    @contextmanager
    def owned(self, once: Once = lambda work: work()) -> Iterator[Self]:
        """Keep other jobs out. If a file appears in the way meanwhile, the result goes beside it, with an error."""
        self.require_suitable()
        with ExitStack() as stack:
            once(lambda: self._lock(stack))
            self._replaceable.update(map(_stamp, self._existing_files()))
            stack.enter_context(guarded(self.path, self.is_folder, self._place_for))
            yield self
            once(self._forget)
        for path, instead in self._diverted.items():
            raise InputError(
                f"{path} appeared or changed while this job ran, so it was left alone. The result is in {instead}."
            )

    @property
    def remembered_seed(self) -> int | None:
        """The seed that was drawn by a job that was stopped."""
        seeds = [note["seed"] for note in self._notes() if isinstance(note.get("seed"), int)]
        return next(reversed(seeds), None)

    def remember_seed(self, seed: int) -> None:
        self._note({"seed": seed})
        self._has_only_a_seed = True

    def forget_unused_seed(self) -> None:
        """Drop the seed that this job noted, unless it has written a file with it."""
        if self._has_only_a_seed:
            self._forget()

    def _forget(self) -> None:
        self._hidden("job").unlink(missing_ok=True)

    @property
    def _folder(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    def _existing_files(self) -> Iterable[Path]:
        if self.is_folder:
            return self.path.glob("*")
        return [self.path]

    def _hidden(self, ending: str) -> Path:
        """The job's lock or notes. Those of a folder are inside it, since its parent may not be the user's."""
        if self.is_folder:
            return self.path / f".sigmaspace.{ending}"
        return self.path.parent / f".{self.path.name}.{ending}"

    def _lock(self, stack: ExitStack) -> None:
        lock_file = self._hidden("lock")
        for folder in reversed(lock_file.parents):
            if not folder.exists():
                stack.callback(_remove, folder.rmdir)
        try:
            with writing(self.path):
                self._folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock(lock_file, wait=False))
        except TimeoutError as error:
            raise InputError(
                f"Another job is writing to {self.path}. Wait for it, or choose another path with {self.flag}."
            ) from error
        stack.callback(_remove, lock_file.unlink)

    def _place_for(self, finished: Path, path: Path) -> Path:
        """Where a file that was written for `path` is to be moved."""
        if _stamp(path) not in self._replaceable:
            self._diverted[path] = _free_name(path)
            return self._diverted[path]
        self._has_only_a_seed = False
        self._replaceable.add(_stamp(finished))
        if self.job:
            self._note({"job": self.job, "wrote": _stamp(finished)})
        return path

    def _note(self, note: dict[str, Any]) -> None:
        with writing(self.path), self._hidden("job").open("a") as file:
            file.write("\n" + json.dumps(note))

    def _notes(self) -> Iterator[dict[str, Any]]:
        if not names_a_path(self._hidden("job")):
            return
        for line in self._hidden("job").read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a line that a crash truncated
                yield dict(json.loads(line))


def require_writable(path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Apply the rule to a file that is about to be written at once."""
    output = Output(path, overwrite, inputs)
    output.require_suitable()
    output.refuse_existing([path])


@contextmanager
def owned_file(path: Path, overwrite: bool, inputs: Iterable[Path], once: Once = lambda work: work()) -> Iterator[None]:
    """Apply the rule to a file, and own it while the block does its work and writes it with `atomic`."""
    with Output(path, overwrite, inputs).owned(once) as output:
        once(lambda: output.refuse_existing([path]))
        yield


def _stamp(path: Path) -> Stamp | None:
    with suppress(FileNotFoundError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _free_name(path: Path) -> Path:
    ending = path.suffix
    if ending == ".gz":
        ending = "".join(path.suffixes[-2:])
    stem = path.name.removesuffix(ending)
    names = (path.with_name(f"{stem}-{number}{ending}") for number in itertools.count(2))
    return next(name for name in names if not os.path.lexists(name))


def _remove(remove: Callable[[], None]) -> None:
    """A folder that is not empty stays, and on Windows the lock's library removes its file."""
    with suppress(OSError):
        remove()
