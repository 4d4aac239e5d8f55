"""Knowing which files in a folder sigmaspace wrote, since only those may be replaced."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sigmaspace.errors import InputError
from sigmaspace.files.writes import atomic, writing


class Ledger:
    """A record of which files in a folder sigmaspace wrote, and for which job.

    A file that has changed since then counts as the user's. Names are relative to the folder. The ledger is a hidden
    file in the folder, with one line of JSON for each file written.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = folder / ".sigmaspace.jsonl"

    def written(self) -> dict[str, str]:
        """Map each file that is still as sigmaspace wrote it to its job."""
        jobs = {}
        for name, job_by_digest in self._entries().items():
            digest = sha256_of(self.folder / name)
            if digest in job_by_digest:
                jobs[name] = job_by_digest[digest]
        return jobs

    def refuse_foreign(self, names: Iterable[str]) -> None:
        """Refuse if any of these files exists, unless sigmaspace wrote it."""
        written = self.written()
        for name in names:
            if name not in written and (self.folder / name).exists():
                raise not_ours(self.folder / name)

    def put(self, name: str, content: bytes | Path, job: str = "") -> None:
        """Write a file atomically, from bytes or another file. It is recorded first, so a crash leaves no orphan."""
        if isinstance(content, bytes):
            self._record(name, hashlib.sha256(content).hexdigest(), job)
            with atomic(self.folder / name) as file:
                file.write(content)
        else:
            self._record(name, sha256_of(content), job)
            with atomic(self.folder / name) as file, content.open("rb") as source:
                shutil.copyfileobj(source, file)

    def _record(self, name: str, digest: str, job: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with writing(self.folder / name), self.file.open("a") as ledger:
            ledger.write("\n" + json.dumps([name, digest, job]))

    def _entries(self) -> dict[str, dict[str, str]]:
        """For each recorded file that is still in the folder, the job that wrote each of its contents."""
        if not self.file.exists():
            return {}
        entries: dict[str, dict[str, str]] = defaultdict(dict)
        for line in self.file.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a line that a crash truncated
                name, digest, job = json.loads(line)
                file = self.folder / name
                if file.is_file() and file.resolve().is_relative_to(self.folder.resolve()):
                    entries[name][digest] = job
        return entries


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is in the way, and there is no record that sigmaspace wrote it, so not even --overwrite "
        "replaces it. Move it, or choose another path with --out."
    )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
