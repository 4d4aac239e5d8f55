"""MATLAB's files. Those of version 7.3 are HDF5, with the axes of every variable in reverse."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.data.mapped import empty
from sigmaspace.errors import InputError, notify

MAGIC = b"MATLAB "
CLASS = "MATLAB_class"
NUMBERS = {"double", "single", "logical", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
MAX_CHANNELS = 4


def is_matlab(path: Path) -> bool:
    """The oldest version has no mark, and is known by its name."""
    with path.open("rb") as file:
        start = file.read(len(MAGIC) + 16)
    return path.suffix.lower() == ".mat" or (start.startswith(MAGIC) and b"MAT-file" in start)


def unreadable(path: Path) -> InputError:
    return InputError(
        f"{path} is not a MATLAB file of version 7.3, the only one that is read. Save it again with "
        "save('data.mat', 'X', '-v7.3'), or open it with scipy.io.loadmat and save its array with numpy.save."
    )


def is_variable(dataset: Any) -> bool:
    return CLASS in dataset.attrs


def is_other_than_numbers(dataset: Any) -> bool:
    """Text, objects, empty arrays and the parts of cells and of sparse matrices are all stored as integers."""
    if dataset.name.startswith(("/#refs#/", "/#subsystem#/")) or "MATLAB_sparse" in dataset.parent.attrs:
        return True
    return is_variable(dataset) and (_class_of(dataset.attrs) not in NUMBERS or "MATLAB_empty" in dataset.attrs)


def as_examples(stored: np.ndarray, attributes: Mapping[str, Any], path: Path) -> np.ndarray:
    """The variable with its axes as MATLAB shows them, but for a stack of images, whose last axis goes first."""
    variable = stored.T
    if variable.ndim > 2:
        is_stack = _is_stack(variable.shape)
        size, axis = "x".join(map(str, variable.shape)), "last" if is_stack else "first"
        notify(f"In MATLAB, the array of {path} is {size}. Its examples are taken to lie along its {axis} axis.")
        variable = np.moveaxis(variable, -1, 0) if is_stack else variable
    values = empty(variable.shape, bool if _class_of(attributes) == "logical" else variable.dtype)
    values[...] = variable
    return values


def _is_stack(shape: tuple[int, ...]) -> bool:
    """Whether it is height x width x count, or has channels before the count, as MATLAB's toolboxes keep images."""
    height, width, *rest, count = shape
    if min(height, width, count) <= MAX_CHANNELS:
        return False
    if rest and rest[-1] <= MAX_CHANNELS:
        return True
    sides = [height, width, *rest]
    if len({*sides[1:], count}) == 1:  # squares or cubes along the first axis
        return False
    return height == width or count > max(sides)


def _class_of(attributes: Mapping[str, Any]) -> str:
    name = attributes[CLASS]
    return name.decode("ascii", "replace") if isinstance(name, bytes) else str(name)
