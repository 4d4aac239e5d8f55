"""Conditioning on a class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.names import tidy
from sigmaspace.data.wording import abbreviate
from sigmaspace.errors import InputError
from sigmaspace.registry import register

#: Classes are drawn in groups of samples that need about this many random numbers.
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
    option = "label"
    has_counts = False  # whether any were given

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", [_as_text(name) for name in self.names])
        object.__setattr__(self, "has_counts", len(self.counts) > 0)
        object.__setattr__(self, "counts", list(self.counts) or [1] * len(self.names))

    def __len__(self) -> int:
        return len(self.names)

    def summary(self) -> str:
        return f"{len(self)} classes: {abbreviate(self.names)}"

    def index(self, name: str | int) -> int:
        """The index of the class that has this name."""
        if not self.names:
            raise InputError(f"This model has no classes, so '{name}' cannot be asked for.")
        for spelling in (str(name), tidy(str(name))):
            if spelling in self._indices:
                return self._indices[spelling]
        raise UnknownClass(f"This model has no class '{name}'. Choose from: {abbreviate(self.names, limit=50)}.")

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
        """Draw a class for each generator.

        It is the winner of a race of exponential variables, as in `torch.multinomial`, whose stream varies by release.
        """
        group_size = max(DRAWS_AT_ONCE // len(self), 1)
        winners = []
        for start in range(0, len(generators), group_size):
            group = generators[start : start + group_size]
            uniform = torch.stack([torch.rand(len(self), generator=each, dtype=torch.float64) for each in group])
            exponential = -torch.log1p(-uniform).float()
            winners += (self._weights / exponential).argmax(1).tolist()
        return [self.names[index] for index in winners]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _weights(self) -> Tensor:
        return torch.tensor(self.counts, dtype=torch.float32)


def _as_text(name: object) -> str:
    """A subclass of str is kept, since `str` would spell a member of an enum by its name and not its value."""
    return name if isinstance(name, str) else str(name)
