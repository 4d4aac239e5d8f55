"""Finding the classes of shards and their shares, since a network's classes are fixed before it trains."""

import math
import tarfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sigmaspace.data.conditioners import Classes
from sigmaspace.data.labels import MAX_CLASSES, index_labels
from sigmaspace.data.names import tidy
from sigmaspace.shards.records import FileShard, Record, Shard, ignore_damage
from sigmaspace.shards.stream import FIRST_BUFFER_RECORDS, spread
from sigmaspace.shards.tars import TarShard

#: No more shards than this are opened, so that more take no longer.
MAX_SHARDS_SURVEYED = 1024
#: These records are divided between the shards' starts.
RECORDS_AT_STARTS = 2048
#: About this many records of plain tars are read, from up to `MAX_WINDOWS` places.
RECORDS_SAMPLED = 2**13
MAX_WINDOWS = 512
#: Finding the first header of a window takes a search, and all those searches read up to this many bytes.
MAX_BYTES_SEARCHED = 2**28
#: Shards that can be read only in turn are counted before training if they hold no more than this.
MAX_RECORDS_COUNTED = 2**16
MAX_BYTES_COUNTED = 2**28
Counts = Counter[str | None]
#: A record's shard, and its number there.
Place = tuple[Shard, int]


class Census(NamedTuple):
    """How many records of each class each shard has, as far as is known.

    Attributes:
        is_exact: whether every record was counted.
        counted: the records that were, if they are no fair sample, so that training must count the others.
    """

    counts: Mapping[Shard, Counts]
    is_exact: bool
    counted: Collection[Place] | None = None

    @property
    def declared(self) -> list[str]:
        """The classes that the shards' own metadata names."""
        return list(dict.fromkeys(tidy(name) for shard in self.counts for name in shard.class_names))

    def classes(self, names: Sequence[str] = ()) -> Classes:
        """The classes that were found, or those with these `names`, each with its count."""
        totals = Counts()
        for counts in self.counts.values():
            totals.update(counts)
        names = names or self._names([name for name in totals if name is not None])
        # A class that was seen, but is too rare for an estimate to meet, is still drawn.
        return Classes(names, [max(totals[name], int(name in totals)) for name in map(tidy, names)])

    def _names(self, found: list[str]) -> list[str]:
        if self.declared:
            return [*self.declared, *sorted(set(found) - set(self.declared))]
        _, classes = index_labels(found, len(found))
        names = list(classes.names)
        shard_counts = Counter(name for counts in self.counts.values() for name in counts if name is not None)
        # A class that only one shard showed suggests that others were missed.
        if not self.is_exact and 1 in shard_counts.values():
            return _with_gaps_filled(names)
        return names


def take_census(shards: Sequence[Shard], sample: Sequence[Record], is_whole: bool) -> Census:
    """`sample` has records from the starts of some shards, and `is_whole` says that those are all."""
    seen = _labels_by_place(sample)
    if is_whole:
        return Census(_by_shard(seen), is_exact=True)
    surveyed = spread(shards, MAX_SHARDS_SURVEYED)
    estimate = _fair_count(surveyed, sample, are_all=len(surveyed) == len(shards))
    if estimate and estimate.is_exact:
        return estimate

    seen |= _labels_by_place(_starts(surveyed))
    if estimate is None:
        return Census(_by_shard(seen), is_exact=False, counted=seen.keys())
    counts = dict(estimate.counts)
    for (shard, _), label in seen.items():  # these are no fair sample, so they add only names
        counts.setdefault(shard, Counts()).setdefault(label, 0)
    return Census(counts, is_exact=False)


def _fair_count(shards: Sequence[Shard], sample: Sequence[Record], are_all: bool) -> Census | None:
    """Count every record, or a fair sample, in whichever way is cheap. None if no way is."""
    counts = _from_columns(shards)
    if counts is not None:
        return Census(counts, is_exact=are_all)
    plain_tars = [shard for shard in shards if isinstance(shard, TarShard) and not shard.archive.is_compressed]
    if len(plain_tars) == len(shards):
        counts, were_read_whole = _from_windows(plain_tars)
        return Census(counts, is_exact=are_all and were_read_whole)
    if are_all and _may_be_small(shards, sample):
        counts = _from_every_record(shards)
        if counts is not None:
            return Census(counts, is_exact=True)
    return None


def _labels_by_place(records: Iterable[Record]) -> dict[Place, str | None]:
    return {(record.shard, record.number): record.label_if_sound() for record in records}


def _by_shard(labels: Mapping[Place, str | None]) -> dict[Shard, Counts]:
    counts: dict[Shard, Counts] = {}
    for (shard, _), label in labels.items():
        counts.setdefault(shard, Counts())[label] += 1
    return counts


def _from_columns(shards: Sequence[Shard]) -> dict[Shard, Counts] | None:
    found = {}
    for shard in shards:
        counts = shard.class_counts()
        if counts is None:
            return None
        found[shard] = counts
    return found


def _from_windows(shards: Sequence[TarShard]) -> tuple[dict[Shard, Counts], bool]:
    """Counts from the same share of every tar's bytes, and whether that is all of them.

    Every record is equally likely to be counted, whatever its size, and however the records are sorted.
    """
    total = sum(shard.size for shard in shards)
    record_bytes = float(np.median([shard.bytes_per_record() for shard in spread(shards, 5)]))
    share = min(RECORDS_SAMPLED * record_bytes / total, 1)
    if share == 1:
        return {shard: _count(shard.records(ignore_damage)) for shard in shards}, True
    windows = min(MAX_WINDOWS, MAX_BYTES_SEARCHED / record_bytes)
    random = np.random.default_rng(0)
    found: dict[Shard, Counts] = {}
    for shard in shards:
        found[shard] = Counts()
        for start, stop in _windows(shard.size, math.ceil(windows * shard.size / total), share, random):
            found[shard].update(_count(shard.records_between(start, stop)))
    return found, False


def _windows(size: int, count: int, share: float, random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """A range of blocks from each of `count` equal parts of a tar. One that passes its part's end wraps round."""

    def block_at(parts: float) -> int:
        return math.ceil(parts / count * size / tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE

    for part in range(count):
        start = random.random()
        ranges = [(start, min(start + share, 1)), (0, start + share - 1)]
        for low, high in ranges:
            first = block_at(part + low)
            last = block_at(part + high)
            if first < last:
                yield first, last


def _count(records: Iterator[Record]) -> Counts:
    return Counts(record.label_if_sound() for record in records)


def _may_be_small(shards: Sequence[Shard], sample: Sequence[Record]) -> bool:
    """Whether the shards could be within the limits, if the others hold as much as the sample has of some."""
    scale = len(shards) / len({record.shard for record in sample})
    sampled_bytes = sum(record.size for record in sample)
    return scale * len(sample) <= MAX_RECORDS_COUNTED and scale * sampled_bytes <= MAX_BYTES_COUNTED


def _from_every_record(shards: Sequence[Shard]) -> dict[Shard, Counts] | None:
    """None if they prove to be too many."""
    found = {shard: Counts() for shard in shards}
    records = (record for shard in shards for record in shard.records(ignore_damage))
    size = 0
    for number, record in enumerate(records):
        size += record.size
        if number >= MAX_RECORDS_COUNTED or size > MAX_BYTES_COUNTED:
            return None
        found[record.shard][record.label_if_sound()] += 1
    return found


def _starts(shards: Sequence[Shard]) -> Iterator[Record]:
    """Shards that are sorted by class show each at the start of some shard, or within the last."""
    for shard in shards:
        if isinstance(shard, FileShard):  # to open any other may be to download it
            count = RECORDS_AT_STARTS // len(shards) + 1
            if shard is shards[-1]:
                count = FIRST_BUFFER_RECORDS
            yield from islice(shard.records(ignore_damage), count)


def _with_gaps_filled(names: list[str]) -> list[str]:
    """Classes that are numbers are taken to include every number between them."""
    if not all(name.isdecimal() and len(name) < 10 and str(int(name)) == name for name in names):
        return names
    numbers = range(int(names[0]), int(names[-1]) + 1)
    if len(numbers) <= MAX_CLASSES:
        return list(map(str, numbers))
    return names
