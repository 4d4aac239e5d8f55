"""What a long job has done so far, kept in the cache so that the same call goes on from there."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from sigmaspace.errors import InputError, notify
from sigmaspace.files import cache_folder, remove_partials
from sigmaspace.model.identity import digest
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.store import tensorfile

KIND = "cached result"
#: Saves are at least this far apart.
SAVE_SECONDS = 5.0
#: Saves take at most this share of a job's time.
SHARE_OF_TIME = 0.05
#: For each kind of job. The work that was used longest ago goes first.
MAX_BYTES = 2**32


class JobCache:
    """Named parts of one job's work. `identity` is a `digest` of all that shapes them; with None, nothing is kept.

    As a context manager, it deletes them once the job has ended well.
    """

    def __init__(self, job: str, identity: str | None) -> None:
        self.folder = cache_folder() / job / identity if identity else None
        self.unsaved: dict[str, tuple[Mapping[str, Any], Mapping[str, Tensor]]] = {}
        self.next_save = time.monotonic() + SAVE_SECONDS
        self.has_pruned = False

    @classmethod
    def of(cls, job: str, sampling: SamplingJob, *inputs: object) -> Self:
        """The cache of work that depends on a sampling job's settings, and on `inputs`."""
        identity = sampling.samples().identity()
        if identity is None:
            return cls(job, None)
        return cls(job, digest(identity, sampling.seeds.numbers.start, sampling.precision, inputs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self.folder and not error:
            _remove(self.folder)

    def read(self, name: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """A part's JSON and tensors. Both are empty if it is missing or damaged."""
        if self.folder:
            with suppress(OSError):
                os.utime(self.folder)  # marks it as used
            with suppress(OSError, InputError):
                return tensorfile.read(self.folder / f"{name}.safetensors", KIND)
        return {}, {}

    def put(self, name: str, content: Mapping[str, Any], tensors: Mapping[str, Tensor], at_once: bool = False) -> None:
        """Add a part. It is written only with the next save, so that a short job writes nothing."""
        self.unsaved[name] = (content, tensors)
        self.save(at_once)

    def save(self, at_once: bool = False) -> None:
        """Write the new parts, if it is time to."""
        start = time.monotonic()
        if start < self.next_save and not at_once:
            return
        if self.folder and self.unsaved:
            try:
                self._write_unsaved(self.folder)
            except OSError as error:
                notify(f"This job could not go on if it were stopped: {error}. Set SIGMASPACE_CACHE to another folder.")
                self.folder = None
        self.unsaved = {}
        end = time.monotonic()
        self.next_save = end + max(SAVE_SECONDS, (end - start) / SHARE_OF_TIME)

    def _write_unsaved(self, folder: Path) -> None:
        if not self.has_pruned:
            _prune(folder)
            self.has_pruned = True
        for name, (content, tensors) in self.unsaved.items():
            tensorfile.write(folder / f"{name}.safetensors", KIND, content, tensors)


def _parts(folder: Path) -> list[Path]:
    return list(folder.glob("*.safetensors"))


def _remove(folder: Path) -> None:
    with suppress(OSError):
        remove_partials(folder, bool)
        for file in _parts(folder):
            file.unlink()
        folder.rmdir()


def _prune(own: Path) -> None:
    """Hold the work of the other jobs of this kind to `MAX_BYTES`, and clear what killed ones left half written."""
    with suppress(OSError):  # another job may be pruning too
        folders = [folder for folder in own.parent.iterdir() if re.fullmatch("[0-9a-f]{24}", folder.name)]
        total_bytes = 0
        for folder in sorted(folders, key=lambda folder: -folder.stat().st_mtime):
            remove_partials(folder, bool)
            if folder == own:
                continue
            total_bytes += sum(file.stat().st_size for file in _parts(folder))
            if total_bytes > MAX_BYTES:
                _remove(folder)
