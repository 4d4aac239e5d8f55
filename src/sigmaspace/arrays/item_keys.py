"""Which keys of a dict item hold its example, its class and its conditions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.conditioners.base import LABEL, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError

#: An item's example, class and conditions, by name.
Parts = dict[str, np.ndarray]
#: The number of axes of each key's value, or None if it does not hold numbers.
Ranks = Mapping[str, int | None]

#: The example's name among the parts. No condition can have it.
EXAMPLE = ""
EXAMPLE_KEYS = ("image", "images", "img", "pixel_values", "x", "data", "input")
LABEL_KEYS = ("label", "labels", "class")
#: These hold the class only beside an array. In a row of numbers they are columns like any other.
TARGET_KEYS = ("target", "y")


@dataclass(frozen=True)
class ItemKeys:
    """The key of each part of an item. A list of keys stands for a row of single numbers."""

    of_part: dict[str, str | list[str]]
    unused: list[str]

    @classmethod
    def of(cls, item: Mapping[Any, Any], request: ArrayRequest) -> Self:
        """Find the keys from the first item."""
        columns = request.columns
        if request.like and request.like.names:
            columns = request.like.names
        _require_keys(item, [*(columns or ()), *(request.condition_columns or ())])
        ranks = {key: _rank(value) for key, value in item.items()}
        named, vector = _condition_keys(ranks, request)
        rest = [key for key in item if key not in (*named, *vector)]
        example = _example_keys(rest, ranks, columns)
        is_row = ranks[example[0]] == 0
        label = _label_key(rest, ranks, is_row)

        of_part: dict[str, str | list[str]] = {}
        of_part[EXAMPLE] = example if is_row else example[0]
        of_part.update({key: key for key in named})
        if vector:
            of_part[UNNAMED] = vector
        if label is not None and label not in example:
            of_part[LABEL] = label
        unused = [str(key) for key in rest if key not in example and key != of_part.get(LABEL)]
        return cls(of_part, unused)

    def parts(self, item: Any) -> Parts:
        try:
            return {name: _value(item, keys) for name, keys in self.of_part.items()}
        except (LookupError, TypeError) as error:
            raise InputError(f"Every item must be a dict with the keys and types of the first: {error!r}.") from error

    def describe(self, data: Dataset) -> None:
        """Name the columns of the parts that are rows, and note the keys that were not used."""
        for name, part in {EXAMPLE: data, **data.conditions}.items():
            keys = self.of_part[name]
            if isinstance(keys, list):
                part.names = [str(key) for key in keys]
                part.whole = (part.examples % 1 == 0).all(0).tolist()
        if self.unused:
            data.notes = [f"These keys of the items were not used: {', '.join(self.unused)}"]


def _require_keys(item: Mapping[Any, Any], keys: Sequence[str]) -> None:
    for key in keys:
        if key not in item:
            raise InputError(f"The items have no key '{key}'. Their keys: {', '.join(map(str, item))}.")


def _condition_keys(ranks: Ranks, request: ArrayRequest) -> tuple[list[str], list[str]]:
    """Return the keys that are each a condition, and those that make one vector, as single numbers do."""
    chosen = list(request.condition_columns or ())
    is_vector = all(ranks[key] == 0 and key not in request.condition_names for key in chosen)
    vector = chosen if is_vector else []
    candidates = (UNNAMED, *request.condition_names, *chosen)
    named = [key for key in candidates if key in ranks and key not in (LABEL, *vector)]
    return named, vector


def _example_keys(keys: Sequence[str], ranks: Ranks, columns: Sequence[str] | None) -> list[str]:
    """The key of the one array, or those of a row of numbers."""
    arrays = [key for key in keys if ranks[key]]
    if columns:
        example = [key for key in columns if key in keys]
    elif arrays:
        example = [key for key in arrays if key in EXAMPLE_KEYS] or arrays
    else:
        example = [key for key in keys if ranks[key] == 0 and key not in LABEL_KEYS]
    is_row = all(ranks[key] == 0 for key in example)
    if not example or (len(example) > 1 and not is_row):
        raise InputError(
            f"It is not clear which of the keys {', '.join(map(str, ranks))} holds the example. "
            "Give items that hold only one array, or in `train` name the example's keys with columns=[...]."
        )
    return example


def _label_key(keys: Sequence[str], ranks: Ranks, is_row: bool) -> str | None:
    candidates = LABEL_KEYS if is_row else (*LABEL_KEYS, *TARGET_KEYS)
    return next((key for key in candidates if key in keys and not ranks[key]), None)


def _rank(value: Any) -> int | None:
    try:
        array = as_array(value)
    except InputError:
        return None
    if array.dtype.kind in "buif":
        return array.ndim
    return None


def _value(item: Mapping[Any, Any], keys: str | list[str]) -> np.ndarray:
    if isinstance(keys, list):
        return np.array([_number(item[key]) for key in keys])
    return as_array(item[keys]).copy()


def _number(value: Any) -> float:
    if _rank(value) != 0:
        raise TypeError(f"{str(value)[:60]} is not a number")
    return float(value)
