"""What the names in a folder say about its files: which are examples, and their splits, classes and masks."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, get_args

import numpy as np

from sigmaspace.arrays.folder_splits import SplitPlace, doubtful_folders, find_splits
from sigmaspace.arrays.folders import note_on
from sigmaspace.arrays.mask_names import MaskNames, find_masks
from sigmaspace.arrays.split_names import Split
from sigmaspace.data.labels import folder_labels
from sigmaspace.data.read_request import Selection
from sigmaspace.errors import InputError

#: For each selection, the sets of splits to read, best first. A folder that has none of them is read whole.
PREFERRED_SPLITS: dict[Selection, list[set[Split | None]]] = {
    "all": [],
    "fit": [{"train", "validation"}],
    "train": [{"train"}],
    "held-out": [{"test"}, {"validation"}],
}


@dataclass(frozen=True)
class FolderLayout:
    """The files of a folder that are examples.

    Attributes:
        pictures: every file that is not a mask, in order, whichever split it is in.
        chosen: those that are to be read.
        places: the split of each, if the folder has splits.
        masks: the mask of each picture that has one, if they are to weight the loss.
        has_masks: whether any file was taken for a mask.
    """

    pictures: Sequence[Path]
    chosen: Sequence[Path]
    places: Mapping[Path, SplitPlace] = field(default_factory=dict)
    masks: Mapping[Path, Path] = field(default_factory=dict)
    has_masks: bool = False
    notes: Sequence[str] = ()

    @property
    def is_flat(self) -> bool:
        """Whether the names said nothing but classes."""
        return not self.places and not self.has_masks

    def in_split(self, split: Split | None) -> list[Path]:
        return [name for name in self.chosen if name in self.places and self.places[name].split == split]

    def of_chosen(self, values: np.ndarray) -> np.ndarray:
        """Cut values that are given for every picture, in order, down to those of the chosen ones."""
        if len(values) != len(self.pictures) or len(values) == len(self.chosen):
            return values
        chosen = set(self.chosen)
        return values[[name in chosen for name in self.pictures]]

    def is_validation(self, files: Sequence[Path]) -> np.ndarray | None:
        """Which of these files are in the validation split. None if none is."""
        validation = set(self.in_split("validation"))
        if not validation:
            return None
        return np.array([name in validation for name in files])

    def labels(self) -> list[str] | None:
        """Each chosen file's class: its top sub-folder, ignoring its split's folder and any that hold all files."""
        if self.is_flat:
            return folder_labels(self.chosen)
        paths = self._class_paths()
        chosen_classes = {_class_of(paths[name]) for name in self.chosen}
        if not self.places or len(chosen_classes) != 1:
            return folder_labels([paths[name] for name in self.chosen])

        # A split may hold just one of the classes of the training split.
        only_class = chosen_classes.pop()
        training_classes = {_class_of(paths[name]) for name in self._training_pictures()}
        if not only_class or len(training_classes) <= 1:
            return None
        return [only_class] * len(self.chosen)

    def without_unknown_classes(self) -> Self:
        """Without the validation files whose class no training file has, since no model could learn it."""
        paths = self._class_paths()
        known = {_class_of(paths[name]) for name in self.in_split("train")}
        unknown = {name for name in self.in_split("validation") if _class_of(paths[name]) not in known}
        notes = note_on("Validation files in no class of the training split were skipped", list(unknown))
        return replace(self, chosen=[name for name in self.chosen if name not in unknown], notes=[*self.notes, *notes])

    def _training_pictures(self) -> list[Path]:
        """The whole training split, whether it is chosen or not."""
        return [name for name, place in self.places.items() if place.split == "train"]

    def _class_paths(self) -> dict[Path, Path]:
        """Each picture's path from its class's folder on. Where the training split has no classes, none has."""
        if self.places:
            paths = {name: self.places[name].rest for name in self.pictures}
        else:
            paths = {name: name for name in self.pictures}
        folders = {paths[name].parent.parts for name in self._training_pictures() or self.pictures}
        if len(folders) == 1:
            return {name: Path(name.name) for name in paths}
        shared_depth = len(os.path.commonprefix(list(folders)))  # noqa: RUF071 (whole parts)
        return {name: Path(*path.parent.parts[shared_depth:], path.name) for name, path in paths.items()}


def find_layout(
    path: Path, names: Sequence[Path], selection: Selection, masks: bool | None = None, named_classes: bool = False
) -> FolderLayout:
    """The layout of the folder or zip at `path`, which holds these names.

    `masks` says whether masks weight the loss. With `named_classes`, the user said that sub-folders are classes.
    """
    mask_names = find_masks(names, named_classes and masks is None)
    pictures = mask_names.pictures
    places = find_splits(pictures) or {}
    present = {place.split for place in places.values()}
    loss_masks = {}
    if selection == "fit":
        if places:
            _require_training_split(path, present)
        elif not named_classes:
            require_no_doubtful_split(path, pictures)
        loss_masks = _loss_masks(path, mask_names, masks)

    wanted = _wanted_splits(present, selection)
    return FolderLayout(
        pictures=pictures,
        chosen=[name for name in pictures if not places or places[name].split in wanted],
        places=places,
        masks=loss_masks,
        has_masks=len(pictures) < len(names),
        notes=[*_split_notes(places, wanted, selection), *_mask_notes(mask_names, loss_masks)],
    )


def require_no_doubtful_split(path: Path, names: Sequence[Path]) -> None:
    folders = doubtful_folders(names)
    if folders:
        raise InputError(
            f"{path / folders[0]} may be a class, or a split that must not be trained on. If it is a class, pass "
            "--classes. Otherwise move the other sub-folders into one named train."
        )


def _class_of(path: Path) -> str:
    """The top folder of a relative path, or "" if it has none."""
    if len(path.parts) == 1:
        return ""
    return path.parts[0]


def _require_training_split(path: Path, present: set[Split | None]) -> None:
    if "train" not in present:
        names = " and ".join(sorted(split for split in present if split))
        raise InputError(
            f"{path} has no training split, only {names}. To train on one of those, give its own folder as the data."
        )


def _wanted_splits(present: set[Split | None], selection: Selection) -> set[Split | None]:
    for splits in PREFERRED_SPLITS[selection]:
        if splits & present:
            return splits
    return present


def _loss_masks(path: Path, found: MaskNames, asked: bool | None) -> dict[Path, Path]:
    if asked is False:
        return {}
    if asked is None and found.doubtful:
        raise InputError(
            f"{path / found.doubtful[0]} is named as a mask, but not for what. Pass --masks to learn only where such "
            "masks are white, or --no-masks to learn whole pictures. To sample pictures given their masks, keep the "
            "two in separate folders, and name that of the masks with --condition. If it is no mask, rename it; "
            "or pass --classes if its folder is a class."
        )
    if asked and found.unused and not found.masks:
        raise InputError(f"No mask has the name of a picture: {found.unused[0]} has not. Give each its picture's name.")
    return found.masks


def _split_notes(places: Mapping[Path, SplitPlace], wanted: set[Split | None], selection: Selection) -> list[str]:
    counts = Counter(place.split for place in places.values())
    if len(counts) < 2:
        return []
    uses = [
        f"{split} ({counts[split]:,} files) is {_use_of(split, wanted, selection)}"
        for split in get_args(Split)
        if split in counts
    ]
    notes = [f"Splits: {', '.join(uses)}"]
    if None not in wanted:
        outside = [name for name, place in places.items() if place.split is None]
        notes += note_on("Files in no split were skipped", outside)
    return notes


def _use_of(split: Split, wanted: set[Split | None], selection: Selection) -> str:
    if split not in wanted:
        return "skipped"
    if selection != "fit":
        return "read"
    if split == "train":
        return "learnt"
    return "held out"


def _mask_notes(found: MaskNames, loss_masks: Mapping[Path, Path]) -> list[str]:
    if loss_masks:
        return note_on("These are no picture's mask, and were skipped", found.unused)
    return note_on("Masks were skipped", list({*found.masks.values(), *found.unused}))
