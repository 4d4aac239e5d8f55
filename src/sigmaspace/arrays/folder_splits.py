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


class SplitPlace(NamedTuple):
    """A file's split, which is None if it is in none, and its path without the split's name."""

    split: Split | None
    rest: Path


def find_splits(names: Sequence[Path]) -> dict[Path, SplitPlace] | None:
    """The place of each file, or None if their names tell of no splits.

    Folders name splits at any one depth, as in `train/cat` and `cat/train`. Failing that, the files' own names may.
    """
    deepest = max(len(name.parent.parts) for name in names)
    for depth in range(deepest):
        folders = _split_folders(names, depth)
        if folders:
            # Without a folder for training, the files outside the held-out folders are for that.
            default: Split | None = None if "train" in folders.values() else "train"
            return {name: _place(name, depth, folders, default) for name in names}
    return _beside_loose_files(names) or _by_file_name(names)


def doubtful_folders(names: Sequence[Path]) -> list[str]:
    """In a folder without splits, the sub-folders that may be either a class or a split that is held out."""
    top_folders = {name.parts[0] for name in names if len(name.parts) > 1}
    if len(top_folders) == 1:
        return []
    return sorted(filter(_is_plainly_held_out, top_folders))


def _split_of(name: str) -> Split | None:
    """The split that a name mentions, unless it mentions none or several."""
    splits = splits_in(name)
    if len(splits) != 1:
        return None
    return splits.pop()


@lru_cache(maxsize=4096)
def _other_words(name: str) -> str:
    """A name's words but for those of splits: "seg" for `seg_train`."""
    return " ".join(word for word in words_in(name) if word not in SPLIT_WORDS)


def _is_plainly_held_out(folder: str) -> bool:
    return " ".join(words_in(folder)) in PLAIN_HELD_OUT


def _split_folders(names: Sequence[Path], depth: int) -> dict[str, Split]:
    """The names of the folders at this depth that are splits, each with its split."""
    deep_enough = [name for name in names if depth < len(name.parts) - 1]
    folders_by_parent = defaultdict(set)
    for name in deep_enough:
        folders_by_parent[name.parts[:depth]].add(name.parts[depth])

    folders: set[str] = set()
    patterns: set[str] = set()
    for siblings in folders_by_parent.values():
        folders |= siblings
        patterns |= _split_patterns(siblings)
    if len(folders) == 1 and len(deep_enough) == len(names):
        patterns.add("")  # a lone folder that holds everything is a split if it is named only so, as `train` is

    splits = {folder: _split_of(folder) for folder in folders if _other_words(folder) in patterns}
    return {folder: split for folder, split in splits.items() if split}


def _split_patterns(siblings: Collection[str]) -> set[str]:
    """The other words of those folders that are splits, such as "seg" for `seg_train` and `seg_test`.

    `freight_train` and `test_tube`, among other classes, are not splits: their names differ in more than the split.
    """
    splits_by_pattern = defaultdict(set)
    for folder in siblings:
        splits_by_pattern[_other_words(folder)].add(_split_of(folder))

    all_splits = set().union(*splits_by_pattern.values())
    each_names_a_split = None not in all_splits
    if each_names_a_split and len(all_splits) > 1 and not _are_unrelated(siblings):
        return set(splits_by_pattern)
    # Otherwise a pattern needs both a training folder and a held-out one.
    return {
        pattern
        for pattern, splits in splits_by_pattern.items()
        if "train" in splits and ("validation" in splits or "test" in splits)
    }


def _are_unrelated(folders: Collection[str]) -> bool:
    """Whether each has words of its own, and shares none."""
    subjects = [set(_other_words(folder).split()) - GENERIC_WORDS for folder in folders]
    return all(subjects) and sum(map(len, subjects)) == len(set().union(*subjects))


def _place(name: Path, depth: int, folders: Mapping[str, Split], default: Split | None) -> SplitPlace:
    """The place of a file, given the `folders` at a `depth` that are splits, and the split of a file in none."""
    if depth >= len(name.parts) - 1 or name.parts[depth] not in folders:
        return SplitPlace(default, name)
    folder = name.parts[depth]
    # The A of `trainA` is a class if there is also a `trainB`.
    classes = {_other_words(other) for other, split in folders.items() if split == "train"}
    class_folder = ""
    if len(classes) > 1:
        class_folder = _other_words(folder)
    return SplitPlace(folders[folder], Path(*name.parts[:depth], class_folder, *name.parts[depth + 1 :]))


def _beside_loose_files(names: Sequence[Path]) -> dict[Path, SplitPlace] | None:
    """A `test` folder that lies among files is no class, so it is a split, and the other files are for training."""
    parents = {name.parent for name in names}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    held_out = [folder for folder in folders if folder.parent in parents and _is_plainly_held_out(folder.name)]
    if not held_out:
        return None
    depth = min(len(folder.parts) for folder in held_out) - 1
    splits = {folder.name: SPLIT_WORDS[words_in(folder.name)[0]] for folder in held_out}
    return {name: _place(name, depth, splits, default="train") for name in names}


def _by_file_name(names: Sequence[Path]) -> dict[Path, SplitPlace] | None:
    """The places of files that each name their split, as `train_1.png` and `test_1.png` do."""
    places = {}
    for name in names:
        split = _split_of(name.stem)
        if split is None or split == _split_of(name.parent.name):  # `test_tube/test_tube_1.png` is named for its class
            return None
        places[name] = SplitPlace(split, name)
    splits = {place.split for place in places.values()}
    if "train" not in splits or len(splits) == 1:
        return None
    return places
