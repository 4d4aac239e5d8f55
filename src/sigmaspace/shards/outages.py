"""Data that cannot be read at present. Unlike damage, an outage may pass, so such data is never skipped."""

import time
from collections.abc import Callable
from typing import TypeVar

from sigmaspace.errors import InputError

#: The waits before each new try.
RETRY_SECONDS = (1, 2, 4)
#: `datasets` itself tries a broken connection again, for minutes. What took so long to fail is not tried once more.
MAX_SECONDS_TO_FAIL = 60
Result = TypeVar("Result")


class Unreachable(InputError):
    """Something cannot be read at present. To skip it would change the batches, and repeat the rest."""

    def __init__(self, name: object, error: BaseException) -> None:
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        super().__init__(
            f"{name} cannot be read ({cause}). Once it can, run the same command again to go on. "
            "If it never can, leave it out of the data."
        )


class MissingFile(ValueError):
    """A record names a file that is not there. That is damage, unless the files that were there have gone too."""


def retried(read: Callable[[], Result]) -> Result:
    """Call `read`, and wait out a brief outage."""
    for seconds in RETRY_SECONDS:
        started = time.monotonic()
        try:
            return read()
        except Unreachable:
            if time.monotonic() - started > MAX_SECONDS_TO_FAIL:
                raise
            time.sleep(seconds)
    return read()
