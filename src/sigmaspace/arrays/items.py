"""Reading a PyTorch Dataset or DataLoader, whose items are examples, pairs or dicts."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch.utils import data as torch_data

from sigmaspace.arrays.datasets import ItemDataset
from sigmaspace.arrays.item_keys import EXAMPLE, ItemKeys, Parts
from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array, as_entries
from sigmaspace.data.labels import complete_labels
from sigmaspace.data.mapped import empty
from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError

#: An IterableDataset has no length, and may have no end.
MAX_ITERATED_ITEMS = 2**23
MAX_ITERATED_BYTES = 2**33


class Items(NamedTuple):
    """One pass over some items, and how many there are if that is known."""

    iterator: Iterator[Any]
    length: int | None


def holds_items(source: Any) -> bool:
    """Any sequence of dicts counts, such as a list of them or one of Hugging Face's data sets."""
    if isinstance(source, torch_data.Dataset | torch_data.DataLoader):
        return True
    try:
        return not hasattr(source, "__array__") and len(source) > 0 and isinstance(source[0], Mapping)
    except (TypeError, LookupError):
        return False


def read_items(source: Any, request: ArrayRequest) -> ItemDataset:
    """The examples with their labels and conditions. Each item is read once, so a random transform is applied once."""
    request.refuse_resizing()
    if not isinstance(source, torch_data.DataLoader):
        return _read(_dataset_items(source), request)
    # A loader draws seeds, which must neither differ between launches nor move the user's random state.
    with seeded(0, CPU):
        return _read(_loader_items(source), request)


def _read(items: Items, request: ArrayRequest) -> ItemDataset:
    head = list(itertools.islice(items.iterator, 1))
    if not head:
        raise InputError("The Dataset holds no examples.")
    keys = None
    split: Callable[[Any], Parts] = _parts_of_pair
    if isinstance(head[0], Mapping):
        keys = ItemKeys.of(head[0], request)
        split = keys.parts
    parts: Iterable[Parts] = map(split, itertools.chain(head, items.iterator))
    count = items.length
    if count is None:
        parts = _all_within_limits(parts)
        count = len(parts)

    examples, others = _stacked(parts, count)
    labels = others.pop(LABEL, None)
    data = ItemDataset(examples, conditions={name: Dataset(as_entries(values)) for name, values in others.items()})
    if labels is not None and request.wants_own_labels:
        data.labels = complete_labels(labels)
    if keys:
        keys.describe(data)
    return data


def _dataset_items(dataset: Any) -> Items:
    if isinstance(dataset, torch_data.IterableDataset):
        return Items(_iterated(dataset), None)
    with _asking_for("its length"):
        count = len(dataset)
    return Items((_item(dataset, index) for index in range(count)), count)


def _loader_items(loader: torch_data.DataLoader[Any]) -> Items:
    """One pass over the loader's own examples, in an order that is the same at each launch, and with none dropped."""
    indices = None
    if not isinstance(loader.dataset, torch_data.IterableDataset):
        with _asking_for("its indices"):
            indices = _indices(loader)
    is_batched = loader.batch_sampler is not None
    has_default_collate = loader.collate_fn is torch_data.default_collate
    batch_size = None
    collate = loader.collate_fn
    if is_batched:
        batch_size = loader.batch_size or 1
        if has_default_collate:  # it transposes lists, which cannot always be undone
            collate = list
    ordered = torch_data.DataLoader(
        loader.dataset,
        batch_size,
        sampler=indices,
        num_workers=loader.num_workers,
        collate_fn=collate,
        worker_init_fn=loader.worker_init_fn,
    )

    items = _iterated(ordered)
    if is_batched:
        if not has_default_collate:
            items = map(_unbatched, items)
        items = itertools.chain.from_iterable(items)
    if has_default_collate and indices is not None:
        return Items(items, len(indices))
    return Items(items, None)


def _indices(loader: Any) -> list[Any]:
    if isinstance(loader.sampler, torch_data.DistributedSampler):
        return list(range(len(loader.dataset)))  # training divides each batch between the processes itself
    if loader.batch_size is None and loader.batch_sampler is not None:
        return sorted(index for batch in loader.batch_sampler for index in batch)
    return sorted(loader.sampler)


def _unbatched(batch: Any) -> Sequence[Any]:
    """The items of a batch that a user's own `collate_fn` made."""
    if isinstance(batch, Mapping):
        columns = [_column(part) for part in batch.values()]
        return [dict(zip(batch, row, strict=True)) for row in _transposed(columns)]
    holds_columns = isinstance(batch, tuple | list) and not isinstance(batch[0], Mapping | tuple | list)
    if holds_columns:
        return _transposed(batch)
    return batch


def _column(part: Any) -> Sequence[Any]:
    """One entry for each item, of a part of a batch that is a dict."""
    if isinstance(part, Mapping):
        return _unbatched(part)
    return part


def _transposed(columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    try:
        return list(zip(*columns, strict=True))
    except (TypeError, ValueError) as error:
        raise InputError(
            "Each part of a batch must have one entry for each example. Change the DataLoader's collate_fn."
        ) from error


def _stacked(items: Iterable[Parts], count: int) -> tuple[np.ndarray, dict[str, list[np.ndarray]]]:
    """Return the examples in one array, which is masked if any of them is, and the items' other parts by name."""
    others: dict[str, list[np.ndarray]] = defaultdict(list)
    gaps_by_index = {}
    for index, parts in enumerate(items):
        example = parts.pop(EXAMPLE)
        if example.dtype.kind not in "buif":
            raise InputError(f"Item {index} holds values of type {example.dtype}. An example must hold numbers.")
        if index == 0:
            examples = empty((count, *example.shape), example.dtype)
        _store(examples, index, example)
        if np.ma.is_masked(example):
            gaps_by_index[index] = np.ma.getmaskarray(example).copy()
        for name, value in parts.items():
            others[name].append(value)
    if not gaps_by_index:
        return examples, others
    gaps = np.zeros(examples.shape, bool)
    gaps[list(gaps_by_index)] = list(gaps_by_index.values())
    return np.ma.MaskedArray(examples, gaps), others


def _store(examples: np.ndarray, index: int, example: np.ndarray) -> None:
    if example.shape != examples.shape[1:]:
        raise InputError(f"Item {index} has shape {example.shape}, and item 0 {examples.shape[1:]}. Make them agree.")
    with np.errstate(invalid="ignore"):
        examples[index] = example
    was_cast_to_integers = examples.dtype.kind != "f" and example.dtype != examples.dtype
    if was_cast_to_integers and np.ma.any(example != examples[index]):
        raise InputError(f"Item 0 is {examples.dtype}, which cannot hold item {index}. Give all items one type.")


@contextmanager
def _asking_for(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's own code
        raise InputError(f"The Dataset failed to give {what}: {type(error).__name__}: {error}") from error


def _item(dataset: Any, index: int) -> Any:
    with _asking_for(f"item {index}"):
        return dataset[index]


def _iterated(source: Iterable[Any]) -> Iterator[Any]:
    with _asking_for("its items"):
        yield from source


def _all_within_limits(items: Iterable[Parts]) -> list[Parts]:
    held: list[Parts] = []
    for parts in items:
        held.append(parts)
        if len(held) > MAX_ITERATED_ITEMS or len(held) * held[0][EXAMPLE].nbytes > MAX_ITERATED_BYTES:
            raise InputError(
                f"An IterableDataset is read whole, and this one passes the limit of {MAX_ITERATED_ITEMS:,} items or "
                f"{MAX_ITERATED_BYTES >> 30} GiB. Give it an end, or stream it as a sigmaspace.Source."
            )
    return held


def _parts_of_pair(item: Any) -> Parts:
    """The example and any class of an item that is no dict. They are copied, since a Dataset may reuse one buffer."""
    is_pair = isinstance(item, tuple | list) and len(item) > 0 and as_array(item[0]).ndim > 0
    values = item if is_pair else [item]
    arrays = [as_array(value).copy() for value in values]
    if len(arrays) > 2 or arrays[0].dtype.kind not in "buif":
        raise InputError("Each item of a Dataset must be an example, a pair of an example and its class, or a dict.")
    return dict(zip((EXAMPLE, LABEL), arrays, strict=False))
