"""Examples that have been read, with their labels and conditions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.data.resizing import Resample
from sigmaspace.data.tables import Schema

Form = Literal["images", "table", "items", "array"]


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

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def condition_names(self) -> list[str]:
        return [*([] if self.labels is None else [LABEL]), *self.conditions]

    def conditions_of(self, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        """Every condition of these examples, as the user gave it. A class is its name."""
        classes = {} if self.labels is None else {LABEL: self._class_names[self.labels[rows]]}
        return classes | {name: condition.examples[rows] for name, condition in self.conditions.items()}

    def with_classes(self, classes: Classes) -> "Dataset":
        """The same data, whose labels are now indices into these classes."""
        if self.labels is None:
            return self
        return replace(self, labels=classes.encode(np.array(self.classes.names)).numpy()[self.labels], classes=classes)

    def with_examples(self, examples: np.ndarray, rows: np.ndarray) -> "Dataset":
        """Other examples, which have the labels and conditions of these rows."""
        conditions = {name: Dataset(condition.examples[rows]) for name, condition in self.conditions.items()}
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
