"""What streaming finds out: the lengths of the shards, and the records that are skipped or have no caption."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock

from PIL import UnidentifiedImageError

from sigmaspace import cluster
from sigmaspace.errors import notify, printable

MAX_NOTICES, MAX_LISTED = 10, 100_000
SKIPPED, UNCAPTIONED, LENGTHS = "skipped.txt", "uncaptioned.txt", "lengths.jsonl"


class Journal:
    """Once it is given a folder, it adds to files there, which all of a run's processes and launches share.

    The files only save time and inform the user. No batch depends on whether they exist.
    """

    def __init__(self) -> None:
        self.lengths: dict[str, int] = {}
        self.lists: dict[str, dict[str, str]] = {SKIPPED: {}, UNCAPTIONED: {}}
        self.folder: Path | None = None
        self._notices, self._lock = 0, Lock()

    def keep_in(self, folder: Path) -> None:
        with self._lock:
            self.folder = folder
            for line in self._lines(LENGTHS):
                with suppress(ValueError, TypeError):  # a line that a crash truncated
                    self.lengths |= json.loads(line)
            for file, lines in self.lists.items():
                listed = self._listed(file)
                self._append(file, [line for name, line in lines.items() if name not in listed and not cluster.rank()])
                lines |= listed
            self._append(LENGTHS, [json.dumps(self.lengths)] if self.lengths and not cluster.rank() else [])

    def add_lengths(self, lengths: Mapping[str, int]) -> None:
        with self._lock:
            if not lengths.items() <= self.lengths.items():
                self.lengths |= lengths
                self._append(LENGTHS, [] if cluster.rank() else [json.dumps(lengths)])

    def skip(self, name: str, cause: object) -> None:
        cause = "it is not an image" if isinstance(cause, UnidentifiedImageError) else str(cause)[:300]
        cause = _one_line(cause).rstrip(".")
        with self._lock:
            # Until training starts, every process reads the same records.
            if self._add(SKIPPED, name, f"\t{cause}") and (self.folder or not cluster.rank()):
                self._notices += 1
                if self._notices <= MAX_NOTICES:
                    last = " No more are named here." * (self._notices == MAX_NOTICES)
                    notify(f"Skipped {_one_line(name)}: {cause}.{last}")

    def lacks_caption(self, name: str) -> None:
        with self._lock:
            self._add(UNCAPTIONED, name, "")

    def first_skipped(self, count: int) -> list[str]:
        return [line.replace("\t", ": ") for line in sorted(self.lists[SKIPPED].values())[:count]]

    def totals(self) -> list[str]:
        """A sentence for each list that is not empty."""
        subjects = {SKIPPED: "Damaged or unusable records that were skipped", UNCAPTIONED: "Records with no caption"}
        sentences = []
        for file, subject in subjects.items():
            with self._lock:
                names = sorted({*self.lists[file], *self._listed(file)})
            count = "at least " * (len(names) >= MAX_LISTED) + f"{len(names):,}"
            where = f"listed in {self.folder / file}" if self.folder else f"such as {'; '.join(names[:3])}"
            sentences += [f"{subject}: {count}, {where}"] if names else []
        return sentences

    def _add(self, file: str, name: str, detail: str) -> bool:
        lines, name = self.lists[file], _one_line(name)
        if is_new := name not in lines and len(lines) < MAX_LISTED:
            lines[name] = name + detail
            self._append(file, [lines[name]])
        return is_new

    def _listed(self, file: str) -> dict[str, str]:
        return {line.partition("\t")[0]: line for line in self._lines(file)}

    def _lines(self, file: str) -> list[str]:
        exists = self.folder and (self.folder / file).exists()
        return (self.folder / file).read_text("utf-8", "replace").splitlines() if self.folder and exists else []

    def _append(self, file: str, lines: Iterable[str]) -> None:
        if self.folder and (text := "".join(f"{line}\n" for line in lines)):
            self.folder.mkdir(exist_ok=True)
            with (self.folder / file).open("a", encoding="utf-8") as opened:
                opened.write(text)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
