"""What a rule says, and the interface of the constructions that keep one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sigmaspace.tables.rules.expressions import Expression, IsGap, Values

#: Whether left - right breaks each comparison, if rounding may have moved it by some slack.
BREAKS = {
    "==": lambda excess, slack: excess.abs() > slack,
    "!=": lambda excess, slack: excess.abs() <= slack,
    ">=": lambda excess, slack: excess < -slack,
    ">": lambda excess, slack: excess <= slack,
    "<=": lambda excess, slack: excess > slack,
    "<": lambda excess, slack: excess >= -slack,
}
#: A tie, such as half a cent, may be rounded either way.
TIES = 1.0001
#: A declared rule that more of the rows break is taken for a mistake.
MAX_BROKEN = 0.2


@dataclass(frozen=True)
class Axis:
    """A coordinate that the model learns. Its values are multiples of `step`, or any if that is 0.

    If a few lie between those, they are at least `resolution` away.
    """

    step: float
    ordered: bool = True
    resolution: float = 0.0


class Construction(ABC):
    """A change of coordinates, after which a rule holds whatever the model samples.

    Each column has a coordinate of its own, which is usually its value. A construction adds `axes`, and computes the
    columns that it `makes` from those.
    """

    @property
    def makes(self) -> tuple[int, ...]:
        return ()

    @property
    def needs(self) -> tuple[int, ...]:
        """The other columns that `decode` reads."""
        return ()

    @property
    def hides(self) -> tuple[int, ...]:
        """The columns whose own coordinates it never reads. They can be given to the network, and are not sampled."""
        return ()

    @property
    @abstractmethod
    def axes(self) -> tuple[Axis, ...]: ...

    @abstractmethod
    def encode(self, values: Values, rule: "Rule") -> list[Tensor]:
        """The coordinates on its `axes`."""

    def own_coordinates(self, values: Values) -> dict[int, tuple[Tensor, Axis]]:
        """Those of the columns' own that are not their values."""
        return {}

    def decode(self, values: Values, coordinates: list[Tensor]) -> dict[int, Tensor]:
        """The columns that it makes. In `values`, they still hold their own coordinates."""
        return {}

    def has_stray_gap(self, values: Values, own: Values) -> Tensor | None:
        """The rows in which a column came out empty only because its coordinates disagree, if that can happen."""
        return None

    @property
    def shares_gaps(self) -> bool:
        """Whether the coordinates that it adds are gaps only where its columns are."""
        return True

    def is_known(self, values: Values, known: Values, rule: "Rule") -> Tensor:
        """In which rows the cells that are `known` decide the coordinates on its axes."""
        return torch.stack([known[place] for place in rule.places]).all(0)

    def is_dirty(self, values: Values, coordinates: list[Tensor], rule: "Rule") -> Tensor:
        """Which rows were sampled as ones that break the rule."""
        return rule.is_broken(values)


@dataclass(frozen=True)
class Rule:
    """A comparison that the rows keep. It says nothing of a row in which either side is not defined.

    Attributes:
        text: how it is printed.
        guard: if there is one, the rule applies only where that is 1.
        dirt: the share of the rows that break it, and of the samples that should.
        construction: what keeps it. Without one, a sample that breaks it is moved to a row near by that does not.
        is_declared: whether the user gave it.
    """

    text: str
    left: Expression
    operator: str
    right: Expression
    guard: Expression | None = None
    dirt: float = 0.0
    construction: Construction | None = None
    is_declared: bool = False

    @cached_property
    def places(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys([*self.left.places, *self.right.places]))

    @property
    def subject(self) -> int:
        """The column that is blamed for a breach, and is the first to be changed."""
        if self.construction and self.construction.makes:
            return self.construction.makes[0]
        return self.places[0]

    @property
    def is_about_gaps(self) -> bool:
        return isinstance(self.left, IsGap)

    def excess(self, values: Values) -> Tensor:
        """left - right, or NaN where the rule does not apply."""
        excess = self.left(values) - self.right(values)
        if self.guard:
            return excess.where(self.guard(values) == 1, torch.nan)
        return excess

    def is_broken(self, values: Values) -> Tensor:
        slack = TIES * (self.left.error(values) + self.right.error(values))
        return BREAKS[self.operator](self.excess(values), slack)

    def __str__(self) -> str:
        if self.dirt:
            return f"{self.text}, but in {100 * self.dirt:.2g}% of rows"
        return self.text
