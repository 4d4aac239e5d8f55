"""A run's `metrics.csv`."""

import csv
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sigmaspace.errors import notify
from sigmaspace.files import atomic, copy_beside, writing

HEADER = b"step,examples,seconds,"
Row = Mapping[str, float | None]


class Log:
    def __init__(self, path: Path) -> None:
        self.path, self.unwritten = path, list[Row]()

    def append(self, row: Row) -> None:
        """On Windows a spreadsheet that has the file open locks it, and the row then waits for the next one."""
        self.unwritten.append(row)
        with writing(self.path), suppress(PermissionError), self.path.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow(row)
            for values in (row.values() for row in self.unwritten):
                writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in values)
            self.unwritten = []

    def rows(self) -> list[Row]:
        """The rows so far, without any that is damaged or still being written."""
        header, lines = self._lines()
        return [row for line in lines if (row := _parsed(header, line))]

    def cut_after(self, steps: int) -> None:
        """Drop the later rows. If any line is damaged, the file as it was is kept beside it."""
        if not self.path.exists():
            return
        header, lines = self._lines()
        rows = {line: _parsed(header, line) for line in lines}
        if not all(rows.values()):
            copy = copy_beside(self.path, "metrics-damaged.csv")
            notify(f"{self.path} had lines that cannot be read, which are left out. {copy.name} has them all.")
        kept = [line for line, row in rows.items() if row and (row["step"] or 0) <= steps]
        if (content := b"".join([header, *kept] if kept else [])) != self.path.read_bytes():
            with atomic(self.path) as file:
                file.write(content)

    def _lines(self) -> tuple[bytes, list[bytes]]:
        lines = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []
        header, *rest = [line for line in lines if line.endswith(b"\n")] or [b""]
        return header, rest


def _parsed(header: bytes, line: bytes) -> Row | None:
    with suppress(ValueError):
        names, cells = (text.decode().strip().split(",") for text in (header, line))
        if header.startswith(HEADER) and all(cells[:4]):
            return {name: float(cell) if cell else None for name, cell in zip(names, cells, strict=True)}
    return None
