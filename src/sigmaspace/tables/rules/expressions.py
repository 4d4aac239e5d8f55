"""Functions of a row's cells. They are data, which is saved as JSON and never run as code.

Each gives a float64 tensor with a value for each row, which is NaN where the function is not defined.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from sigmaspace.tables.rules.calendar import PARTS, remainder

#: The values [N] of some columns by their places, or those of all of them as [C, N].
Values = Mapping[int, Tensor] | Tensor

OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "/": torch.div,
    "max": torch.maximum,
    "min": torch.minimum,
}
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


def scalar(value: float) -> Tensor:
    """A number that an export keeps in float64."""
    return torch.tensor(value, dtype=torch.float64)


class Expression(ABC):
    @abstractmethod
    def __call__(self, values: Values) -> Tensor: ...

    @property
    @abstractmethod
    def places(self) -> tuple[int, ...]:
        """The columns that it reads, each as often as it does."""

    def error(self, values: Values) -> Tensor:
        """How far the rounding of the cells may have moved it, to first order."""
        return scalar(0)

    def solved_for(self, place: int, result: "Expression") -> "Expression | None":
        """A value of one column with which this gives `result`, if there is a formula for it."""
        return None

    def spelt(self, names: Sequence[str]) -> str:
        """As a user would write it. Only arithmetic and the calendar have a spelling."""
        raise NotImplementedError

    def __add__(self, other: "Expression | float") -> "Expression":
        return Arithmetic("+", self, as_expression(other))

    def __sub__(self, other: "Expression | float") -> "Expression":
        return Arithmetic("-", self, as_expression(other))

    def __mul__(self, other: "Expression | float") -> "Expression":
        return Arithmetic("*", self, as_expression(other))

    def __truediv__(self, other: "Expression | float") -> "Expression":
        return Arithmetic("/", self, as_expression(other))


def as_expression(value: Expression | float) -> Expression:
    return value if isinstance(value, Expression) else Constant(float(value))


@dataclass(frozen=True)
class Constant(Expression):
    """A number, which may be spelt by a `name` such as "minutes"."""

    value: float
    name: str = ""

    def __call__(self, values: Values) -> Tensor:
        return scalar(self.value)

    @property
    def places(self) -> tuple[int, ...]:
        return ()

    def spelt(self, names: Sequence[str]) -> str:
        return self.name or f"{self.value:.12g}"


@dataclass(frozen=True)
class Cell(Expression):
    """A column's value over `per_unit`, which turns seconds into days.

    Rounding may have moved the value by `absolute`, and by `relative` times itself.
    """

    place: int
    per_unit: float = 1.0
    absolute: float = 0.0
    relative: float = 0.0

    def __call__(self, values: Values) -> Tensor:
        if self.per_unit == 1:
            return values[self.place]
        return values[self.place] / self.per_unit

    @property
    def places(self) -> tuple[int, ...]:
        return (self.place,)

    def error(self, values: Values) -> Tensor:
        return (self.absolute + self.relative * values[self.place].abs()) / self.per_unit

    def solved_for(self, place: int, result: Expression) -> Expression:
        return result if self.per_unit == 1 else result * self.per_unit

    def spelt(self, names: Sequence[str]) -> str:
        return quoted(names[self.place])


def quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


@dataclass(frozen=True)
class Arithmetic(Expression):
    operator: str
    left: Expression
    right: Expression

    def __call__(self, values: Values) -> Tensor:
        left = self.left(values)
        right = self.right(values)
        if self.operator == "/":
            right = right.where(right != 0, math.nan)
        result = OPERATIONS[self.operator](left, right)
        if self.operator in PRECEDENCE:
            return result
        return result + 0 * (left + right)  # ONNX's extremes may drop a NaN

    @property
    def places(self) -> tuple[int, ...]:
        return (*self.left.places, *self.right.places)

    def error(self, values: Values) -> Tensor:
        left = self.left.error(values)
        right = self.right.error(values)
        if self.operator == "*":
            return left * self.right(values).abs() + right * self.left(values).abs()
        if self.operator == "/":
            return (left + right * self(values).abs()) / self.right(values).abs()
        return left + right

    def solved_for(self, place: int, result: Expression) -> Expression | None:
        left, right = self.left, self.right
        if self.places.count(place) != 1:
            return None
        if place in left.places:
            inverses = {"+": result - right, "-": result + right, "*": result / right, "/": result * right}
            return left.solved_for(place, inverses.get(self.operator, result))
        inverses = {"+": result - left, "-": left - result, "*": result / left, "/": left / result}
        return right.solved_for(place, inverses.get(self.operator, result))

    def spelt(self, names: Sequence[str]) -> str:
        left = self.left.spelt(names)
        right = self.right.spelt(names)
        if self.operator not in PRECEDENCE:
            return f"{self.operator}({left}, {right})"
        if _precedence(self.left) < _precedence(self):
            left = f"({left})"
        if _precedence(self.right) < _precedence(self) + (self.operator in "-/"):
            right = f"({right})"
        return f"{left} {self.operator} {right}"


def _precedence(expression: Expression) -> float:
    if isinstance(expression, Arithmetic):
        return PRECEDENCE.get(expression.operator, math.inf)
    return math.inf


def total(terms: Sequence[Expression]) -> Expression:
    """The sum, as a shallow tree."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:])


@dataclass(frozen=True)
class Function(Expression):
    """A function of one other expression."""

    operand: Expression

    @property
    def places(self) -> tuple[int, ...]:
        return self.operand.places


@dataclass(frozen=True)
class IsGap(Function):
    def __call__(self, values: Values) -> Tensor:
        operand = self.operand(values)
        return operand.isnan().to(operand)


@dataclass(frozen=True)
class Among(Function):
    """1 if the operand is one of the rising `members`, and otherwise 0."""

    members: tuple[float, ...]

    def __call__(self, values: Values) -> Tensor:
        operand = self.operand(values)
        nearest = _step_function(operand, _midpoints(self.members), self.members)
        return (nearest == operand).to(operand) + 0 * operand


@dataclass(frozen=True)
class Phase(Function):
    """Which of the `count` slots of a cycle the operand lies in, if each is so `wide`."""

    wide: float
    count: int

    def __call__(self, values: Values) -> Tensor:
        return remainder(whole_multiples(self.operand(values), self.wide), self.count)


def whole_multiples(x: Tensor, unit: float) -> Tensor:
    """floor(x / unit), in which 0.29 holds 29 hundredths."""
    multiples = x / scalar(unit)
    return (multiples + 1e-14 * multiples.abs()).floor()


@dataclass(frozen=True)
class CalendarPart(Function):
    """One of the `PARTS` of a time, which is in seconds."""

    part: str

    def __call__(self, values: Values) -> Tensor:
        return PARTS[self.part].of(self.operand(values))

    def solved_for(self, place: int, result: Expression) -> Expression | None:
        """The time moves by as much as its part must. Months and years may need a second move."""
        return self.operand.solved_for(place, self.operand + (result - self) * PARTS[self.part].length)

    def spelt(self, names: Sequence[str]) -> str:
        return f"the {self.part} of {quoted(names[self.places[0]])}"


@dataclass(frozen=True)
class Lookup(Function):
    """The entry of the nearest of the rising `keys`. An entry of None is not defined."""

    keys: tuple[float, ...]
    entries: tuple[float | None, ...]

    def __call__(self, values: Values) -> Tensor:
        return _step_function(self.operand(values), _midpoints(self.keys), self.entries)

    def solved_for(self, place: int, result: Expression) -> Expression | None:
        """It takes the first key that has the entry, which for a category is the commonest."""
        first_keys: dict[float, float] = {}
        for key, entry in zip(self.keys, self.entries, strict=True):
            if entry is not None:
                first_keys.setdefault(entry, key)
        entries = tuple(sorted(first_keys))
        return self.operand.solved_for(place, Lookup(result, entries, tuple(map(first_keys.get, entries))))


@dataclass(frozen=True)
class Bands(Function):
    """A step function, which takes the next of its `entries` above each of the rising `cuts`."""

    cuts: tuple[float, ...]
    entries: tuple[float, ...]

    def __call__(self, values: Values) -> Tensor:
        return _step_function(self.operand(values), self.cuts, self.entries)


def _midpoints(rising: Sequence[float]) -> list[float]:
    return [low / 2 + high / 2 for low, high in pairwise(rising)]


def _step_function(x: Tensor, cuts: Sequence[float], entries: Sequence[float | None]) -> Tensor:
    """NaN stays NaN."""
    table = x.new_tensor([math.nan if entry is None else entry for entry in entries])
    index = torch.searchsorted(x.new_tensor([*cuts, math.inf]), x.detach().contiguous())
    return table[index.clamp(max=len(entries) - 1)] + 0 * x
