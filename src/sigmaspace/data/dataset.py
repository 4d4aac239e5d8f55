"""Examples that have been read, with their labels and conditions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.data.duplicates import equal_groups
from sigmaspace.data.gaps import filled, find_gaps, gap_notes, with_medians
from sigmaspace.data.layout import cut, spatial_axes
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.statistics import spread_out
from sigmaspace.data.windows import Windows
from sigmaspace.errors import InputError

#: In a mask, the weight of a value that counts in full.
FULL_WEIGHT = 255
MAX_TYPICAL_EXAMPLES = 4096
FLAG_HINT = re.compile(r" \(--[^()]*\)$")


@dataclass
class Dataset:
    """Examples in memory or in a mapped file. A modality's `read` returns one, and need give only the examples.

    Attributes:
        examples: [N, ...], in the user's own units and layout.
        labels: each example's index among `classes`. A reader may give the names instead, and no `classes`.
        files: each example's file, relative to its folder.
        channel_axis: "first", "last" or "none", if the reader knows where the channels are.
        notes: what to tell the user about how the data was read.
        names: a name for each entry, if the examples are vectors with named entries.
        whole: which of those entries hold only integers.
        conditions: the conditions other than the class, by name, each with N entries.
        masks: each value's weight in the loss, from 0 to 255, shaped like the examples but with one channel.
        present: which values are, if some are missing. `examples` then holds stand-ins, which serve only statistics.
        held_out: which examples are the data's own validation split, if it has one.
        groups: a number for each example. Those that share one are held out together, or never if it is negative.
        windows: where each example lies in its series, if the examples are windows that overlap.
        modality: the kind of data that this is. Reading sets it.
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
    masks: np.ndarray | None = None
    held_out: np.ndarray | None = None
    groups: np.ndarray | None = None
    windows: Windows | None = None
    modality: Any = None
    present: np.ndarray | None = None

    @classmethod
    def of(cls, data: "Dataset", **own_fields: Any) -> Self:
        """`data` itself if it is of this class, and otherwise its shared fields with these of the class's own."""
        if isinstance(data, cls):
            return data
        shared = {entry.name: getattr(data, entry.name) for entry in fields(Dataset)}
        return cls(**shared, **own_fields)

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def condition_names(self) -> list[str]:
        if self.labels is None:
            return list(self.conditions)
        return [LABEL, *self.conditions]

    @property
    def plain_notes(self) -> list[str]:
        """The notes without their hints at flags, which only `train` has."""
        return [FLAG_HINT.sub("", note) for note in self.notes]

    def conditions_of(self, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        """Every condition of these examples, as the user gave it. A class is its name."""
        conditions = self._classes_of(rows)
        for name, condition in self.conditions.items():
            conditions[name] = condition.examples[rows]
        return conditions

    def crops(
        self, rows: np.ndarray, window: Sequence[int], uniform: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A crop of each of these examples, and their conditions, which are cropped alike. `cut` has the arguments."""
        axes = spatial_axes(self.channel_axis or "none")
        conditions = self._classes_of(rows)
        for name, condition in self.conditions.items():
            conditions[name] = condition.matching_crops(rows, window[axes], uniform[:, axes])
        return cut(self.examples, rows, window, uniform), conditions

    def matching_crops(self, rows: np.ndarray, size: Sequence[int], uniform: np.ndarray) -> np.ndarray:
        """For a condition, what goes with crops of its examples. By default that is the whole of it."""
        return self.examples[rows]

    def weights(self, rows: np.ndarray, window: Sequence[int], uniform: np.ndarray) -> np.ndarray | None:
        """The loss weights, from 0 to 1, of what `crops` gives. None if there are no masks."""
        if self.masks is None:
            return None
        shape = np.minimum(window, self.masks.shape[1:]).tolist()
        return cut(self.masks, rows, shape, uniform) / np.float32(FULL_WEIGHT)

    def set_gaps_aside(self) -> None:
        """Mark in `present` any values that are NaN or masked, and put stand-ins in their place."""
        is_missing = find_gaps(self.examples)
        if is_missing is None:
            return
        if is_missing.all():
            raise InputError("Every value of the data is missing, so there is nothing to learn.")
        self.present = ~is_missing
        self.examples = filled(np.asarray(self.examples), self.present)
        self.notes = [*self.notes, *gap_notes(is_missing)]

    def for_extremes(self) -> np.ndarray:
        """Examples to find the data's bounds in. A stand-in that repeated an extreme would look like a point mass."""
        if self.present is None:
            return self.examples
        return with_medians(self.examples, self.present)

    def with_gaps(self) -> np.ndarray:
        """The examples, with NaN in place of any stand-ins."""
        if self.present is None:
            return self.examples
        return np.where(self.present, self.examples, np.nan)

    def typical_examples(self) -> np.ndarray | None:
        """Examples to measure, without the validation split and with masked values replaced. None if all will do."""
        if self.masks is None and self.held_out is None:
            return None if self.present is None else self.examples
        rows = np.arange(len(self))
        if self.held_out is not None:
            rows = rows[~self.held_out]
        rows = rows[spread_out(self.examples[: len(rows)], MAX_TYPICAL_EXAMPLES)]
        examples = self.examples[rows]
        if self.masks is None or not self.masks[rows].any():
            return examples
        is_visible = np.broadcast_to(self.masks[rows] > 0, examples.shape)
        typical = filled(examples, is_visible)
        if (typical == typical[:1]).all():  # what the masks show gives no scale
            return examples
        return typical

    def given_labels(self, request: ReadRequest) -> ArrayLike | None:
        """The labels that the user gave, in the order of the examples."""
        if self.files is not None and len(set(self.files)) == len(self):
            return request.given_labels(len(self), self.files)
        return request.given_labels(len(self))

    def find_related_examples(self) -> None:
        """Find the examples that must be held out together, unless the data has settled that itself."""
        if self.groups is None and self.held_out is None:
            self.groups = equal_groups(self.examples, self.files)

    def with_classes(self, classes: Classes) -> Self:
        """The same data, with its labels as indices into these classes."""
        if self.labels is None:
            return self
        new_index = classes.encode(np.array(self.classes.names)).numpy()
        return replace(self, labels=new_index[self.labels], classes=classes)

    def with_examples(
        self, examples: np.ndarray, rows: np.ndarray, given: Mapping[str, np.ndarray] | None = None
    ) -> "Dataset":
        """Other examples, which have the labels of these rows, and their conditions unless others are `given`."""
        if given is None:
            given = self.conditions_of(rows)
        labels = None if self.labels is None else self.labels[rows]
        conditions = {name: Dataset(given[name]) for name in self.conditions}
        return Dataset(examples, labels, self.classes, conditions=conditions, modality=self.modality)

    def _classes_of(self, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        if self.labels is None:
            return {}
        return {LABEL: self._class_names[self.labels[rows]]}

    @cached_property
    def _class_names(self) -> np.ndarray:
        return np.array(self.classes.names, object)
