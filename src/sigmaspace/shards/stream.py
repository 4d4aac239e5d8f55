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

SHARDS_IN_A_GROUP = 16
#: A group has fewer shards, down to `MIN_IN_A_GROUP`, if reading them side by side would take more than these bytes.
GROUP_BYTES = 2**28
MIN_IN_A_GROUP = 4
#: The first buffer is small, so that training starts soon. Each later one may hold as many records as came before it.
FIRST_BUFFER_RECORDS = 8192
BUFFER_BYTES = 2**27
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
        shard_bytes = max(1, *(shard.working_bytes() for shard in spread(shards, SHARDS_IN_A_GROUP)))
        width = min(max(GROUP_BYTES // shard_bytes, MIN_IN_A_GROUP), SHARDS_IN_A_GROUP)
        return cls(shards, Journal(), width)

    def sample(self) -> tuple[Buffer, bool]:
        """One buffer from evenly spaced shards, which is the same for every seed, and whether it has every record."""
        random = np.random.default_rng(0)
        group = spread(self.shards, self.width)
        records = self._interleaved(group, random)
        buffer = _shuffled_buffer(records, FIRST_BUFFER_RECORDS, random)
        is_whole = len(group) == len(self.shards) and next(records, None) is None
        return buffer, is_whole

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
                upcoming = upcoming or pool.submit(next, buffers)
                first, buffer = upcoming.result()

    def is_in_first_epoch(self, position: int) -> bool:
        """For a position that `places` has reached. By the end of an epoch, every shard's length is known."""
        lengths = self.journal.lengths
        return len(lengths) < len(self.shards) or position < sum(lengths.values())

    def _buffers(self, seed: int, start: int) -> Iterator[tuple[int, Buffer]]:
        """Each buffer that reaches past record number `start`, with the number of its own first record."""
        lengths = self.journal.lengths
        position = 0
        epoch = 0
        while True:
            if len(lengths) == len(self.shards):
                epoch_length = sum(lengths.values())
                if not epoch_length:
                    raise InputError("The shards have no record left to train on. Check them, or lower --holdout.")
                skipped_epochs = max(start - position, 0) // epoch_length
                position += skipped_epochs * epoch_length
                epoch += skipped_epochs
            for group, random in self._groups(seed, epoch):
                end = position + sum(lengths.get(shard.name, math.inf) for shard in group)
                if end <= start:
                    position = int(end)
                    continue
                for buffer in self._buffers_of(group, random, position):
                    if position + len(buffer) > start:
                        yield position, buffer
                    position += len(buffer)
            epoch += 1

    def _buffers_of(self, group: Sequence[Shard], random: np.random.Generator, position: int) -> Iterator[Buffer]:
        """The buffers of a group that starts at this position. At its end, the lengths of its shards are noted."""
        records = self._interleaved(group, random)
        counts = Counter[str]()
        while buffer := _shuffled_buffer(records, max(FIRST_BUFFER_RECORDS, position), random):
            counts.update(record.shard.name for record in buffer)
            position += len(buffer)
            yield buffer
        self.journal.add_lengths({shard.name: counts[shard.name] for shard in group})

    def _groups(self, seed: int, epoch: int) -> Iterator[tuple[list[Shard], np.random.Generator]]:
        order = np.random.default_rng([seed, 0, epoch]).permutation(len(self.shards))
        for number, group in enumerate(np.array_split(order, math.ceil(len(order) / self.width))):
            yield [self.shards[index] for index in group], np.random.default_rng([seed, 1, epoch, number])

    def _interleaved(self, group: Sequence[Shard], random: np.random.Generator) -> Iterator[Record]:
        """A record from each shard in turn."""
        generators = random.spawn(len(group))
        readers = [shard.records(self.journal.skip, own) for shard, own in zip(group, generators, strict=True)]
        for record in itertools.chain.from_iterable(itertools.zip_longest(*readers)):
            if self.stop.is_set():
                raise CancelledError
            if record is not None and self.keeps(record):
                yield record


def spread(shards: Sequence[Item], most: int) -> list[Item]:
    """Up to `most` shards, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(shards) - 1, min(len(shards), most)).round().astype(int)
    return [shards[index] for index in indices]


def _shuffled_buffer(records: Iterable[Record], most: int, random: np.random.Generator) -> Buffer:
    buffer = []
    size = 0
    for record in records:
        buffer.append(record)
        size += record.size
        if len(buffer) >= most or size >= BUFFER_BYTES:
            break
    return [buffer[index] for index in random.permutation(len(buffer))]
