"""A run's `metrics.csv`."""

import csv
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sigmaspace.errors import notify
from sigmaspace.files import atomic, copy_beside, writing

HEADER = b"step,examples,seconds,"
#: The step, the examples, the seconds and the loss are never empty.
REQUIRED_FIELDS = 4
Row = Mapping[str, float | None]


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.unwritten: list[Row] = []

    def append(self, row: Row) -> None:
        """On Windows a spreadsheet that has the file open locks it, and the row then waits for the next one."""
        self.unwritten.append(row)
        with writing(self.path), suppress(PermissionError), self.path.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(row.keys())
            for waiting in self.unwritten:
                writer.writerow(map(_rounded, waiting.values()))
            self.unwritten = []

    def rows(self) -> list[Row]:
        """The rows so far, without any that is damaged or still being written."""
        header, lines = self._lines()
        rows = (_parsed(header, line) for line in lines)
        return [row for row in rows if row]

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
        content = header + b"".join(kept) if kept else b""
        if content != self.path.read_bytes():
            with atomic(self.path) as file:
                file.write(content)

    def _lines(self) -> tuple[bytes, list[bytes]]:
        """The header, and the other lines that are complete."""
        if not self.path.exists():
            return b"", []
        lines = [line for line in self.path.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]
        if not lines:
            return b"", []
        return lines[0], lines[1:]


def _rounded(value: float | None) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value


def _parsed(header: bytes, line: bytes) -> Row | None:
    """None for a line that is damaged."""
    with suppress(ValueError):
        names = header.decode().strip().split(",")
        fields = line.decode().strip().split(",")
        if header.startswith(HEADER) and all(fields[:REQUIRED_FIELDS]):
            return dict(zip(names, map(_number, fields), strict=True))
    return None


def _number(field: str) -> float | None:
    return float(field) if field else None
