"""pyarrow, imported on first use so that work on images never waits for it, and short names for its commonest uses."""

import importlib
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

#: pyarrow has no type annotations.
Array: TypeAlias = Any
DataType: TypeAlias = Any
Table: TypeAlias = Any


class _LazyModule:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(importlib.import_module(self._module), name)
        setattr(self, name, member)
        return member


pa: Any = _LazyModule("pyarrow")
pc: Any = _LazyModule("pyarrow.compute")
pq: Any = _LazyModule("pyarrow.parquet")


def strings(texts: Iterable[str | None]) -> Array:
    return pa.array(texts, pa.string())


def to_numpy(array: Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def joined(array: Array) -> Array:
    """The array as a single chunk."""
    if isinstance(array, pa.ChunkedArray):
        return array.combine_chunks()
    return array


def matches(texts: Array, pattern: str) -> np.ndarray:
    """Whether the whole of each text matches an RE2 pattern."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False))


def escaped(text: str) -> str:
    """A pattern that matches this text literally. It escapes only what is special both in `re` and in RE2."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def only(array: Array, keep: np.ndarray) -> Array:
    """The array, with nulls wherever `keep` is false."""
    if keep.all():
        return array
    return pc.if_else(keep, array, pa.scalar(None, array.type))


def commonest(texts: Array) -> str:
    """The most frequent text, or an empty one if there is none."""
    tally = pc.value_counts(texts.drop_null())
    if not len(tally):
        return ""
    counts = to_numpy(tally.field("counts"))
    return tally.field("values")[int(counts.argmax())].as_py()


def is_text(type: DataType) -> bool:
    return pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type)
