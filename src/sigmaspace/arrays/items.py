"""Reading a PyTorch Dataset or DataLoader, whose items are examples, pairs or dicts."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from torch.utils import data as torch_data

from sigmaspace.arrays.item_keys import EXAMPLE, Keys
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array, as_column
from sigmaspace.data.mapped import empty
from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError

#: An IterableDataset has no length, and may have no end.
MAX_ITERATED_ITEMS, MAX_ITERATED_BYTES = 2**23, 2**33
Parts = dict[str, np.ndarray]


def holds_items(source: Any) -> bool:
    """Any sequence of dicts counts, such as a list of them or one of Hugging Face's data sets."""
    if isinstance(source, torch_data.Dataset | torch_data.DataLoader):
        return True
    try:
        return not hasattr(source, "__array__") and len(source) > 0 and isinstance(source[0], Mapping)
    except (TypeError, LookupError):
        return False


def read_items(
    source: Any, columns: Sequence[str] | None, condition_columns: Sequence[str] | None, conditions: Collection[str]
) -> tuple[Dataset, list[np.ndarray] | None]:
    """The examples with their conditions, and their labels. Each item is read once, so random transforms are too."""
    # A loader draws seeds, which must neither differ between launches nor move the user's random state.
    with seeded(0, CPU) if isinstance(source, torch_data.DataLoader) else nullcontext():
        return _read(
            *_items(source),
            partial(Keys.of, columns=columns, condition_columns=condition_columns, conditions=conditions),
        )


def _read(
    count: int | None, items: Iterator[Any], keys_of: Callable[[Any], Keys]
) -> tuple[Dataset, list[np.ndarray] | None]:
    if not (head := list(itertools.islice(items, 1))):
        raise InputError("The Dataset holds no examples.")
    keys = keys_of(head[0]) if isinstance(head[0], Mapping) else None
    parts: Iterable[Parts] = map(keys.parts if keys else _parts, itertools.chain(head, items))
    if count is None:
        count = len(parts := _held(parts))
    examples, others = _stacked(parts, count)
    labels, data = others.pop(LABEL, None), Dataset(examples)
    data.conditions = {name: Dataset(as_column(values)) for name, values in others.items()}
    return keys.described(data) if keys else data, labels


def _items(source: Any) -> tuple[int | None, Iterator[Any]]:
    if isinstance(source, torch_data.DataLoader):
        return _loader_items(source)
    if isinstance(source, torch_data.IterableDataset):
        return None, _iterated(source)
    with _asking_for("its length"):
        count = len(source)
    return count, (_item(source, index) for index in range(count))


def _loader_items(loader: torch_data.DataLoader[Any]) -> tuple[int | None, Iterator[Any]]:
    """One pass over the loader's own examples, in an order that is the same at each launch, and with none dropped."""
    batched, indices = loader.batch_sampler is not None, None
    if not isinstance(loader.dataset, torch_data.IterableDataset):
        with _asking_for("its indices"):
            indices = _indices(loader)
    # PyTorch's own collating transposes lists, which cannot always be undone, so the items are taken without it.
    plain = loader.collate_fn is torch_data.default_collate
    again = torch_data.DataLoader(
        loader.dataset,
        (loader.batch_size or 1) if batched else None,
        sampler=indices,
        num_workers=loader.num_workers,
        collate_fn=list if plain and batched else loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
    )
    batches, count = _iterated(again), len(indices) if plain and indices is not None else None
    return count, itertools.chain.from_iterable(batches if plain else map(_unbatched, batches)) if batched else batches


def _indices(loader: Any) -> list[Any]:
    if isinstance(loader.sampler, torch_data.DistributedSampler):
        return list(range(len(loader.dataset)))  # training divides each batch between the processes itself
    if loader.batch_size is None and loader.batch_sampler is not None:
        return sorted(index for batch in loader.batch_sampler for index in batch)
    return sorted(loader.sampler)


def _unbatched(batch: Any) -> Sequence[Any]:
    """The items of a batch that a user's own `collate_fn` made."""
    if isinstance(batch, Mapping):
        columns = [_unbatched(one) if isinstance(one, Mapping) else one for one in batch.values()]
        return [dict(zip(batch, row, strict=True)) for row in _rows(columns)]
    holds_columns = isinstance(batch, tuple | list) and not isinstance(batch[0], Mapping | tuple | list)
    return _rows(batch) if holds_columns else batch


def _rows(columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    try:
        return list(zip(*columns, strict=True))
    except (TypeError, ValueError) as error:
        raise InputError(
            "Each part of a batch must have one entry for each example. Change the DataLoader's collate_fn."
        ) from error


def _stacked(items: Iterable[Parts], count: int) -> tuple[np.ndarray, dict[str, list[np.ndarray]]]:
    others: dict[str, list[np.ndarray]] = {}
    masks = {}
    for index, parts in enumerate(items):
        if (example := parts.pop(EXAMPLE)).dtype.kind not in "buif":
            raise InputError(f"Item {index} holds values of type {example.dtype}. An example must hold numbers.")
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
        for name, value in parts.items():
            others.setdefault(name, []).append(value)
    if masks:
        gaps = np.zeros(examples.shape, bool)
        gaps[list(masks)] = list(masks.values())
        examples = np.ma.MaskedArray(examples, gaps)
    return examples, others


@contextmanager
def _asking_for(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's own code
        raise InputError(f"The Dataset failed to give {what}: {type(error).__name__}: {error}") from error


def _item(source: Any, index: int) -> Any:
    with _asking_for(f"item {index}"):
        return source[index]


def _iterated(source: Any) -> Iterator[Any]:
    with _asking_for("its items"):
        yield from source


def _held(items: Iterable[Parts]) -> list[Parts]:
    held: list[Parts] = []
    for parts in items:
        held.append(parts)
        if len(held) > MAX_ITERATED_ITEMS or len(held) * held[0][EXAMPLE].nbytes > MAX_ITERATED_BYTES:
            raise InputError(
                f"An IterableDataset is read whole, and this one passes the limit of {MAX_ITERATED_ITEMS:,} items or "
                f"{MAX_ITERATED_BYTES >> 30} GiB. Give it an end, or stream it as a sigmaspace.Source."
            )
    return held


def _parts(item: Any) -> Parts:
    """Copies, since a Dataset may fill one buffer again and again."""
    paired = isinstance(item, tuple | list) and len(item) > 0 and as_array(item[0]).ndim > 0
    parts = [as_array(part).copy() for part in (item if paired else [item])]
    if len(parts) > 2 or parts[0].dtype.kind not in "buif":
        raise InputError("Each item of a Dataset must be an example, a pair of an example and its class, or a dict.")
    return dict(zip((EXAMPLE, LABEL), parts, strict=False))
