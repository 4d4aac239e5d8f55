"""pyarrow, imported on first use so that work on images never waits for it, and short names for its commonest uses."""

import importlib
from typing import Any, TypeAlias

import numpy as np

#: pyarrow has no type annotations.
Array: TypeAlias = Any
DataType: TypeAlias = Any
Table: TypeAlias = Any


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, found := getattr(importlib.import_module(self._module), name))
        return found


pa: Any = _Lazy("pyarrow")
pc: Any = _Lazy("pyarrow.compute")
pcsv: Any = _Lazy("pyarrow.csv")
pq: Any = _Lazy("pyarrow.parquet")


def strings(texts: Any) -> Array:
    return pa.array(texts, pa.string())


def to_numpy(array: Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def joined(array: Array) -> Array:
    """An array in one chunk."""
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def matches(texts: Array, pattern: str) -> np.ndarray:
    """Whether the whole of each text matches an RE2 pattern."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False))


def only(array: Array, keep: np.ndarray) -> Array:
    """The array, with nulls wherever `keep` is false."""
    return array if keep.all() else pc.if_else(keep, array, pa.scalar(None, array.type))


def commonest(texts: Array) -> str:
    """The most frequent text, or an empty one if there is none."""
    tally = pc.value_counts(texts.drop_null())
    return tally.field(0)[int(to_numpy(tally.field(1)).argmax())].as_py() if len(tally) else ""


def is_text(type: DataType) -> bool:
    return pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type)
