"""Examples that have been read, with their labels and conditions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sigmaspace.arrays.folder_layout import Layout
from sigmaspace.arrays.folders import stem_of
from sigmaspace.arrays.formats.nifti import Placement
from sigmaspace.arrays.resizing import Resample
from sigmaspace.arrays.windows import Windows
from sigmaspace.data.conditioners.base import LABEL, Conditioner
from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.data.gaps import filled
from sigmaspace.data.layout import cut, spatial_axes
from sigmaspace.data.statistics import spread_out
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.tables.columns.schema import Schema

Form = Literal["images", "table", "items", "array", "volumes", "shards"]
#: The mask's value for a pixel that counts in full.
FULL_WEIGHT = 255
MAX_TYPICAL_EXAMPLES = 4096


@dataclass
class Dataset:
    """Examples in memory or in a mapped file.

    Attributes:
        examples: [N, ...], in the user's own units and layout.
        labels: each example's index among `classes`.
        files: each example's file, relative to its folder.
        names, whole: a table's column names, and which of its columns hold only integers.
        conditions: the conditions other than the class, by name, each with N entries.
        resample: the method of resizing that was asked for or guessed, if any was.
        form: what the examples were read from.
        schema: the types of a table's columns, if the examples are its values, and not plain numbers.
        library, numbers: for a DataFrame, its library, and the NumPy type that it has as an array.
        sizes: if the examples are tiles for cropping, each file's own size, by its name.
        zoom: for a condition that is cropped with its examples, how much each axis was enlarged to match them.
        is_part: whether these are only some of a folder's files, which share a size.
        ending, placements: the kind of file that results should be, and for NIfTI where each example lies.
        masks: each pixel's weight in the loss, from 0 to 255. They are shaped like the examples, with one channel.
        held_out: which examples are the data's own validation split, if it has one.
        layout: what the names in a folder said about its files, if they said anything.
        file_sizes: each image's size before it was resized, by its name.
        groups: a number for each example. Those that share one are held out together, or never if it is negative.
        windows: where each example lies in its series, if they are windows that overlap.
        holders: for each column of a table, a number for each row. Rows that share one hold a value only once.
        codec, conditioner: for examples or for a condition, one that was fitted while they were encoded into the cache.
    """

    examples: np.ndarray
    labels: np.ndarray | None = None
    classes: Classes = field(default_factory=Classes)
    files: Sequence[Path] | None = None
    channel_axis: str | None = None
    notes: Sequence[str] = ()
    names: Sequence[str] = ()
    whole: Sequence[bool] = ()
    conditions: dict[str, "Dataset"] = field(default_factory=dict)
    resample: Resample | None = None
    form: Form = "array"
    schema: Schema | None = None
    library: str | None = None
    numbers: str = "float64"
    sizes: Mapping[Path, Sequence[int]] = field(default_factory=dict)
    zoom: tuple[float, ...] | None = None
    is_part: bool = False
    ending: str | None = None
    placements: Sequence[Placement] = ()
    masks: np.ndarray | None = None
    held_out: np.ndarray | None = None
    layout: Layout | None = None
    file_sizes: Mapping[Path, Sequence[int]] = field(default_factory=dict)
    groups: np.ndarray | None = None
    windows: Windows | None = None
    holders: Sequence[np.ndarray] = ()
    codec: TransformCodec | None = None
    conditioner: Conditioner | None = None
    modality: Any = None

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def condition_names(self) -> list[str]:
        return [*([] if self.labels is None else [LABEL]), *self.conditions]

    @property
    def stems(self) -> set[str] | None:
        """What picks the partners of a part from a whole folder of them."""
        return {stem_of(file) for file in self.files or ()} if self.is_part else None

    def conditions_of(self, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        """Every condition of these examples, as the user gave it. A class is its name."""
        return self._classes_of(rows) | {name: one.examples[rows] for name, one in self.conditions.items()}

    def crops(
        self, rows: np.ndarray, window: Sequence[int], uniform: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A window of each of these examples, as `cut` takes it, and their conditions, which are cut alike."""

        def cropped(condition: Dataset) -> np.ndarray:
            if condition.zoom is None:
                return condition.examples[rows]
            ours, theirs = (spatial_axes(one.channel_axis or "none") for one in (self, condition))
            shape, places = list(condition.examples.shape[1:]), np.zeros((len(rows), condition.examples.ndim - 1))
            shape[theirs], places[:, theirs] = window[ours], uniform[:, ours]
            return cut(condition.examples, rows, shape, places)

        conditions = {name: cropped(condition) for name, condition in self.conditions.items()}
        return cut(self.examples, rows, window, uniform), self._classes_of(rows) | conditions

    def weights(self, rows: np.ndarray, window: Sequence[int], uniform: np.ndarray) -> np.ndarray | None:
        """The loss weights, from 0 to 1, of what `crops` gives. None if there are no masks."""
        if self.masks is None:
            return None
        shape = np.minimum(window, self.masks.shape[1:]).tolist()
        return cut(self.masks, rows, shape, uniform) / np.float32(FULL_WEIGHT)

    def typical_examples(self) -> np.ndarray | None:
        """Examples to measure, without the validation split and with masked pixels replaced. None if all will do."""
        if self.masks is None and self.held_out is None:
            return None
        rows = np.arange(len(self)) if self.held_out is None else np.flatnonzero(~self.held_out)
        rows = rows[spread_out(self.examples[: len(rows)], MAX_TYPICAL_EXAMPLES)]
        examples = self.examples[rows]
        if self.masks is None or not self.masks[rows].any():
            return examples
        typical = filled(examples, np.broadcast_to(self.masks[rows] > 0, examples.shape))
        # What the masks show may be all one value, which gives no scale.
        return typical if (typical != typical[:1]).any() else examples

    def _classes_of(self, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        return {} if self.labels is None else {LABEL: self._class_names[self.labels[rows]]}

    def with_classes(self, classes: Classes) -> "Dataset":
        """The same data, whose labels are now indices into these classes."""
        if self.labels is None:
            return self
        return replace(self, labels=classes.encode(np.array(self.classes.names)).numpy()[self.labels], classes=classes)

    def with_examples(
        self, examples: np.ndarray, rows: np.ndarray, given: Mapping[str, np.ndarray] | None = None
    ) -> "Dataset":
        """Other examples, which have the labels of these rows, and their conditions unless others are `given`."""
        given = self.conditions_of(rows) if given is None else given
        conditions = {name: Dataset(given[name]) for name in self.conditions}
        return Dataset(
            examples, None if self.labels is None else self.labels[rows], self.classes, conditions=conditions
        )

    @property
    def plain_notes(self) -> list[str]:
        """The notes without their hints at flags, which only `train` has."""
        return [re.sub(r" \(--[^()]*\)$", "", note) for note in self.notes]

    @cached_property
    def _class_names(self) -> np.ndarray:
        return np.array(self.classes.names, object)
