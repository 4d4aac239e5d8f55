"""WebDataset's shards: tar files in which neighbouring files that share a name are one record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from sigmaspace.shards.archives import Archive, Member
from sigmaspace.shards.members import FileGroup, records_of
from sigmaspace.shards.records import RECORD_BYTES, FileShard, OnDamage, Record, ignore_damage, size_of
from sigmaspace.shards.splits import InnerSplits

ENDINGS = (".tar", ".tar.gz", ".tgz")
RECORDS_MEASURED = 64


@dataclass(eq=False)
class TarShard(FileShard):
    """A tar of records. If it is not compressed, a process reads the contents of only those that it decodes.

    Attributes:
        left_out, classes: by their paths, the examples of other splits and the class of each of the rest. They are
            known only if the whole tar was listed. Otherwise `splits` judges each path as it comes.
    """

    archive: Archive
    splits: InnerSplits
    column: str | None
    left_out: set[str] | None = None
    classes: Mapping[str, str] = field(default_factory=dict)

    kind = "WebDataset"

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> Iterator[Record]:
        return self._records(self.archive.members(on_damage))

    def records_between(self, start: int, stop: int) -> Iterator[Record]:
        """The records in a range of a plain tar's bytes. The first and the last may lack some of their files."""
        members = self.archive.members(ignore_damage, start)
        return self._records(takewhile(lambda member: member.offset < stop, members))

    def bytes_per_record(self) -> float:
        """The mean size of a plain tar's first records."""
        groups = list(islice(records_of(self.archive.members(), self.column), RECORDS_MEASURED + 1))
        if len(groups) > RECORDS_MEASURED:
            return max(groups[-1].offset / RECORDS_MEASURED, 1)
        return self.size / max(len(groups), 1)

    def _records(self, members: Iterator[Member]) -> Iterator[Record]:
        for number, group in enumerate(self._kept(members)):
            fields = group.fields | self._class_field(group)
            yield Record(self, number, group.key, fields, RECORD_BYTES + size_of(group.fields))

    def _class_field(self, group: FileGroup) -> dict[str, str]:
        """The class that a record's folder gives it, as a field."""
        if not self.classes:
            return {}
        paths = group.example_paths()
        if paths and paths[0] in self.classes:
            return {"cls": self.classes[paths[0]]}
        return {}

    def _kept(self, members: Iterator[Member]) -> Iterator[FileGroup]:
        left_out = self.left_out
        if left_out is None:
            return records_of((member for member in members if not self.splits.leaves_out(member.path)), self.column)
        return (group for group in records_of(members, self.column) if left_out.isdisjoint(group.example_paths()))


def tar_shards(folder: Path, names: Sequence[str], column: str | None) -> list[TarShard]:
    archives = [Archive(folder / name, name) for name in names]
    splits = InnerSplits(archives)
    return [TarShard(archive.path, archive.name, archive, splits, column) for archive in archives]
