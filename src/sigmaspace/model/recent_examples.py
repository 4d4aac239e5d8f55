"""The last examples that a loop of the user's own trained a model on."""

import copy
from collections import deque
from typing import Any, Self

import numpy as np
from torch import Tensor

from sigmaspace.data.gaps import as_array
from sigmaspace.data.source import ArraySource, checked
from sigmaspace.maths.batch import Batch


class RecentExamples:
    """They wait in memory for `Model.calibrate`. Copies of their model, such as its EMA, share them."""

    def __init__(self) -> None:
        self._batches: deque[Batch] = deque()

    def add(self, batch: Batch, wanted: int) -> None:
        """Keep a batch as a source gives it, and as many of those before it as make up `wanted` examples."""
        if not wanted:
            return
        batch = checked(batch).rows(slice(wanted))
        conditions = {name: _copied(values) for name, values in batch.condition.items()}
        self._batches.append(Batch(_copied(batch.y), conditions, _copied(batch.mask)))
        while sum(len(kept.y) for kept in self._batches) - len(self._batches[0].y) >= wanted:
            self._batches.popleft()

    def source(self) -> ArraySource | None:
        """The last batch, with the others that are laid out like it."""
        if not self._batches:
            return None
        last = self._batches[-1]
        alike = [batch for batch in self._batches if _shapes(batch) == _shapes(last)]
        examples = _joined([batch.y for batch in alike])
        conditions = {name: _joined([batch.condition[name] for batch in alike]) for name in last.condition}
        mask = None if last.mask is None else _joined([batch.mask for batch in alike])
        return ArraySource.of_batch(Batch(examples, conditions, mask))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A model that is given to `torch.save` must not take its user's data along."""
        return type(self), ()


def _copied(values: Any) -> Any:
    """A loop may reuse its buffers. A tensor stays on its device, so that no step waits for it."""
    return values.detach().clone() if isinstance(values, Tensor) else copy.copy(values)


def _shapes(batch: Batch) -> object:
    conditions = {name: values.shape[1:] for name, values in batch.condition.items()}
    return np.shape(batch.y)[1:], conditions, batch.mask is None


def _joined(parts: list[Any]) -> np.ndarray:
    return np.concatenate([as_array(part) for part in parts])
