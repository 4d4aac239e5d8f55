"""Tars that were made by packing a folder. Their names mean what the folder's do, as far as a stream allows."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sigmaspace.arrays.folder_layout import find_layout, require_no_doubtful_split
from sigmaspace.arrays.mask_names import find_masks
from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.read_request import Selection
from sigmaspace.errors import InputError
from sigmaspace.shards.archives import Archive, Member
from sigmaspace.shards.fields import CAPTION_KEYS, CLASS_KEYS, ending, is_mask
from sigmaspace.shards.finding import Found
from sigmaspace.shards.members import FileGroup, records_of
from sigmaspace.shards.stream import spread
from sigmaspace.shards.tars import TarShard

#: A lone tar is listed whole if it has fewer files than this and, if it is compressed, is not too large.
MAX_FILES_LISTED = 2**17
MAX_COMPRESSED_BYTES = 2**28
#: Otherwise this many names are looked at, in the first tar and in the last.
FIRST_FILES = 1024


def as_folder(found: Found, request: ArrayRequest, needs_captions: bool) -> Found:
    """Give a lone tar its folder's splits and classes, and refuse tars whose files cannot be paired in passing."""
    tars = [shard for shard in spread(found.shards, 2) if isinstance(shard, TarShard)]
    if not tars:
        return found
    first = tars[0]
    may_be_listed = len(tars) == 1 and (first.size <= MAX_COMPRESSED_BYTES or not first.archive.is_compressed)
    limit = MAX_FILES_LISTED if may_be_listed else FIRST_FILES
    groups = []
    file_count = 0
    for tar in tars:
        members = _first_members(tar.archive, limit)
        own_groups = list(records_of(members, tar.column))
        _require_neighbours(tar.name, own_groups, request, needs_captions)
        groups += own_groups
        file_count += len(members)
    names = [path for group in groups for path in group.example_paths()]
    _require_no_stray_mask(names, request)
    is_listed_whole = may_be_listed and file_count < limit
    if not is_listed_whole or not names:
        return found
    has_own_classes = any(ending(field) in (*CLASS_KEYS, "json") for group in groups for field in group.fields)
    return _laid_out(first, names, found, replace(request, classes=request.classes and not has_own_classes))


def _require_no_stray_mask(examples: Sequence[str], request: ArrayRequest) -> None:
    masks = find_masks([Path(name) for name in examples], request.named_classes and request.masks is None).doubtful
    if masks:
        raise InputError(
            f"{masks[0].as_posix()} is named as a mask, and would be learnt as a picture, since a tar is read in turn "
            "and it does not follow its own. Unpack the tar, and give the folder. If it is no mask, rename it; or pass "
            "--classes if its folder is a class."
        )


def _first_members(archive: Archive, count: int) -> list[Member]:
    """The first files of a tar, without their contents."""
    return [Member(path, b"", 0) for path in islice(archive.paths(), count)]


def _require_neighbours(tar: str, groups: Sequence[FileGroup], request: ArrayRequest, needs_captions: bool) -> None:
    """A mask, class or caption that is apart from its picture would be lost."""
    endings: list[str] = []
    if request.classes:
        endings += CLASS_KEYS
    if needs_captions:
        endings += CAPTION_KEYS
    needs_masks = request.splits == "fit"
    pictures = {group.key for group in groups if group.example_paths()}
    strays = (group for group in groups if group.key in pictures and not group.example_paths())
    for group in strays:
        if any(ending(field) in endings or (needs_masks and is_mask(field)) for field in group.fields):
            raise InputError(
                f"The files of {group.key} are not next to each other in {tar}, which is read in turn, so its "
                f"picture would lose its mask, class or caption. Unpack the tar, and give the folder; or pack each "
                "record's files together, as tar --sort=name does."
            )


def _laid_out(tar: TarShard, names: Sequence[str], found: Found, request: ArrayRequest) -> Found:
    """Give a tar the splits and classes that its files would have in a folder."""
    # Packing a folder puts everything under its name.
    depth = len(os.path.commonprefix([Path(name).parent.parts for name in names]))  # noqa: RUF071 (whole parts)
    inside = {Path(*Path(name).parts[depth:]): name for name in names}
    selection: Selection = "held-out" if request.splits == "held-out" else "train"
    layout = find_layout(tar.path, list(inside), selection, request.masks, request.named_classes)
    if request.splits == "fit" and not layout.places and not request.named_classes:
        require_no_doubtful_split(tar.path, layout.pictures)
    chosen = [inside[name] for name in layout.chosen]
    labels = layout.labels() if request.classes else None
    tar.left_out = set(names) - set(chosen)
    if labels and len(set(labels)) < len(labels):  # otherwise each folder is one record
        tar.classes = dict(zip(chosen, labels, strict=True))
    return found._replace(notes=[*found.notes, *layout.notes])
