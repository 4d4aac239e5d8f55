"""The built-in kinds of data, and which of them a source, a data set or a model has.

A new built-in kind is one entry in `BUILT_IN`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from sigmaspace.arrays.modality import Arrays
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError
from sigmaspace.modality import Modality, modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.tables.datasets import TypedRows
from sigmaspace.tables.format import TableFormat
from sigmaspace.tables.modality import Tables, Vectors


class BuiltInKind(NamedTuple):
    """A modality, and how to tell that a data set or a model which names none is of its kind."""

    modality: Modality
    suits_data: Callable[[Dataset], bool]
    suits_format: Callable[[Format], bool]


#: The first that suits is taken, so the most specific kind comes first.
BUILT_IN = (
    BuiltInKind(
        Tables(),
        suits_data=lambda data: isinstance(data, TypedRows),
        suits_format=lambda format: isinstance(format, TableFormat),
    ),
    BuiltInKind(
        Vectors(),
        suits_data=lambda data: data.examples.ndim <= 2,
        suits_format=lambda format: len(format.shape) == 1,
    ),
    BuiltInKind(
        Arrays(),
        suits_data=lambda data: True,
        suits_format=lambda format: True,
    ),
)


def is_built_in(modality: Modality) -> bool:
    """False for a user's own, even if it is a subclass of a built-in one."""
    return any(type(modality) is type(kind.modality) for kind in BUILT_IN)


def modality_for_source(source: Any) -> Modality:
    """The built-in modality that reads a path, or data in memory."""
    for kind in BUILT_IN:
        if kind.modality.reads(source):
            return kind.modality
    raise InputError(
        f"{source} is not a folder or zip of images, nor a TIFF, .npy, .npz, HDF5, MATLAB, NIfTI or IDX file, "
        "nor a table, nor shards."
    )


def modality_for_data(data: Dataset) -> Modality:
    """The built-in modality that suits examples that have been read."""
    return next(kind.modality for kind in BUILT_IN if kind.suits_data(data))


def modality_for_format(format: Format) -> Modality:
    """The built-in modality of a model that was given none."""
    return next(kind.modality for kind in BUILT_IN if kind.suits_format(format))


def sampling_modality(model: BaseModel) -> Modality:
    """The modality that samples, edits and writes for a model.

    It is the model's own, but for signals with no channel axis, which are also rows of numbers. As `Vectors`, they
    can come from a CSV file, go to one, and have some of their values fixed by `where`.
    """
    modality = modality_of(model)
    if isinstance(modality, Arrays) and len(model.codec.format.data_shape) == 1:
        return Vectors()
    return modality
