"""Turning labels into classes, and into each example's index among them."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.data.gaps import as_array
from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError

MAX_CLASSES = 50_000


def index_labels(labels: ArrayLike, count: int) -> tuple[np.ndarray, Classes]:
    """Return the index of each of `count` labels, and the classes: numbers by value, and then names in order."""
    texts = _as_texts(np.asarray(labels), count)
    counts = Counter(texts)
    if len(counts) > MAX_CLASSES:
        raise InputError(f"The labels name {len(counts):,} classes, past the limit of {MAX_CLASSES:,}.")
    names = sorted(counts, key=_sort_key)
    index_of = {name: index for index, name in enumerate(names)}
    indices = np.array([index_of[text] for text in texts])
    return indices, Classes(names, [counts[name] for name in names])


def complete_labels(labels: ArrayLike) -> np.ndarray:
    """The labels as an array. None of them may be masked or None."""
    array = np.atleast_1d(as_array(labels))
    if array.dtype.names or array.dtype.kind in "Vc":
        raise InputError(f"The labels have type {array.dtype}. Labels are names or whole numbers.")
    gaps = int(np.ma.count_masked(array))
    if array.dtype == object:
        gaps += sum(as_array(label).tolist() is None for label in array.flat)
    if gaps:
        raise InputError(
            f"The labels declare gaps: {gaps:,} of {array.size:,} are masked or None. "
            "Give each example a class, or remove those examples."
        )
    return array


def folder_labels(files: Sequence[Path]) -> list[str] | None:
    """The top sub-folder of each relative path, or None if they do not fall into two or more."""
    folders = [next(iter(file.parent.parts), "") for file in files]
    if len(set(folders)) == 1:
        return None
    if "" in folders:
        stray = files[folders.index("")]
        raise InputError(f"Sub-folders are classes, but {stray} is in none. Move it, or pass --no-classes.")
    return folders


def _as_texts(labels: np.ndarray, count: int) -> list[str]:
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.shape != (count,):
        raise InputError(f"There are {count:,} examples, but the labels have shape {labels.shape}. Give one for each.")
    if labels.dtype.kind in "cV":
        raise InputError(f"The labels are of type {labels.dtype}. Labels are names or whole numbers.")
    if labels.dtype.kind == "f":
        labels = _as_integers(labels)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    return [tidy(text) for text in labels.astype(str).tolist()]


def _as_integers(labels: np.ndarray) -> np.ndarray:
    is_fraction = ~np.isfinite(labels) | (labels != labels.round())
    if is_fraction.any():
        first = is_fraction.argmax()
        raise InputError(f"Label {first} is {labels[first]}. Labels are names or whole numbers.")
    is_huge = np.abs(labels, dtype=np.float64) >= 2.0**63
    if is_huge.any():
        first = is_huge.argmax()
        raise InputError(f"Label {first} is {labels[first]}, too large a number. Store it as text.")
    return labels.astype(np.int64)


def _sort_key(name: str) -> tuple[bool, Decimal, str]:
    if name.isdecimal():
        return False, Decimal(name), name
    return True, Decimal(0), name
