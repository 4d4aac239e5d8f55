"""What streaming finds out: the lengths of the shards, and the records that are skipped or have no caption."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

from PIL import UnidentifiedImageError

from sigmaspace import cluster
from sigmaspace.errors import notify, printable

MAX_NOTICES = 10
MAX_LISTED = 100_000
SKIPPED = "skipped.txt"
UNCAPTIONED = "uncaptioned.txt"
LENGTHS = "lengths.jsonl"
SUBJECTS = {SKIPPED: "Damaged or unusable records that were skipped", UNCAPTIONED: "Records with no caption"}


class Journal:
    """Once it is given a folder, it adds to files there, which all of a run's processes and launches share.

    The files only save time and inform the user. No batch depends on whether they exist.

    Attributes:
        lengths: how many records each shard has for training, by its name, once it has been read through.
        lists: for each file of names, its lines by the record that they name.
    """

    def __init__(self) -> None:
        self.lengths: dict[str, int] = {}
        self.lists: dict[str, dict[str, str]] = {SKIPPED: {}, UNCAPTIONED: {}}
        self.folder: Path | None = None
        self._notices = 0
        self._lock = Lock()

    def keep_in(self, folder: Path) -> None:
        """Merge what is known with the files in a folder, and add to those from now on."""
        is_first_process = cluster.rank() == 0
        with self._lock:
            self.folder = folder
            for line in self._lines(LENGTHS):
                with suppress(ValueError, TypeError):  # a line that a crash truncated
                    self.lengths |= json.loads(line)
            for file, lines in self.lists.items():
                on_disk = self._listed(file)
                if is_first_process:
                    self._append(file, [line for name, line in lines.items() if name not in on_disk])
                lines |= on_disk
            if self.lengths and is_first_process:
                self._append(LENGTHS, [json.dumps(self.lengths)])

    def add_lengths(self, lengths: Mapping[str, int]) -> None:
        with self._lock:
            if lengths.items() <= self.lengths.items():
                return
            self.lengths |= lengths
            if cluster.rank() == 0:
                self._append(LENGTHS, [json.dumps(lengths)])

    def skip(self, name: str, cause: object) -> None:
        """List a damaged record, and tell the user of the first few."""
        if isinstance(cause, UnidentifiedImageError):
            cause = "it is not an image"
        cause = _one_line(str(cause)[:300]).rstrip(".")
        with self._lock:
            is_new = self._add(SKIPPED, name, f"\t{cause}")
            # Until training starts, every process reads the same records.
            if is_new and (self.folder or cluster.rank() == 0):
                self._notify(f"Skipped {_one_line(name)}: {cause}.")

    def lacks_caption(self, name: str) -> None:
        with self._lock:
            self._add(UNCAPTIONED, name, "")

    def first_skipped(self, count: int) -> list[str]:
        return [line.replace("\t", ": ") for line in sorted(self.lists[SKIPPED].values())[:count]]

    def totals(self) -> list[str]:
        """A sentence for each list that is not empty."""
        sentences = []
        for file, subject in SUBJECTS.items():
            with self._lock:
                names = sorted({*self.lists[file], *self._listed(file)})
            if not names:
                continue
            count = f"{len(names):,}"
            if len(names) >= MAX_LISTED:
                count = f"at least {count}"
            where = f"listed in {self.folder / file}" if self.folder else f"such as {'; '.join(names[:3])}"
            sentences.append(f"{subject}: {count}, {where}")
        return sentences

    def _notify(self, message: str) -> None:
        self._notices += 1
        if self._notices < MAX_NOTICES:
            notify(message)
        elif self._notices == MAX_NOTICES:
            notify(f"{message} No more are named here.")

    def _add(self, file: str, name: str, detail: str) -> bool:
        """Add a line for a record, and return whether it is new."""
        lines = self.lists[file]
        name = _one_line(name)
        if name in lines or len(lines) >= MAX_LISTED:
            return False
        lines[name] = name + detail
        self._append(file, [lines[name]])
        return True

    def _listed(self, file: str) -> dict[str, str]:
        return {line.partition("\t")[0]: line for line in self._lines(file)}

    def _lines(self, file: str) -> list[str]:
        if self.folder is None or not (self.folder / file).exists():
            return []
        return (self.folder / file).read_text("utf-8", "replace").splitlines()

    def _append(self, file: str, lines: Sequence[str]) -> None:
        if self.folder is None or not lines:
            return
        self.folder.mkdir(exist_ok=True)
        with (self.folder / file).open("a", encoding="utf-8") as opened:
            opened.write("".join(f"{line}\n" for line in lines))


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
