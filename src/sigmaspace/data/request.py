"""The options of reading data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sigmaspace.arrays.folder_layout import Selection
from sigmaspace.arrays.resizing import Resample
from sigmaspace.data.codec import Codec
from sigmaspace.tables.columns.schema import Schema


@dataclass(frozen=True)
class Request:
    """How to read some data.

    Attributes:
        labels: a file or a sequence. Without it, the classes are the data's own, unless `classes` is false.
        condition_names: the keys of an item, or the columns of a table, that each hold a named condition.
        missing: whether gaps become NaN. Otherwise they are refused.
        like: the format that the examples must have. A table's columns are then found by its names.
        default_size: what images are resized to if there is no `size` or `crop`. Other data ignores it.
        sizes: what images and scans are resized to before a `crop`, by their stems.
        typed: whether a table's columns get their types, of which `types` names some. Otherwise they must be numbers.
        header: whether a table's first row names its columns.
        encoding: that of the text files, if it is not to be detected.
        gaps: texts that mark a gap in a table, beside the usual ones.
        schema: the columns that a run's model already has, if it is resumed.
        splits: which splits of a folder are read. "fit" is the training and validation splits, with their masks.
            "held-out" is the test split, or else the validation split.
        named_classes: whether classes were asked for, so that a sub-folder is one whatever its name.
        masks: whether masks weight the loss. By default those do whose names leave no doubt.
        flat: whether a folder's names say nothing but its classes, as for a run of format version 1 or 2.
        min_count: how many different rows of a table must hold a value for a model to keep it.
    """

    labels: Any = None
    classes: bool = True
    size: int | str | None = None
    crop: int | str | None = None
    channels: int | None = None
    resample: Resample | None = None
    columns: Sequence[str] | None = None
    condition_columns: Sequence[str] | None = None
    condition_names: Collection[str] = ()
    missing: bool = False
    like: Codec | None = None
    default_size: Sequence[int] | None = None
    sizes: Mapping[str, Sequence[int]] | None = None
    typed: bool = False
    types: Mapping[str, str] | None = None
    header: bool | None = None
    encoding: str | None = None
    gaps: Sequence[str] = ()
    min_count: int | None = None
    schema: Schema | None = None
    splits: Selection = "all"
    named_classes: bool = False
    masks: bool | None = None
    flat: bool = False
