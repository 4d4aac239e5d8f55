"""Progress reporting: a live bar on a terminal, and periodic lines in a log."""

import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

from sigmaspace import cluster
from sigmaspace.errors import printable

#: The time between lines, where there is no terminal to draw a bar on.
LINE_SECONDS = 15


class Progress:
    """Shows a job's progress and remaining time on standard error. Text is never interpreted as markup."""

    def __init__(self, title: str, quiet: bool = False) -> None:
        self.title = title
        is_silent = quiet or cluster.rank() > 0
        self.console = Console(stderr=True, quiet=is_silent, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.bar = progress.Progress(
            progress.TextColumn(title, markup=False),
            progress.BarColumn(bar_width=16),
            progress.TextColumn("{task.description}", markup=False),
            console=self.console,
            refresh_per_second=2,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task("", total=1)
        self.start = self.last_line = time.monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        self.start = self.last_line = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, *lines: str) -> None:
        self.console.print(printable("\n".join(lines)))

    def update(self, done: float, status: str = "", since: float = 0.0) -> None:
        """Report that the fraction `done` of the job is complete, of which `since` was complete before resuming."""
        now = time.monotonic()
        done = min(done, 1.0)
        seconds_left = (now - self.start) * (1 - done) / max(done - since, 1e-6)
        left = timedelta(seconds=round(seconds_left))
        text = "  ".join(filter(None, [f"{done:4.0%}", printable(status), f"{left} left"]))
        self.bar.update(self.task, completed=done, description=text)
        if self.bar.disable and now - self.last_line >= LINE_SECONDS:
            self.last_line = now
            self.say(f"{self.title} {text}")
