"""Which files of a tar make one record.

WebDataset names a record by what precedes the first dot, and a field by the rest, as in `0001.left.png`. But names
such as `cat.1.png` and `cat.2.png` are plainly two records, so neighbours that it would merge are looked at again.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from sigmaspace.shards.archives import Content, Member
from sigmaspace.shards.fields import (
    CAPTION_KEYS,
    CLASS_KEYS,
    DOUBTFUL_MASK,
    IMAGE_KEYS,
    ending,
    is_companion,
    middle,
    unzipped_name,
)

#: `NAME-masklabel.png` and the like, which are read as if a dot came before their last word.
MASK_NAME = re.compile(r"(?i)(?P<owner>.+)(?:-(?P<label>masklabel|condlabel)|[-_]mask)\.(?P<ending>[a-z]+(?:\.gz)?)")
#: No record has more files than this.
MAX_FIELDS = 256
#: Without a neighbour to compare with, no record has more images than this.
MAX_LONE_IMAGES = 4


class FileGroup(NamedTuple):
    """Files whose paths are `key`, a dot and a field. The first one's header is at `offset`."""

    key: str
    fields: dict[str, Content]
    offset: int

    def example_fields(self) -> list[str]:
        """Its images and arrays, other than masks."""
        return [field for field in self.fields if _holds_example(field) and not is_companion(field)]

    def example_paths(self) -> list[str]:
        return [f"{self.key}.{field}" for field in self.example_fields()]


def records_of(members: Iterable[Member], column: str | None) -> Iterator[FileGroup]:
    """FileGroup files into records. A `column` such as `left.png` says that names are as WebDataset reads them."""
    if column is not None and "." in unzipped_name(column):
        yield from _neighbours(members, may_be_long=True)
        return
    nothing = FileGroup("", {}, 0)
    previous = nothing
    for group, following in pairwise(chain(_neighbours(members), [nothing])):
        nearby = {field for other in (previous, following) if other.key != group.key for field in other.fields}
        yield from _separated(group, nearby)
        previous = group


def _neighbours(members: Iterable[Member], may_be_long: bool = False) -> Iterator[FileGroup]:
    """WebDataset's own records. In order of name a mask may come well before its picture, so it waits for that."""
    group = FileGroup("", {}, 0)
    waiting: dict[str, FileGroup] = {}
    keys: set[str] = set()
    for member in members:
        key, field = _key_and_field(member.path, keys)
        if not field:
            continue
        if is_companion(field) and key != group.key and key not in keys:
            waiting.setdefault(key, FileGroup(key, {}, member.offset)).fields[field] = member.content
            continue
        starts_a_record = key != group.key or field in group.fields or (not may_be_long and _is_full(group, field))
        if starts_a_record:
            if group.fields:
                yield group
            group = waiting.pop(key, FileGroup(key, {}, member.offset))
            keys.add(key)
        group.fields[field] = member.content
    if group.fields:
        yield group
    yield from waiting.values()


def _key_and_field(path: str, keys: Collection[str]) -> tuple[str, str]:
    """A hidden file has no field. `face_mask.png` is a picture unless `face` is one of the `keys` so far."""
    folder, slash, name = path.removeprefix("./").rpartition("/")
    if name.startswith(".") or folder.startswith("__MACOSX"):
        return "", ""
    mask = MASK_NAME.fullmatch(name)
    if mask and _holds_example(mask["ending"]):
        owner = mask["owner"]
        follows_its_owner = folder + slash + owner.partition(".")[0] in keys
        if mask["label"] or owner[-1].isdigit() or follows_its_owner:
            name = f"{owner}.{mask['label'] or DOUBTFUL_MASK}.{mask['ending']}"
    stem, _, field = name.partition(".")
    return folder + slash + stem, field


def _is_full(group: FileGroup, field: str) -> bool:
    """If all of a tar's names begin alike, its files are grouped a limited number at a time."""
    return len(group.fields) >= MAX_FIELDS and middle(field) != middle(next(reversed(group.fields)))


def _separated(group: FileGroup, nearby: Collection[str]) -> list[FileGroup]:
    """The group, or the records that it holds. `nearby` are the fields of the groups on either side."""
    names = _record_names(group, nearby)
    if not names:
        return [group]
    records: dict[str, dict[str, Content]] = defaultdict(dict)
    for field, content in group.fields.items():
        name = max((name for name in names if field.startswith(f"{name}.")), key=len, default=None)
        if name is None:
            records[group.key][field] = content
        else:
            records[f"{group.key}.{name}"][field.removeprefix(f"{name}.")] = content
    return [FileGroup(key, fields, group.offset) for key, fields in records.items()]


def _record_names(group: FileGroup, nearby: Collection[str]) -> list[str]:
    """The middles of names, such as the 1 of `cat.1.png`, that tell records apart and do not name fields."""
    examples = group.example_fields()
    images = [field for field in examples if ending(field) in IMAGE_KEYS]
    middles = {middle(field): field for field in images or examples}
    if len(middles) < 2:
        return []
    described = {middle(field) for field in group.fields if ending(field) in (*CLASS_KEYS, *CAPTION_KEYS)}
    has_plain_example = "" in middles
    if not has_plain_example and any(_describes_all(field) for field in group.fields):
        return []
    is_alone = not nearby and len(middles) <= MAX_LONE_IMAGES

    def names_a_record(name: str) -> bool:
        if name in described:
            return True
        recurs = middles[name] in nearby
        if has_plain_example:
            return not recurs and any(letter.isdigit() for letter in name)
        is_number = not any(letter.isalpha() for letter in name)
        return is_number or not (recurs or is_alone)

    return [name for name in middles if name and names_a_record(name)]


def _describes_all(field: str) -> bool:
    return not middle(field) and ending(field) in (*CLASS_KEYS, *CAPTION_KEYS, "json")


def _holds_example(field: str) -> bool:
    return ending(field) in (*IMAGE_KEYS, "npy")
