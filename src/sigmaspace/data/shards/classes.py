"""Finding the classes of shards without reading them all, since a network's classes are fixed before it trains."""

from collections import Counter
from collections.abc import Sequence

from sigmaspace.data.conditioners import Classes
from sigmaspace.data.labels import MOST_CLASSES, index_labels
from sigmaspace.data.shards.records import Record, Shard
from sigmaspace.data.shards.stream import FIRST_BUFFER_RECORDS, spread
from sigmaspace.data.tables import tidy

#: These records are divided between the starts of up to this many shards, so that more shards take no longer.
RECORDS_SURVEYED, MOST_SHARDS_SURVEYED = 2048, 256


def find_classes(shards: Sequence[Shard], sample: Sequence[Record], is_whole: bool) -> tuple[Classes, bool]:
    """The classes, and whether they are certain to be all. They are equally likely unless every record was counted.

    Shards that are sorted by class show each at the start of some shard, or within the last. `is_whole` says that
    the sample has every record.
    """
    found: dict[Shard, list[str | None]] = {}
    for record in sample:
        found.setdefault(record.shard, []).append(record.label_if_sound())
    is_counted = len(shards) <= MOST_SHARDS_SURVEYED
    for shard in (surveyed := [] if is_whole else spread(shards, MOST_SHARDS_SURVEYED)):
        labels, are_all = shard.labels(
            FIRST_BUFFER_RECORDS if shard is shards[-1] else RECORDS_SURVEYED // len(surveyed)
        )
        found[shard] = labels if are_all else labels + found.get(shard, [])
        is_counted &= are_all
    counts = Counter(label for labels in found.values() for label in labels if label is not None)
    if declared := list(dict.fromkeys(tidy(name) for shard in found for name in shard.class_names)):
        names = [*declared, *sorted(counts.keys() - set(declared))]
    else:
        names = list(index_labels(list(counts), len(counts))[1].names)
        in_shards = Counter(label for labels in found.values() for label in set(labels) if label is not None)
        # A class that only one shard showed suggests that others were missed.
        names = _with_gaps_filled(names) if not is_counted and 1 in in_shards.values() else names
    return Classes(names, [counts[name] for name in names] if is_counted else ()), is_counted or bool(declared)


def _with_gaps_filled(names: list[str]) -> list[str]:
    """Classes that are numbers are taken to include every number between them."""
    if not all(name.isdecimal() and len(name) < 10 and str(int(name)) == name for name in names):
        return names
    numbers = range(int(names[0]), int(names[-1]) + 1)
    return list(map(str, numbers)) if len(numbers) <= MOST_CLASSES else names
