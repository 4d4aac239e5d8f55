"""Conditioning on a class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import some
from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.errors import InputError
from sigmaspace.registry import register
from sigmaspace.tables.io.sources import tidy

DRAWS_AT_ONCE = 2**18


class UnknownClass(InputError):
    """A name that is not one of a model's classes."""


@register("classes")
@dataclass(frozen=True)
class Classes(Conditioner):
    """A class, which reaches the network as an index in `label`. The index after the last is the null class.

    Attributes:
        names: the names of the classes, in the order of their indices.
        counts: how often each is drawn for samples that are given no class. By default they are equally likely.
    """

    names: Sequence[str] = ()
    counts: Sequence[int] = ()

    argument = "label"
    is_shareable = True
    noun = "class"
    plural = "classes"
    flag = "--class"
    has_counts = False  # whether any were given

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", [name if isinstance(name, str) else str(name) for name in self.names])
        object.__setattr__(self, "has_counts", len(self.counts) > 0)
        object.__setattr__(self, "counts", list(self.counts) or [1] * len(self.names))

    def __len__(self) -> int:
        return len(self.names)

    def summary(self) -> str:
        return f"{len(self)} classes: {some(self.names)}"

    def index(self, name: str | int) -> int:
        """The index of the class that has this name."""
        if not self.names:
            raise InputError(f"This model has no classes, so '{name}' cannot be asked for.")
        if (index := self._indices.get(str(name))) is None and (index := self._indices.get(tidy(str(name)))) is None:
            shown = ", ".join(self.names[:50]) + (", ..." if len(self) > 50 else "")
            raise UnknownClass(f"This model has no class '{name}'. Choose from: {shown}.")
        return index

    def fit(self, conditions: np.ndarray) -> "Classes":
        """If no names were given, they are those in the data."""
        if self.names:
            return self
        counts = Counter(sorted(tidy(str(name)) for name in conditions.reshape(-1).tolist()))
        return Classes(list(counts), list(counts.values()))

    def encode(self, conditions: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array([self.index(name) for name in conditions.reshape(-1).tolist()], np.int64))

    def null(self) -> Tensor:
        return torch.tensor(len(self))

    def example(self, generator: torch.Generator) -> str:
        """Draw a class, as often as its count says."""
        return self.examples([generator])[0]

    def examples(self, generators: Sequence[torch.Generator]) -> list[str]:
        """Each wins a race of exponential variables, as in `torch.multinomial`, whose stream varies by release."""
        size, step, winners = len(self), max(DRAWS_AT_ONCE // len(self), 1), []
        for first in range(0, len(generators), step):
            draws = [torch.rand(size, generator=one, dtype=torch.float64) for one in generators[first : first + step]]
            winners += (self._weights / -torch.log1p(-torch.stack(draws)).float()).argmax(1).tolist()
        return [self.names[index] for index in winners]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _weights(self) -> Tensor:
        return torch.tensor(self.counts, dtype=torch.float32)
