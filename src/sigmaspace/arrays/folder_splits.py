"""Finding the training, validation and test splits of a folder from the names in it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sigmaspace.arrays.split_names import SPLIT_WORDS, Split, splits_in, words_in

#: Unlike "valid" or "dev", these are seldom the name of a class.
PLAIN_HELD_OUT = ("test", "testing", "val", "validation", "holdout", "heldout")
#: Beside a split's word, these say nothing of what a folder holds.
GENERIC_WORDS = {"data", "dataset", "set", "split", "files", "samples", "images", "imgs", "img", "pictures", "photos"}


class Place(NamedTuple):
    """A file's split, which is None if it is in none, and its path without the split's name."""

    split: Split | None
    rest: Path


def find_splits(names: Sequence[Path]) -> dict[Path, Place] | None:
    """The place of each file, or None if their names tell of no splits.

    Folders name splits at any one depth, as in `train/cat` and `cat/train`. Failing that, the files' own names may.
    """
    for depth in range(max(len(name.parts) for name in names) - 1):
        if folders := _split_folders(names, depth):
            others: Split | None = None if "train" in folders.values() else "train"
            return {name: _place(name, depth, folders, others) for name in names}
    return _beside_loose_files(names) or _by_file_name(names)


def doubtful_folders(names: Sequence[Path]) -> list[str]:
    """In a folder without splits, the sub-folders that may be either a class or a split that is held out."""
    tops = {name.parts[0] for name in names if len(name.parts) > 1}
    return sorted(top for top in tops if len(tops) > 1 and _is_plainly_held_out(top))


def _split_of(name: str) -> Split | None:
    splits = splits_in(name)
    return splits.pop() if len(splits) == 1 else None


@lru_cache(maxsize=4096)
def _other_words(name: str) -> str:
    return " ".join(word for word in words_in(name) if word not in SPLIT_WORDS)


def _is_plainly_held_out(folder: str) -> bool:
    return " ".join(words_in(folder)) in PLAIN_HELD_OUT


def _split_folders(names: Sequence[Path], depth: int) -> dict[str, Split]:
    """The names of the folders at this depth that are splits."""
    children = defaultdict(set)
    for name in names:
        if depth < len(name.parts) - 1:
            children[name.parts[:depth]].add(name.parts[depth])
    patterns = {pattern for siblings in children.values() for pattern in _split_patterns(siblings)}
    folders = {folder for siblings in children.values() for folder in siblings}
    holds_all = len(folders) == 1 and all(depth < len(name.parts) - 1 for name in names)
    if holds_all and not _other_words(*folders):
        patterns.add("")  # a lone folder such as `train`
    return {folder: split for folder in folders if (split := _split_of(folder)) and _other_words(folder) in patterns}


def _split_patterns(siblings: Collection[str]) -> set[str]:
    """The other words of those folders that are splits, such as "seg" for `seg_train` and `seg_test`.

    `freight_train` and `test_tube`, among other classes, are not splits: their names differ in more than the split.
    """
    splits = defaultdict(set)
    for folder in siblings:
        splits[_other_words(folder)].add(_split_of(folder))
    every = set().union(*splits.values())
    if None not in every and len(every) > 1 and not _are_unrelated(siblings):
        return set(splits)
    return {words for words, found in splits.items() if "train" in found and found - {"train", None}}


def _are_unrelated(folders: Collection[str]) -> bool:
    """Whether each has words of its own, and shares none."""
    subjects = [set(_other_words(folder).split()) - GENERIC_WORDS for folder in folders]
    return all(subjects) and sum(map(len, subjects)) == len(set().union(*subjects))


def _place(name: Path, depth: int, folders: Mapping[str, Split], default: Split | None) -> Place:
    if depth >= len(name.parts) - 1 or name.parts[depth] not in folders:
        return Place(default, name)
    folder = name.parts[depth]
    # The A of `trainA` is a class if there is also a `trainB`.
    kinds = {_other_words(one) for one, split in folders.items() if split == "train"}
    kind = _other_words(folder) if len(kinds) > 1 else ""
    return Place(folders[folder], Path(*name.parts[:depth], kind, *name.parts[depth + 1 :]))


def _beside_loose_files(names: Sequence[Path]) -> dict[Path, Place] | None:
    """A `test` folder that lies among files is no class, so it is a split, and the other files are for training."""
    parents = {name.parent for name in names}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    held_out = [folder for folder in folders if folder.parent in parents and _is_plainly_held_out(folder.name)]
    if not held_out:
        return None
    depth = min(len(folder.parts) for folder in held_out) - 1
    splits = {folder.name: SPLIT_WORDS[words_in(folder.name)[0]] for folder in held_out}
    return {name: _place(name, depth, splits, default="train") for name in names}


def _by_file_name(names: Sequence[Path]) -> dict[Path, Place] | None:
    """A file may instead be named for its class, as `test_tube/test_tube_1.png` is."""
    places = {}
    for name in names:
        places[name] = Place(_split_of(name.stem), name)
        if places[name].split in (None, _split_of(name.parent.name)):
            return None
    splits = {place.split for place in places.values()}
    return places if "train" in splits and len(splits) > 1 else None
