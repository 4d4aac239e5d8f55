"""Telling the masks in a folder from its pictures, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sigmaspace.data.folders import stem_of
from sigmaspace.data.split_names import splits_in, words_in
from sigmaspace.errors import InputError

#: OneTrainer's endings for a loss mask, and for the picture that an inpainting model is given.
LOSS_MASK, GIVEN_PICTURE = "-masklabel", "-condlabel"
MASK_ENDING = re.compile(r"(?i)[-_.]mask$")
MASK_WORDS = {"mask", "masks"}


class MaskNames(NamedTuple):
    """The files of a folder, by what they are.

    Attributes:
        masks: the mask of each picture that has one.
        doubtful: the masks whose names do not say what they are for. They may be segmentations.
        unused: files that are named as a picture's companion, and are no picture's mask.
    """

    pictures: list[Path]
    masks: dict[Path, Path]
    doubtful: list[Path]
    unused: list[Path]


def find_masks(names: Sequence[Path]) -> MaskNames:
    """A mask is `NAME-masklabel.png`, `NAME_mask.png`, or a file of its picture's name in a folder such as `masks`."""
    labelled = {name for name in names if name.stem.lower().endswith((LOSS_MASK, GIVEN_PICTURE))}
    others = [name for name in names if name not in labelled]
    if not others:  # a folder of nothing else was named on purpose
        return MaskNames(list(names), {}, [], [])
    doubtful = _named_for_a_picture(others) | _in_mask_folders(others)
    pictures = [name for name in others if name not in doubtful]
    owners = {name: _key(name).removesuffix(LOSS_MASK) for name in labelled} | doubtful
    by_owner = defaultdict(list)
    for mask, owner in sorted(owners.items()):
        by_owner[owner].append(mask)
    masks = {}
    for picture in pictures if owners else ():
        found = by_owner[_key(picture)] or by_owner[_key(picture) + picture.suffix.lower()]
        if len(found) > 1:
            raise InputError(f"{picture} has two masks, {found[0]} and {found[1]}. Keep one.")
        if found:
            masks[picture] = found[0]
    used = set(masks.values())
    return MaskNames(pictures, masks, sorted(doubtful), sorted(owners.keys() - used))


def _key(name: Path) -> str:
    return stem_of(name).lower()


def _named_for_a_picture(names: Sequence[Path]) -> dict[Path, str]:
    """Each `NAME_mask` that lies beside a `NAME`, with the key of that."""
    owners = {name: MASK_ENDING.sub("", _key(name)) for name in names if MASK_ENDING.search(name.stem)}
    keys = {_key(name) for name in names} if owners else set()
    return {name: owner for name, owner in owners.items() if owner in keys}


def _in_mask_folders(names: Sequence[Path]) -> dict[Path, str]:
    """The files of each folder of masks, most of which have a picture of their name, with the key of that."""
    folders = {folder for parent in {name.parent for name in names} for folder in (parent, *parent.parents)}
    owners: dict[Path, str] = {}
    for folder in sorted(one for one in folders if _is_named_for_masks(one.name)):
        keys = {_key(name) for name in names if not name.is_relative_to(folder)}
        inside = [name for name in names if name.is_relative_to(folder)]
        candidates = [_owners_in(home, folder, inside) for home in _homes_of_pictures(folder, folders)]
        best = max(candidates, key=lambda found: len(keys.intersection(found.values())))
        if len(keys.intersection(best.values())) > len(inside) / 2:
            owners |= best
    return owners


def _is_named_for_masks(folder: str) -> bool:
    """`masks` and `train_masks` are, and a class such as `with_mask` is not."""
    others = [word for word in words_in(folder) if not splits_in(word)]
    return len(others) == 1 and others[0] in MASK_WORDS


def _homes_of_pictures(folder: Path, folders: set[Path]) -> Iterator[Path]:
    """Where the pictures of a folder of masks may be. A `no_mask` beside it is another class."""
    yield folder.parent
    for sibling in sorted(one for one in folders if one.name and one.parent == folder.parent):
        if "mask" not in sibling.name.lower() and splits_in(sibling.name) == splits_in(folder.name):
            yield sibling


def _owners_in(home: Path, folder: Path, masks: Sequence[Path]) -> dict[Path, str]:
    return {mask: MASK_ENDING.sub("", _key(home / mask.relative_to(folder))) for mask in masks}
