"""Sources: where training examples come from."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners import Classes
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array, as_column, filled
from sigmaspace.data.statistics import fingerprint
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.reading.labels import index_labels
from sigmaspace.tables.io.sources import tidy

#: A stream's defaults are fitted to this many values, within these counts of examples.
HEAD_ELEMENTS, MIN_IN_HEAD, MAX_IN_HEAD = 2**25, 64, 4096
MAX_NEVER_HELD_OUT = 0.75
#: In an identity, the key for the data's validation split and masks. A run that lacks it reads its data `flat`.
LAYOUT = "layout"


class Source:
    """A stream of training examples, such as a simulator or a set of shards. Pass one to `train` as its data.

    A subclass defines `batches`. Its batches are in the data's own units and layout, as arrays
    or tensors, and may have conditions and a mask.
    """

    kind: ClassVar[str] = "source"

    @property
    def _most_to_fit(self) -> float:
        """How many examples a mixture may be fitted to before the first step."""
        return math.inf

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        """Yield the batch of each step from `first_step` on, without end.

        A step's batch has `size` examples, of which this process needs the rows `share`. It should
        depend only on the seed and the step, so that a resumed run sees what an unbroken one does.
        """
        raise NotImplementedError

    def head(self, count: int) -> Batch:
        """Up to `count` typical examples, which are the same each time, for statistics, validation and previews."""
        for batch in self.batches(count, 0, 0, slice(0, count)):
            return batch
        raise InputError(f"{type(self).__name__}.batches gave no batch. It must yield one for each step.")

    def class_names(self) -> Sequence[str | int]:
        """Every class that a batch may hold. By default they are found in `head`, which can miss a rare one."""
        return ()

    def identity(self) -> Any:
        """JSON that tells this data from other data, which a run refuses to resume on. The default hashes a few."""
        return _identity(as_dataset(self.head(MIN_IN_HEAD)))

    def split(self, share: float, most: int | None) -> "tuple[Source, Source | None]":
        """A source to train on, and one with this share of the examples, up to `most`, to validate on.

        By default nothing is held out.
        """
        return self, None

    def dataset(self) -> Dataset:
        """The examples that the codec, the conditioners and the defaults are fitted to."""
        elements = math.prod(as_dataset(self.head(2)).examples.shape[1:])
        data = as_dataset(self.head(min(max(HEAD_ELEMENTS // elements, MIN_IN_HEAD), MAX_IN_HEAD)))
        names = [str(name) for name in self.class_names()]
        if not names or data.labels is None:
            return data
        counts = dict(zip(data.classes.names, data.classes.counts, strict=True))
        return data.with_classes(Classes(names, [counts.get(tidy(name), 0) for name in names]))


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    """Some `rows` of data that has been read. Each epoch holds each of them once.

    Attributes:
        window: the shape of the random crop that is taken from each example, if there is one.
        workers: threads that fetch batches ahead.
        pinned: whether batches are put in pinned memory, for a CUDA device.
        flat: whether splits, masks and groups count for nothing, as in a run of format version 1 or 2.
    """

    data: Dataset
    rows: np.ndarray
    window: Sequence[int] | None = None
    workers: int = 1
    pinned: bool = False
    flat: bool = False

    def indices(self, size: int, seed: int, share: slice) -> Callable[[int], np.ndarray]:
        """A function that gives the rows of the data that are in a step's batch."""

        @functools.lru_cache(maxsize=2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([seed, 0, epoch]).permutation(self.rows)

        def of_step(step: int) -> np.ndarray:
            epochs, places = np.divmod(step * size + np.arange(size)[share], len(self.rows))
            return np.concatenate([order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])

        return of_step

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        indices = self.indices(size, seed, share)

        def fetch(step: int) -> Batch:
            corners = np.random.default_rng([seed, 2, step]).random((size, self.data.examples.ndim - 1))
            batch = self._gathered(indices(step), corners[share])
            return batch._replace(y=batch.y.pin_memory()) if self.pinned else batch

        with ThreadPoolExecutor(self.workers) as pool:
            upcoming = deque(pool.submit(fetch, first_step + ahead) for ahead in range(self.workers))
            for step in itertools.count(first_step + self.workers):
                upcoming.append(pool.submit(fetch, step))
                yield upcoming.popleft().result()

    def head(self, count: int) -> Batch:
        """Exactly `count`. With fewer rows they repeat, each time with another crop."""
        random = np.random.default_rng(0)
        corners = random.random((count, self.data.examples.ndim - 1))
        return self._gathered(np.resize(random.permutation(self.rows), count), corners)

    def identity(self) -> dict[str, Any]:
        if self.flat:
            return _identity(self.data)
        layout = [one for one in (self.data.held_out, self.data.masks) if one is not None]
        return _identity(self.data) | {LAYOUT: fingerprint(*layout) if layout else None}

    def split(self, share: float, most: int | None) -> "tuple[ArraySource, ArraySource | None]":
        """The data's own validation split, or else the same rows whatever the seed, so that runs compare."""
        if self.data.windows:
            count = int(share * len(self.rows))
            kept, held = self.data.windows.split(self.rows, count if most is None else min(count, most))
            return replace(self, rows=kept), replace(self, rows=held) if len(held) else None
        if self.data.held_out is not None:
            held = self.data.held_out[self.rows]
        elif self.data.groups is not None and not self.flat:
            held = _whole_groups(self.data.groups[self.rows], share, most)
        else:
            held = self._whole_files(share, most)
        training = replace(self, rows=self.rows[~held])
        return training, replace(self, rows=self.rows[held]) if share and held.any() else None

    @property
    def holds_out_typical_rows(self) -> bool:
        """If most rows can never be held out, those that are differ from the rest in more than being unseen."""
        groups = self.data.groups
        return groups is None or self.flat or bool((groups < 0).mean() <= MAX_NEVER_HELD_OUT)

    def _whole_files(self, share: float, most: int | None) -> np.ndarray:
        """Which rows to hold out. The tiles of one file stay together."""
        files = self.data.files
        owners = self.rows if files is None else np.unique(list(map(str, files)), return_inverse=True)[1]
        count = int(owners.max()) + 1
        return np.isin(owners, np.random.default_rng(0).permutation(count)[: int(share * count)][:most])

    def dataset(self) -> Dataset:
        return self.data

    def _gathered(self, rows: np.ndarray, corners: np.ndarray) -> Batch:
        window = self.window or self.data.examples.shape[1:]
        examples, conditions = self.data.crops(rows, window, corners)
        return Batch(as_tensor(examples, copy=False), conditions, weight=self.data.weights(rows, window, corners))


def _whole_groups(groups: np.ndarray, share: float, most: int | None) -> np.ndarray:
    """Which rows to hold out: about this share, up to `most`, in whole groups, of which one at least is left."""
    wanted = min(int(share * len(groups)), len(groups) if most is None else most)
    names, owners, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(sizes))[:-1]
    order = order[names[order] >= 0]
    order = order[sizes[order] <= max(wanted, np.median(sizes))]  # training must not lose what is very common
    held_before = sizes[order].cumsum() - sizes[order]
    return np.isin(owners, order[held_before < wanted])


def checked(batch: Any) -> Batch:
    """What a user's source gave, with its conditions as arrays."""
    if not isinstance(batch, Batch):
        raise InputError(f"A source must give sigmaspace.Batch objects, not a {type(batch).__name__}.")
    condition = {name: as_column(values) for name, values in batch.condition.items()}
    if uneven := [name for name, values in condition.items() if len(values) != len(batch.y)]:
        raise InputError(f"A batch of {len(batch.y)} examples has {len(condition[uneven[0]])} of '{uneven[0]}'.")
    if batch.mask is not None and tuple(np.shape(batch.mask)) != tuple(np.shape(batch.y)):
        raise InputError(f"A batch's mask must have the shape of its examples, not {list(np.shape(batch.mask))}.")
    if batch.weight is not None and not _fits(np.shape(batch.weight), np.shape(batch.y)):
        raise InputError(f"A batch's weight must have the shape of its examples, not {list(np.shape(batch.weight))}.")
    return batch._replace(condition=condition)


def _fits(part: Sequence[int], whole: Sequence[int]) -> bool:
    """Whether a shape equals another, but for axes after the first whose length is 1."""
    return (
        len(part) == len(whole) and part[0] == whole[0] and all(a in (1, b) for a, b in zip(part, whole, strict=True))
    )


def as_dataset(batch: Batch) -> Dataset:
    """Values that are missing are replaced by others from the same place, so that statistics ignore them."""
    batch = checked(batch)
    examples, conditions = as_array(batch.y), dict(batch.condition)
    data = Dataset(examples if batch.mask is None else filled(examples, as_array(batch.mask) != 0))
    if LABEL in conditions:
        data.labels, data.classes = index_labels(conditions.pop(LABEL), len(data))
    data.conditions = {name: Dataset(values) for name, values in conditions.items()}
    return data


def _identity(data: Dataset) -> dict[str, Any]:
    conditions = [data.conditions[name].examples for name in sorted(data.conditions)]
    return {
        "count": len(data),
        "shape": list(data.examples.shape[1:]),
        "type": data.examples.dtype.name,
        "columns": list(data.names),
        "values": fingerprint(data.examples),
        "labels": None if data.labels is None else fingerprint(data.labels),
        "conditions": fingerprint(*conditions) if conditions else None,
    }
