"""Which keys of a dict item hold its example, its class and its conditions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sigmaspace.data.conditioners.base import LABEL, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError

#: Among an item's parts, this is the example's name. No condition can have it.
EXAMPLE = ""
EXAMPLE_KEYS = ("image", "images", "img", "pixel_values", "x", "data", "input")
LABEL_KEYS = ("label", "labels", "class")
#: These hold the class only beside an array. In a row of numbers they are columns like any other.
TARGET_KEYS = ("target", "y")


@dataclass(frozen=True)
class Keys:
    """The key of each part of an item. A list of keys stands for a row of single numbers."""

    of_part: dict[str, str | list[str]]
    unused: list[str]

    @classmethod
    def of(
        cls,
        item: Mapping[Any, Any],
        columns: Sequence[str] | None,
        condition_columns: Sequence[str] | None,
        conditions: Collection[str],
    ) -> Self:
        """Condition columns that are single numbers make one vector. Any others are each named by their key."""
        if unknown := [key for key in (*(columns or ()), *(condition_columns or ())) if key not in item]:
            raise InputError(f"The items have no key '{unknown[0]}'. Their keys: {', '.join(map(str, item))}.")
        ranks = {key: _rank(value) for key, value in item.items()}
        chosen = list(condition_columns or ())
        vector = chosen if all(ranks[key] == 0 and key not in conditions for key in chosen) else []
        named = [key for key in (UNNAMED, *conditions, *chosen) if key in item and key not in (LABEL, *vector)]
        rest = [key for key in item if key not in (*named, *vector)]
        example = [key for key in columns if key in rest] if columns else _example_keys(rest, ranks)
        if not example or (example[1:] and any(ranks[key] != 0 for key in example)):
            raise InputError(
                f"It is not clear which of the keys {', '.join(map(str, item))} holds the example. "
                "Give items that hold only one array, or in `train` name the example's keys with columns=[...]."
            )
        is_row, parts = ranks[example[0]] == 0, dict[str, str | list[str]]()
        parts[EXAMPLE] = example if is_row else example[0]
        parts |= {key: key for key in named}
        parts |= {UNNAMED: vector} if vector else {}
        labels = [key for key in LABEL_KEYS + TARGET_KEYS * (not is_row) if key in rest and not ranks[key]]
        parts |= {LABEL: labels[0]} if labels and labels[0] not in example else {}
        return cls(parts, [str(key) for key in rest if key not in example and key != parts.get(LABEL)])

    def parts(self, item: Any) -> dict[str, np.ndarray]:
        try:
            return {
                name: np.array([_number(item[key]) for key in keys])
                if isinstance(keys, list)
                else as_array(item[keys]).copy()
                for name, keys in self.of_part.items()
            }
        except (LookupError, TypeError) as error:
            raise InputError(f"Every item must be a dict with the keys and types of the first: {error!r}.") from error

    def described(self, data: Dataset) -> Dataset:
        """With names for the columns of its rows, and a note on what was not used."""
        for name, part in {EXAMPLE: data, **data.conditions}.items():
            if isinstance(keys := self.of_part[name], list):
                part.names, part.whole = [str(key) for key in keys], (part.examples % 1 == 0).all(0).tolist()
        data.notes = [f"These keys of the items were not used: {', '.join(self.unused)}"] if self.unused else []
        return data


def _rank(value: Any) -> int | None:
    """The count of its axes, or None if it does not hold numbers."""
    try:
        return array.ndim if (array := as_array(value)).dtype.kind in "buif" else None
    except InputError:
        return None


def _number(value: Any) -> float:
    if _rank(value) != 0:
        raise TypeError(f"{str(value)[:60]} is not a number")
    return float(value)


def _example_keys(keys: Sequence[str], ranks: Mapping[str, int | None]) -> list[str]:
    if arrays := [key for key in keys if ranks[key]]:
        return [key for key in arrays if key in EXAMPLE_KEYS] or arrays
    return [key for key in keys if ranks[key] == 0 and key not in LABEL_KEYS]
