"""Reading a PyTorch Dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from sigmaspace.data.gaps import as_array
from sigmaspace.data.mapped import empty
from sigmaspace.errors import InputError

#: An IterableDataset has no length, and may have no end.
MOST_ITERATED_ITEMS, MOST_ITERATED_BYTES = 2**23, 2**33


def read_items(source: Any) -> tuple[np.ndarray, list[np.ndarray] | None]:
    """The examples and their classes. Each item is read once, so its random transforms are drawn once."""
    if isinstance(source, IterableDataset):
        count, items = len(held := _iterated(source)), iter(held)
    else:
        with _asking_for("its length"):
            count = len(source)
        items = (_item(source, index) for index in range(count))
    if not count:
        raise InputError("The Dataset holds no examples.")
    labels, masks = [], {}
    for index, (example, *label) in enumerate(items):
        if index == 0:
            examples = empty((count, *example.shape), example.dtype)
        if example.shape != examples.shape[1:]:
            raise InputError(
                f"Item {index} has shape {example.shape}, and item 0 {examples.shape[1:]}. Make them agree."
            )
        with np.errstate(invalid="ignore"):
            examples[index] = example
        if examples.dtype.kind != "f" and example.dtype != examples.dtype and np.ma.any(example != examples[index]):
            raise InputError(f"Item 0 is {examples.dtype}, which cannot hold item {index}. Give all items one type.")
        if np.ma.is_masked(example):
            masks[index] = np.ma.getmaskarray(example).copy()
        labels.extend(label)
    if masks:
        gaps = np.zeros(examples.shape, bool)
        gaps[list(masks)] = list(masks.values())
        examples = np.ma.MaskedArray(examples, gaps)
    return examples, labels or None


@contextmanager
def _asking_for(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's own code
        raise InputError(f"The Dataset failed to give {what}: {type(error).__name__}: {error}") from error


def _item(source: Any, index: int) -> list[np.ndarray]:
    with _asking_for(f"item {index}"):
        return _parts(source[index])


def _iterated(source: Any) -> list[list[np.ndarray]]:
    items: list[list[np.ndarray]] = []
    with _asking_for("its items"):
        for item in source:
            items.append(_parts(item))
            if len(items) > MOST_ITERATED_ITEMS or len(items) * items[0][0].nbytes > MOST_ITERATED_BYTES:
                raise InputError(
                    f"An IterableDataset is read whole, and this one passes the limit of {MOST_ITERATED_ITEMS:,} "
                    f"items or {MOST_ITERATED_BYTES >> 30} GiB. Give it an end, or use a Dataset that has a length."
                )
    return items


def _parts(item: Any) -> list[np.ndarray]:
    """Copies, since a Dataset may fill one buffer again and again."""
    paired = isinstance(item, tuple | list) and len(item) > 0 and as_array(item[0]).ndim > 0
    parts = [as_array(part).copy() for part in (item if paired else [item])]
    if len(parts) > 2 or parts[0].dtype.kind not in "buif":
        raise InputError("Each item of a Dataset must be an example, or a pair of an example and its class.")
    return parts
