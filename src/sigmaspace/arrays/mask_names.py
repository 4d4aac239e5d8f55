"""Telling the masks in a folder from its pictures, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sigmaspace.arrays.split_names import SPLIT_WORDS, splits_in, words_in
from sigmaspace.data.names import stem_of
from sigmaspace.errors import InputError

#: OneTrainer's endings for a loss mask, and for the picture that an inpainting model is given.
LOSS_MASK = "-masklabel"
GIVEN_PICTURE = "-condlabel"
MASK_ENDING = re.compile(r"(?i)[-_.]mask$")
MASK_WORDS = {"mask", "masks"}
#: These hold masks only if they lie beside a folder that is named for images.
ANNOTATION_WORDS = {"label", "labels", "annotation", "annotations", "segmentation", "segmentations", "ground truth"}
IMAGE_WORDS = {"image", "images", "img", "imgs"}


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


def find_masks(names: Sequence[Path], named_classes: bool = False) -> MaskNames:
    """A mask is `NAME-masklabel.png`, `NAME_mask.png`, or a file of its picture's name in a folder such as `masks`.

    With `named_classes`, the user said that sub-folders are classes, so a folder that may be one is.
    """
    labelled = {name for name in names if name.stem.lower().endswith((LOSS_MASK, GIVEN_PICTURE))}
    others = [name for name in names if name not in labelled]
    if not others:  # a folder of nothing else was named on purpose
        return MaskNames(list(names), {}, [], [])

    doubtful = _named_for_a_picture(others) | _in_mask_folders(others, named_classes)
    pictures = [name for name in others if name not in doubtful]
    owners = {name: _key(name).removesuffix(LOSS_MASK) for name in labelled} | doubtful
    masks = _pair(pictures, owners)
    unused = owners.keys() - masks.values()
    return MaskNames(pictures, masks, sorted(doubtful), sorted(unused))


def _key(name: Path) -> str:
    """What a picture is matched by. The key that a mask's picture would have is called the mask's owner."""
    return stem_of(name).lower()


def _pair(pictures: Sequence[Path], owners: Mapping[Path, str]) -> dict[Path, Path]:
    """The mask of each picture that has one. Its name may include the picture's suffix: `a.png-masklabel.png`."""
    if not owners:
        return {}
    masks_by_owner = defaultdict(list)
    for mask, owner in sorted(owners.items()):
        masks_by_owner[owner].append(mask)

    masks = {}
    for picture in pictures:
        found = masks_by_owner[_key(picture)] or masks_by_owner[_key(picture) + picture.suffix.lower()]
        if len(found) > 1:
            raise InputError(f"{picture} has two masks, {found[0]} and {found[1]}. Keep one.")
        if found:
            masks[picture] = found[0]
    return masks


def _named_for_a_picture(names: Sequence[Path]) -> dict[Path, str]:
    """Each `NAME_mask` that lies beside a `NAME`, with its owner."""
    owners = {name: MASK_ENDING.sub("", _key(name)) for name in names if MASK_ENDING.search(name.stem)}
    if not owners:
        return {}
    keys = {_key(name) for name in names}
    return {name: owner for name, owner in owners.items() if owner in keys}


def _in_mask_folders(names: Sequence[Path], named_classes: bool) -> dict[Path, str]:
    """The files of each folder of masks, each with its owner."""
    contents = _contents_of_folders(names)
    suspects = sorted(folder for folder in contents if _subject(folder) in MASK_WORDS | ANNOTATION_WORDS)
    if not suspects:
        return {}
    keys = {_key(name) for name in names}

    def count_paired(owners: Mapping[Path, str]) -> int:
        return len(keys.intersection(owners.values()))

    owners: dict[Path, str] = {}
    for folder in suspects:
        siblings = _siblings(folder, contents)
        candidates = [_owners_in(home, folder, contents[folder]) for home in (folder.parent, *siblings)]
        best = max(candidates, key=count_paired)

        most_are_paired = count_paired(best) > len(best) / 2
        is_beside_images = any(_subject(sibling) in IMAGE_WORDS for sibling in siblings)
        is_certain = is_beside_images and most_are_paired
        is_likely = is_beside_images or (most_are_paired and _subject(folder) in MASK_WORDS)
        if is_certain or (is_likely and not named_classes):
            owners |= best
    return owners


def _contents_of_folders(names: Sequence[Path]) -> dict[Path, list[Path]]:
    """The files in each folder, at any depth."""
    files_by_parent = defaultdict(list)
    for name in names:
        files_by_parent[name.parent].append(name)
    contents: dict[Path, list[Path]] = defaultdict(list)
    for parent, files in files_by_parent.items():
        for folder in (parent, *parent.parents):
            contents[folder] += files
    return contents


def _subject(folder: Path) -> str:
    """A folder's name without any split's: that of `train_masks` is "masks"."""
    return " ".join(word for word in words_in(folder.name) if word not in SPLIT_WORDS)


def _siblings(masks: Path, folders: Iterable[Path]) -> list[Path]:
    """The folders that may hold the pictures of a folder of masks. A `no_mask` beside it is another class."""
    parent = masks.parts[:-1]
    beside = [folder for folder in folders if folder.name and folder.parts[:-1] == parent and folder != masks]
    others = [folder for folder in beside if "mask" not in folder.name.lower()]
    return sorted(folder for folder in others if splits_in(folder.name) == splits_in(masks.name))


def _owners_in(home: Path, folder: Path, masks: Sequence[Path]) -> dict[Path, str]:
    """The owners of the masks in a `folder`, if their pictures are in `home`."""
    return {mask: MASK_ENDING.sub("", _key(home / mask.relative_to(folder))) for mask in masks}
