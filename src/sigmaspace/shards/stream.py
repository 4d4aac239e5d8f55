"""The order of the records, which depends only on the seed.

Each epoch shuffles the shards and deals them into groups. A group's shards are read side by side into a buffer,
which is shuffled and used up before the next is filled. So a place in the stream can be found again from the lengths
of the shards before it, and by passing once more over one group.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import Self, TypeVar

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.shards.journal import Journal
from sigmaspace.shards.records import Record, Shard

#: A group has fewer shards if reading them side by side would take more than these bytes.
SHARDS_IN_A_GROUP, MIN_IN_A_GROUP, GROUP_BYTES = 16, 4, 2**28
#: The first buffer is small, so that training starts soon. Each later one may hold as many records as came before it.
FIRST_BUFFER_RECORDS, BUFFER_BYTES = 8192, 2**27
Buffer = list[Record]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Stream:
    """The records of some shards that `keeps` accepts. `width` is the most shards in a group."""

    shards: Sequence[Shard]
    journal: Journal
    width: int
    keeps: Callable[[Record], bool] = lambda _: True
    stop: Event = field(default_factory=Event)

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> Self:
        each = max(1, *(shard.working_bytes() for shard in spread(shards, SHARDS_IN_A_GROUP)))
        return cls(shards, Journal(), min(max(GROUP_BYTES // each, MIN_IN_A_GROUP), SHARDS_IN_A_GROUP))

    def sample(self) -> tuple[Buffer, bool]:
        """One buffer from evenly spaced shards, which is the same for every seed, and whether it has every record."""
        random, group = np.random.default_rng(0), spread(self.shards, self.width)
        records = self._interleaved(group, random)
        buffer = _shuffled_buffer(records, FIRST_BUFFER_RECORDS, random)
        return buffer, len(group) == len(self.shards) and next(records, None) is None

    def once(self) -> Iterator[Record]:
        """Every record, in an order that is always the same."""
        for group, random in self._groups(0, 0):
            records = self._interleaved(group, random)
            while buffer := _shuffled_buffer(records, FIRST_BUFFER_RECORDS, random):
                yield from buffer

    def places(self, seed: int, start: int) -> Generator[tuple[Buffer, int], None, None]:
        """The buffer and the index in it of each record from number `start` on. A thread fills the next buffer."""
        buffers = self._buffers(seed, start)
        with ThreadPoolExecutor(1) as pool:
            first, buffer = next(buffers)
            while True:
                upcoming: Future[tuple[int, Buffer]] | None = None
                for index in range(max(start - first, 0), len(buffer)):
                    if upcoming is None and index >= len(buffer) // 4:
                        upcoming = pool.submit(next, buffers)
                    yield buffer, index
                first, buffer = upcoming.result() if upcoming else next(buffers)

    def is_in_first_epoch(self, position: int) -> bool:
        """For a position that `places` has reached. By the end of an epoch, every shard's length is known."""
        lengths = self.journal.lengths
        return len(lengths) < len(self.shards) or position < sum(lengths.values())

    def _buffers(self, seed: int, start: int) -> Iterator[tuple[int, Buffer]]:
        """Each buffer that reaches past record number `start`, after the number of its own first record."""
        lengths, position, epoch = self.journal.lengths, 0, 0
        while True:
            if len(lengths) == len(self.shards):
                if not (total := sum(lengths.values())):
                    raise InputError("The shards have no record left to train on. Check them, or lower --holdout.")
                passed = max(start - position, 0) // total
                position, epoch = position + passed * total, epoch + passed
            for group, random in self._groups(seed, epoch):
                if (end := position + sum(lengths.get(shard.name, math.inf) for shard in group)) <= start:
                    position = int(end)
                    continue
                records, counts = self._interleaved(group, random), Counter[str]()
                while buffer := _shuffled_buffer(records, max(FIRST_BUFFER_RECORDS, position), random):
                    counts.update(record.shard.name for record in buffer)
                    if position + len(buffer) > start:
                        yield position, buffer
                    position += len(buffer)
                self.journal.add_lengths({shard.name: counts[shard.name] for shard in group})
            epoch += 1

    def _groups(self, seed: int, epoch: int) -> Iterator[tuple[list[Shard], np.random.Generator]]:
        order = np.random.default_rng([seed, 0, epoch]).permutation(len(self.shards))
        for number, group in enumerate(np.array_split(order, math.ceil(len(order) / self.width))):
            yield [self.shards[index] for index in group], np.random.default_rng([seed, 1, epoch, number])

    def _interleaved(self, group: Sequence[Shard], random: np.random.Generator) -> Iterator[Record]:
        readers = [
            shard.records(self.journal.skip, own) for shard, own in zip(group, random.spawn(len(group)), strict=True)
        ]
        for record in itertools.chain.from_iterable(itertools.zip_longest(*readers)):
            if self.stop.is_set():
                raise CancelledError
            if record is not None and self.keeps(record):
                yield record


def spread(shards: Sequence[Item], most: int) -> list[Item]:
    """Up to `most` shards, evenly spaced from the first to the last."""
    return [shards[index] for index in np.linspace(0, len(shards) - 1, min(len(shards), most)).round().astype(int)]


def _shuffled_buffer(records: Iterable[Record], most: int, random: np.random.Generator) -> Buffer:
    buffer, size = [], 0
    for record in records:
        buffer.append(record)
        if len(buffer) >= most or (size := size + record.size) >= BUFFER_BYTES:
            break
    return [buffer[index] for index in random.permutation(len(buffer))]
