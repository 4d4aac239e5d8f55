"""Reading records of which some may be damaged. Those are skipped, and listed in the journal."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

from sigmaspace.errors import InputError
from sigmaspace.shards.journal import Journal
from sigmaspace.shards.outages import Unreachable, retried
from sigmaspace.shards.records import Record

RECORDS_AT_A_TIME = 256
MAX_THREADS = 16
Result = TypeVar("Result")


def attempt(read: Callable[[Record], Result], record: Record, journal: Journal) -> Result | None:
    """The result of reading a record, or None if it is damaged."""
    try:
        return retried(partial(read, record))
    except (Unreachable, MemoryError):
        raise
    except Exception as error:  # each codec raises its own exception types
        journal.skip(record.name, error)
        return None


def first_sound(
    records: Iterable[Record], read: Callable[[Record], Result], count: int, journal: Journal
) -> list[tuple[Record, Result]]:
    """Read records in parallel until `count` have succeeded, or none is left."""
    remaining = iter(records)
    sound: list[tuple[Record, Result]] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        while batch := list(islice(remaining, min(count - len(sound), RECORDS_AT_A_TIME))):
            results = pool.map(partial(attempt, read, journal=journal), batch)
            sound += [(record, result) for record, result in zip(batch, results, strict=True) if result is not None]
    return sound


def required(sound: list[Result], journal: Journal) -> list[Result]:
    """Refuse shards in which nothing could be read, and give the first causes."""
    if not sound:
        causes = "".join(f"\n  {cause}" for cause in journal.first_skipped(3))
        raise InputError(f"No usable record was found in the shards. Check that they hold images.{causes}")
    return sound
