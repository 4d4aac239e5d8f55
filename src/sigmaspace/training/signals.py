"""Stopping a run when asked, without losing a step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sigmaspace.errors import Unfinished

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


@dataclass
class Stop:
    """While `deferred`, a signal only sets `asked`, so that the step in hand is finished and saved."""

    asked: bool = False
    deferred: bool = False

    def handle(self, number: int, _: object) -> None:
        # A scheduler may send several signals. Only a second Ctrl-C means "now".
        if not self.deferred or (self.asked and number == signal.SIGINT):
            raise Unfinished("Stopped. The same command goes on from the last checkpoint.")
        self.asked = True


@contextmanager
def stoppable() -> Iterator[Stop]:
    stop = Stop()
    previous = {}
    if threading.current_thread() is threading.main_thread():  # no other may handle signals
        previous = {number: signal.signal(number, stop.handle) for number in SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
