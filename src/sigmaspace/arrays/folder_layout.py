"""What the names in a folder say about its files: which are examples, and their splits, classes and masks."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from sigmaspace.arrays.folder_splits import Place, doubtful_folders, find_splits
from sigmaspace.arrays.folders import note_on
from sigmaspace.arrays.mask_names import MaskNames, find_masks
from sigmaspace.arrays.split_names import Split
from sigmaspace.errors import InputError
from sigmaspace.reading.labels import folder_labels

#: "fit" is the training and validation splits. "held-out" is the test split, or else the validation split.
Selection = Literal["all", "fit", "train", "held-out"]


@dataclass(frozen=True)
class Layout:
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
    places: Mapping[Path, Place] = field(default_factory=dict)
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
        """Values that are given for every picture, in order, are cut down to those of the chosen ones."""
        if len(values) != len(self.pictures) or len(values) == len(self.chosen):
            return values
        chosen = set(self.chosen)
        return values[[name in chosen for name in self.pictures]]

    def is_validation(self, files: Sequence[Path]) -> np.ndarray | None:
        """Which of these files are in the validation split. None if none is."""
        names = set(self.in_split("validation"))
        return np.array([name in names for name in files]) if names else None

    def labels(self) -> list[str] | None:
        """Each chosen file's class: its top sub-folder, but for its split's and those that all files are in."""
        if self.is_flat:
            return folder_labels(self.chosen)
        paths = self._class_paths()
        if self.places and len({_class_of(paths[name]) for name in self.chosen}) == 1:
            return self._only_class(paths)
        return folder_labels([paths[name] for name in self.chosen])

    def _only_class(self, paths: Mapping[Path, Path]) -> list[str] | None:
        """A split may hold just one of the classes of the training split."""
        classes = {_class_of(paths[name]) for name, place in self.places.items() if place.split == "train"}
        own = _class_of(paths[self.chosen[0]])
        return [own] * len(self.chosen) if own and len(classes) > 1 else None

    def _class_paths(self) -> dict[Path, Path]:
        """Each picture's path from its class's folder on. Where the training split has no classes, none has."""
        paths = {name: self.places[name].rest if self.places else name for name in self.pictures}
        training = [paths[name] for name, place in self.places.items() if place.split == "train"]
        folders = {path.parent.parts for path in training or paths.values()}
        if len(folders) == 1:
            return {name: Path(name.name) for name in paths}
        depth = len(os.path.commonprefix(list(folders)))  # noqa: RUF071 (whole parts)
        return {name: Path(*path.parent.parts[depth:], path.name) for name, path in paths.items()}

    def without_unknown_classes(self) -> "Layout":
        """Without the validation files whose class no training file has, since no model could learn it."""
        paths = self._class_paths()
        known = {_class_of(paths[name]) for name in self.in_split("train")}
        unknown = {name for name in self.in_split("validation") if _class_of(paths[name]) not in known}
        notes = note_on("Validation files in no class of the training split were skipped", list(unknown))
        return replace(self, chosen=[name for name in self.chosen if name not in unknown], notes=[*self.notes, *notes])


def find_layout(
    path: Path, names: Sequence[Path], selection: Selection, masks: bool | None = None, named_classes: bool = False
) -> Layout:
    """The layout of the folder or zip at `path`, which holds these names.

    `masks` says whether masks weight the loss. With `named_classes`, the user said that sub-folders are classes.
    """
    found = find_masks(names, named_classes and masks is None)
    places = find_splits(found.pictures) or {}
    if selection == "fit" and not places and not named_classes:
        require_no_doubtful_split(path, found.pictures)
    wanted = _wanted_splits(path, {place.split for place in places.values()}, selection)
    chosen = [name for name in found.pictures if not places or places[name].split in wanted]
    weights = _loss_masks(path, found, masks) if selection == "fit" else {}
    notes = [*_split_notes(places, wanted, selection), *_mask_notes(found, weights)]
    return Layout(found.pictures, chosen, places, weights, len(found.pictures) < len(names), notes)


def _class_of(path: Path) -> str:
    return path.parts[0] if len(path.parts) > 1 else ""


def _wanted_splits(path: Path, present: set[Split | None], selection: Selection) -> set[Split | None]:
    if selection == "fit" and present and "train" not in present:
        names = " and ".join(sorted(split for split in present if split))
        raise InputError(
            f"{path} has no training split, only {names}. To train on one of those, give its own folder as the data."
        )
    preferences: dict[Selection, list[set[Split | None]]] = {
        "all": [],
        "fit": [{"train", "validation"}],
        "train": [{"train"}],
        "held-out": [{"test"}, {"validation"}],
    }
    return next((splits for splits in preferences[selection] if splits & present), present)


def require_no_doubtful_split(path: Path, names: Sequence[Path]) -> None:
    if folders := doubtful_folders(names):
        raise InputError(
            f"{path / folders[0]} may be a class, or a split that must not be trained on. If it is a class, pass "
            "--classes. Otherwise move the other sub-folders into one named train."
        )


def _loss_masks(path: Path, found: MaskNames, asked: bool | None) -> dict[Path, Path]:
    if asked is None and found.doubtful:
        raise InputError(
            f"{path / found.doubtful[0]} is named as a mask, but not for what. Pass --masks to learn only where such "
            "masks are white, or --no-masks to learn whole pictures. To sample pictures given their masks, keep the "
            "two in separate folders, and name that of the masks with --condition. If it is no mask, rename it; "
            "or pass --classes if its folder is a class."
        )
    if asked and found.unused and not found.masks:
        raise InputError(f"No mask has the name of a picture: {found.unused[0]} has not. Give each its picture's name.")
    return {} if asked is False else found.masks


def _split_notes(places: Mapping[Path, Place], wanted: set[Split | None], selection: Selection) -> list[str]:
    counts = Counter(place.split for place in places.values())
    if len(counts) < 2:
        return []
    uses = []
    for split in filter(counts.get, get_args(Split)):
        use = "is read" if split in wanted else "is skipped"
        if split in wanted and selection == "fit":
            use = "is learnt" if split == "train" else "is held out"
        uses.append(f"{split} ({counts[split]:,} files) {use}")
    outside = [name for name, place in places.items() if place.split is None and None not in wanted]
    return [f"Splits: {', '.join(uses)}", *note_on("Files in no split were skipped", outside)]


def _mask_notes(found: MaskNames, weights: Mapping[Path, Path]) -> list[str]:
    if weights:
        return note_on("These are no picture's mask, and were skipped", found.unused)
    return note_on("Masks were skipped", list({*found.masks.values(), *found.unused}))
