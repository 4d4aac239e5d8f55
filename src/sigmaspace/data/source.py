"""Sources: where training examples come from."""

import functools
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners import Classes
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array, as_entries, filled
from sigmaspace.data.holding_out import held_out_files, held_out_groups
from sigmaspace.data.labels import index_labels
from sigmaspace.data.layout import cut
from sigmaspace.data.names import tidy
from sigmaspace.data.statistics import fingerprint, spread_out
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import name_and_options

#: A stream's defaults are fitted to this many values, in a count of examples within these limits.
HEAD_ELEMENTS = 2**25
MIN_IN_HEAD = 64
MAX_IN_HEAD = 4096
#: If more than this share of the examples can never be held out, those that are are not typical.
MAX_NEVER_HELD_OUT = 0.75
#: In an identity, the key for the data's validation split and masks.
LAYOUT = "layout"
#: A smaller batch that is in memory takes less time to gather than to hand to a thread.
MIN_VALUES_TO_PREFETCH = 2**15


@dataclass(frozen=True)
class Fetching:
    """How a run wants its batches.

    Attributes:
        window: the shape of the random crop that is taken from each example, or None for the whole of it.
        workers: the threads that fetch batches ahead.
        pinned: whether batches are put in pinned memory, for a CUDA device.
    """

    window: Sequence[int] | None = None
    workers: int = 1
    pinned: bool = False


class Source:
    """A stream of training examples, such as a simulator or a set of shards. Pass one to `train` as its data.

    A subclass defines `batches`, and all else has a default. Its batches are in the data's own units and layout, as
    arrays or tensors, and may have conditions and a mask.
    """

    kind: ClassVar[str] = "source"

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

    def split(self, fraction: float, max_count: int | None) -> "tuple[Source, Source | None]":
        """A source to train on, and one with this fraction of the examples, up to `max_count`, to validate on.

        By default nothing is held out. A fraction that the user asked for has no `max_count`.
        """
        return self, None

    def dataset(self) -> Dataset:
        """The examples that the codec, the conditioners and the defaults are fitted to."""
        elements = math.prod(as_dataset(self.head(2)).examples.shape[1:])
        count = min(max(HEAD_ELEMENTS // elements, MIN_IN_HEAD), MAX_IN_HEAD)
        data = as_dataset(self.head(count))
        names = [str(name) for name in self.class_names()]
        if not names or data.labels is None:
            return data
        counts = dict(zip(data.classes.names, data.classes.counts, strict=True))
        return data.with_classes(Classes(names, [counts.get(tidy(name), 0) for name in names]))

    @property
    def example_count(self) -> int | None:
        """How many examples an epoch has, or None if that is unknown or there is no end."""
        return None

    @property
    def max_examples_to_fit(self) -> float:
        """How many different examples can be had before the first step, to fit a part of the model to."""
        return math.inf

    @property
    def holds_out_typical_examples(self) -> bool:
        """Whether the examples that `split` holds out differ from the rest only in being unseen."""
        return True

    def summary(self) -> str:
        """What a run's summary calls it."""
        return name_and_options(self)

    def fetched_as(self, fetching: Fetching) -> Self:
        """The same source, with batches as a run wants them. By default it makes them in its own way."""
        return self

    def attach(self, run: Path, say: Callable[[str], object]) -> AbstractContextManager[None]:
        """A context for the training, in which it may keep files in the run's folder and `say` what it met."""
        return nullcontext()

    def new_labels(self, step: int) -> Counter[str | None]:
        """The classes of those examples of a step's batch that `dataset` did not count. Each step is asked once."""
        return Counter()


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    """Some `rows` of data that has been read. Each epoch holds each of them once.

    Attributes:
        ignores_layout: whether splits, masks and groups count for nothing, as a run's record may ask.
    """

    data: Dataset
    rows: np.ndarray
    fetching: Fetching = field(default_factory=Fetching)
    ignores_layout: bool = False

    @classmethod
    def of_batch(cls, batch: Batch) -> Self:
        """All the examples of a batch."""
        return cls(as_dataset(batch), np.arange(len(batch.y)))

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
        workers = self.fetching.workers

        def fetch(step: int) -> Batch:
            corners = np.random.default_rng([seed, 2, step]).random((size, self.data.examples.ndim - 1))
            batch = self._gathered(indices(step), corners[share])
            if self.fetching.pinned:
                return batch._replace(y=batch.y.pin_memory())
            return batch

        if size * math.prod(self._window) < MIN_VALUES_TO_PREFETCH and not isinstance(self.data.examples, np.memmap):
            yield from map(fetch, itertools.count(first_step))
        with ThreadPoolExecutor(workers) as pool:
            upcoming = deque(pool.submit(fetch, first_step + ahead) for ahead in range(workers))
            for step in itertools.count(first_step + workers):
                upcoming.append(pool.submit(fetch, step))
                yield upcoming.popleft().result()

    def head(self, count: int) -> Batch:
        """Exactly `count`. With fewer rows they repeat, each time with another crop."""
        random = np.random.default_rng(0)
        corners = random.random((count, self.data.examples.ndim - 1))
        return self._gathered(np.resize(random.permutation(self.rows), count), corners)

    def identity(self) -> dict[str, Any]:
        identity = _identity(self.data)
        if not self.ignores_layout:
            layout = [part for part in (self.data.held_out, self.data.masks, self.data.present) if part is not None]
            identity[LAYOUT] = fingerprint(*layout) if layout else None
        return identity

    def split(self, fraction: float, max_count: int | None) -> "tuple[ArraySource, ArraySource | None]":
        """The data's own validation split, or else the same rows whatever the seed, so that runs compare."""
        training, held_out = self._split_rows(fraction, max_count)
        if not fraction or not len(held_out):
            return replace(self, rows=training), None
        return replace(self, rows=training), replace(self, rows=held_out)

    def _split_rows(self, fraction: float, max_count: int | None) -> tuple[np.ndarray, np.ndarray]:
        data = self.data
        count = min(int(fraction * len(self.rows)), len(self.rows) if max_count is None else max_count)
        if data.windows:
            return data.windows.split(self.rows, count)
        if data.held_out is not None:
            is_held = data.held_out[self.rows]
        elif data.groups is not None and not self.ignores_layout:
            is_held = held_out_groups(data.groups[self.rows], count)
        else:
            is_held = held_out_files(self.rows, data.files, fraction, max_count)
        return self.rows[~is_held], self.rows[is_held]

    def dataset(self) -> Dataset:
        return self.data

    @property
    def example_count(self) -> int:
        return len(self.rows)

    @property
    def max_examples_to_fit(self) -> float:
        """A large example holds many separate crops."""
        crops = math.prod(self.data.examples.shape[1:]) // math.prod(self._window)
        return len(self.rows) * crops

    @property
    def holds_out_typical_examples(self) -> bool:
        groups = self.data.groups
        return groups is None or self.ignores_layout or bool((groups < 0).mean() <= MAX_NEVER_HELD_OUT)

    @property
    def gives_plain_rows(self) -> bool:
        """Whether a batch is just the rows of the data that `indices` picks, so that they can be encoded once."""
        counts_in_full = self.data.masks is None and self.data.present is None
        return counts_in_full and tuple(self._window) == self.data.examples.shape[1:]

    def fetched_as(self, fetching: Fetching) -> Self:
        return replace(self, fetching=fetching)

    @property
    def _window(self) -> Sequence[int]:
        return self.fetching.window or self.data.examples.shape[1:]

    def _gathered(self, rows: np.ndarray, corners: np.ndarray) -> Batch:
        examples, conditions = self.data.crops(rows, self._window, corners)
        weight = self.data.weights(rows, self._window, corners)
        mask = None if self.data.present is None else cut(self.data.present, rows, self._window, corners)
        return Batch(as_tensor(examples, copy=False), conditions, mask, weight)


def spread_crops(data: Dataset, window: Sequence[int], max_count: int) -> np.ndarray:
    """Evenly spaced examples, or a fixed random crop of each, to take statistics of."""
    rows = spread_out(data.examples, max_count)
    corners = np.random.default_rng(0).random((len(rows), data.examples.ndim - 1))
    return cut(data.examples, rows, window, corners)


def checked(batch: object) -> Batch:
    """What a user's source gave, with its conditions as arrays."""
    if not isinstance(batch, Batch):
        raise InputError(f"A source must give sigmaspace.Batch objects, not a {type(batch).__name__}.")
    condition = {name: as_entries(values) for name, values in batch.condition.items()}
    for name, values in condition.items():
        if len(values) != len(batch.y):
            raise InputError(f"A batch of {len(batch.y)} examples has {len(values)} of '{name}'.")
    if batch.mask is not None and tuple(np.shape(batch.mask)) != tuple(np.shape(batch.y)):
        raise InputError(f"A batch's mask must have the shape of its examples, not {list(np.shape(batch.mask))}.")
    if batch.weight is not None and not _broadcasts(np.shape(batch.weight), np.shape(batch.y)):
        raise InputError(f"A batch's weight must have the shape of its examples, not {list(np.shape(batch.weight))}.")
    return batch._replace(condition=condition)


def _broadcasts(shape: Sequence[int], target: Sequence[int]) -> bool:
    """Whether a shape equals another, but for axes after the first whose length is 1."""
    if len(shape) != len(target) or shape[0] != target[0]:
        return False
    return all(length in (1, wanted) for length, wanted in zip(shape, target, strict=True))


def as_dataset(batch: Batch) -> Dataset:
    """Values that are missing are replaced by others from the same place, so that statistics ignore them."""
    batch = checked(batch)
    examples = as_array(batch.y)
    present = None
    if batch.mask is not None:
        present = as_array(batch.mask) != 0
        examples = filled(examples, present)
    conditions = {name: Dataset(values) for name, values in batch.condition.items() if name != LABEL}
    data = Dataset(examples, conditions=conditions, present=present)
    if LABEL in batch.condition:
        data.labels, data.classes = index_labels(batch.condition[LABEL], len(data))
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
