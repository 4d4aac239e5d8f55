"""Values that the data itself declares missing. Readers hand them on as a masked array."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from sigmaspace.data.statistics import chunks
from sigmaspace.errors import InputError

MAX_AXES = 8


def as_array(values: Any) -> np.ndarray:
    """A plain array, or a masked one if any value is masked, at any depth of a list."""
    try:
        array = _keeping_masks(values, MAX_AXES)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(
            f"A {type(values).__name__} cannot be read as an array: {str(error).rstrip('.')}. "
            "Give a dense array, or a list of examples that share one shape."
        ) from error
    if array.dtype.names is None and np.ma.is_masked(array):
        return array
    return np.asarray(array)


def as_entries(values: Any) -> np.ndarray:
    """An array with an entry for each example. Text is kept, and so are entries that differ in their length."""
    try:
        return np.atleast_1d(complete(values))
    except InputError:
        if not isinstance(values, list | tuple) or any(map(np.ma.is_masked, values)):
            raise
    return np.fromiter(values, object, len(values))


def find_gaps(examples: np.ndarray) -> np.ndarray | None:
    """Which values are masked or NaN. None if there are none such, which is found without holding a mapped file."""
    values = np.asarray(examples)
    has_nan = values.dtype.kind == "f" and any(np.isnan(chunk).any() for _, chunk in chunks(values))
    if has_nan:
        return np.ma.getmaskarray(examples) | np.isnan(values)
    return np.ma.getmaskarray(examples) if np.ma.is_masked(examples) else None


def gap_notes(is_missing: np.ndarray) -> list[str]:
    """What a run's summary says of the gaps in examples [N, ...]."""
    examples = int(is_missing.reshape(len(is_missing), -1).any(1).sum())
    notes = [f"{int(is_missing.sum()):,} values are missing ({is_missing.mean():.1%}), in {examples:,} examples"]
    never_seen = int(is_missing.all(0).sum())
    if never_seen:
        notes.append(f"{never_seen:,} places are missing from every example, so samples mean nothing there")
    return notes


def filled(examples: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Examples with each missing value replaced by another example's at that place, or else by any that is present."""
    if not present.any():
        raise InputError("The mask is false everywhere. It must be true where a value is present.")
    donors = np.argsort(~present, axis=0, kind="stable")  # at each place, the examples that have a value come first
    ranks = np.random.default_rng(0).integers(np.maximum(present.sum(0), 1), size=present.shape)
    substitutes = np.take_along_axis(examples, np.take_along_axis(donors, ranks, 0), 0)
    values = np.where(present, examples, substitutes)
    return np.where(present.any(0), values, np.resize(examples[present], examples.shape))


def with_medians(examples: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Examples with each value that is not `present` replaced by the middle one of all the values at its place."""
    middle = len(examples) // 2
    return np.where(present, examples, np.partition(examples, middle, axis=0)[middle])


def complete(values: Any) -> np.ndarray:
    """The values as a plain array. Any gap among them is refused."""
    array = as_array(values)
    if np.ma.is_masked(array):
        raise declared_gaps(int(np.ma.count_masked(array)), array.size, "the mask of a NumPy masked array")
    return array


def _keeping_masks(values: Any, depth: int) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        if values.dtype == torch.bfloat16:  # which NumPy lacks
            values = values.float()
        return values.numpy(force=True)
    if isinstance(values, list | tuple) and values and _holds_arrays(values, depth):
        parts = [_keeping_masks(part, depth - 1) for part in values]
        if any(map(np.ma.isMaskedArray, parts)):
            return np.ma.stack(parts)
        return np.asarray(parts)
    return np.asanyarray(values)


def _holds_arrays(values: Any, depth: int) -> bool:
    """NumPy drops the masks of arrays in a list, and cannot convert every tensor."""
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ma.MaskedArray | torch.Tensor) for kind in kinds):
        return True
    if not depth or not any(issubclass(kind, list | tuple) for kind in kinds):
        return False
    return any(_holds_arrays(part, depth - 1) for part in values if isinstance(part, list | tuple))


def float_type(dtype: DTypeLike) -> np.dtype:
    """The type that holds this one's values beside NaN."""
    if np.dtype(dtype).kind == "f":
        return np.dtype(dtype)
    return np.promote_types(dtype, np.float32)


def with_nan(values: np.ndarray) -> np.ndarray:
    """A plain array with NaN in each gap. Integers that have gaps become floats."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind not in "buif":
        raise InputError(f"The data holds values of type {values.dtype}. It must hold real numbers or integers.")
    if values.dtype.kind != "f":
        _require_exact_as_floats(np.ma.compressed(values))
    return np.ma.filled(values.astype(float_type(values.dtype)), np.nan)


def _require_exact_as_floats(integers: np.ndarray) -> None:
    extreme = max(int(integers.min(initial=0)), int(integers.max(initial=0)), key=abs)
    if abs(extreme) > 2**53:
        raise InputError(f"Integers with gaps are read as floats, which would round {extreme}. Subtract an offset.")


def declared_gaps(gaps: int, total: int, where: str) -> InputError:
    return InputError(
        f"The data declares gaps: {gaps:,} of its {total:,} values are missing, according to {where}. Scoring, "
        "conditions and training on image files need every value. Remove the examples that have gaps, or impute them: "
        "`sigmaspace edit` does that. An array trains with its gaps, if they are NaN or masked."
    )
