"""Checking that examples have the shape and bit depth of a model's."""

import numpy as np

from sigmaspace.data.format import Format
from sigmaspace.data.statistics import chunks, require_finite_numbers
from sigmaspace.errors import InputError


def require_like(format: Format, examples: np.ndarray, resizable: bool = False, missing: bool = False) -> None:
    """Refuse examples that the format cannot encode. With `missing`, NaN is allowed."""
    if missing:
        require_finite_numbers(np.nan_to_num(examples, posinf=np.inf, neginf=-np.inf))
    else:
        require_finite_numbers(examples)
    found = f"{examples.dtype.name} of shape {examples.shape[1:]}"
    wanted = f"{format.dtype} of shape {format.data_shape}"
    mismatch = f"The examples are {found}, but the model's are {wanted}."
    if examples.shape[1:] != format.data_shape:
        raise InputError(f"{mismatch} {_remedy_for_shape(format, examples, resizable)}")
    if not _has_depth_of(format, examples, missing):
        raise InputError(f"{mismatch} Convert them to that depth.")
    if format.bounds is None:
        return
    low, high = format.bounds
    for _, chunk in chunks(examples):
        values = chunk.astype(np.float64)
        strays = values[(values < low) | (values > high) | (values % format.step > 0)]
        if strays.size:
            raise InputError(
                f"The examples ({found}) hold {strays[0]:g}, but the model's ({wanted}) run from {low:g} to {high:g} "
                f"in steps of {format.step:g}. Convert them to that depth."
            )


def _remedy_for_shape(format: Format, examples: np.ndarray, resizable: bool) -> str:
    remedy = "Resize them with --size." if resizable else "Reshape the data, with examples along its first axis."
    rank = len(format.data_shape)
    if rank > 1 and examples.ndim == rank + 1:
        remedy += " `edit` takes other sizes with --keep-size."
    return remedy


def _has_depth_of(format: Format, examples: np.ndarray, missing: bool) -> bool:
    # Numbers get 32 or 64 bits by default, which says nothing of their depth. Integers with gaps are held as floats.
    may_be_any_integers = examples.itemsize >= 4 and (
        examples.dtype.kind in "iu" or (missing and np.isnan(examples).any())
    )
    if format.bounds is not None:
        return bool(may_be_any_integers) or examples.dtype.name == format.dtype
    return examples.dtype.kind == "f" or bool(format.names and may_be_any_integers)
