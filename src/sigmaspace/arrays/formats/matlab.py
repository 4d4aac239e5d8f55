"""MATLAB's files. Those of version 7.3 are HDF5, with the axes of every variable in reverse."""

from pathlib import Path

import numpy as np

from sigmaspace.arrays.formats.hdf5_sources import H5Dataset
from sigmaspace.data.mapped import empty
from sigmaspace.errors import InputError, notify

MAGIC = b"MATLAB "
CLASS_ATTRIBUTE = "MATLAB_class"
INTEGER_CLASSES = {"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"}
NUMERIC_CLASSES = {"double", "single", "logical", *INTEGER_CLASSES}
MAX_CHANNELS = 4


def is_matlab(path: Path) -> bool:
    if path.suffix.lower() == ".mat":  # version 4 has no header
        return True
    with path.open("rb") as file:
        start = file.read(len(MAGIC) + 16)
    return start.startswith(MAGIC) and b"MAT-file" in start


def unsupported_version(path: Path) -> InputError:
    return InputError(
        f"{path} is not a MATLAB file of version 7.3, the only one that is read. Save it again with "
        "save('data.mat', 'X', '-v7.3'), or open it with scipy.io.loadmat and save its array with numpy.save."
    )


def is_variable(dataset: H5Dataset) -> bool:
    return CLASS_ATTRIBUTE in dataset.attrs


def is_non_numeric(dataset: H5Dataset) -> bool:
    """Text, objects, empty arrays and the parts of cells and of sparse matrices are all stored as integers."""
    if dataset.name.startswith(("/#refs#/", "/#subsystem#/")) or "MATLAB_sparse" in dataset.parent.attrs:
        return True
    if not is_variable(dataset):
        return False
    return _class_of(dataset) not in NUMERIC_CLASSES or "MATLAB_empty" in dataset.attrs


def as_examples(stored: np.ndarray, dataset: H5Dataset, path: Path) -> np.ndarray:
    """A variable's values with its axes as MATLAB shows them, except that a stack of images has its last axis first."""
    variable = stored.T
    if variable.ndim > 2:
        size = "x".join(map(str, variable.shape))
        axis = "first"
        if _is_stack_of_images(variable.shape):
            axis = "last"
            variable = np.moveaxis(variable, -1, 0)
        notify(f"In MATLAB, the array of {path} is {size}. Its examples are taken to lie along its {axis} axis.")
    dtype = variable.dtype
    if _class_of(dataset) == "logical":  # which is stored as bytes
        dtype = np.dtype(bool)
    examples = empty(variable.shape, dtype)
    examples[...] = variable
    return examples


def _is_stack_of_images(shape: tuple[int, ...]) -> bool:
    """Whether it is height x width x count, or has channels before the count, as MATLAB's toolboxes keep images."""
    *sides, count = shape
    height, width = sides[:2]
    if min(height, width, count) <= MAX_CHANNELS:
        return False
    if len(sides) > 2 and sides[-1] <= MAX_CHANNELS:
        return True
    if len(set(shape[1:])) == 1:  # squares or cubes along the first axis
        return False
    return height == width or count > max(sides)


def _class_of(dataset: H5Dataset) -> str:
    name = dataset.attrs[CLASS_ATTRIBUTE]
    if isinstance(name, bytes):
        return name.decode("ascii", "replace")
    return str(name)
