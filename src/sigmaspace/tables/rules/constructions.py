"""The changes of coordinates that keep rules."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.tables.rules.calendar import remainder
from sigmaspace.tables.rules.expressions import Among, Cell, Expression, Values, scalar, whole_multiples
from sigmaspace.tables.rules.rule import Axis, Construction, Rule


def rounded(x: Tensor, step: float) -> Tensor:
    """The nearest multiple of a step, with ties going up. A gradient passes straight through."""
    if not step:
        return x
    multiples = whole_multiples(x + scalar(step / 2), step)
    per_unit = round(1 / step)
    # Dividing by 100 gives the float that is nearest to a decimal, and multiplying by 0.01 may not.
    nearest = multiples / per_unit if math.isclose(per_unit * step, 1) else multiples * scalar(step)
    if x.requires_grad:
        return x + (nearest - x).detach()
    return nearest


def is_among(x: Tensor, members: tuple[float, ...]) -> Tensor:
    return Among(Cell(0), members)({0: x}) == 1


@dataclass(frozen=True)
class Derived(Construction):
    """A column is computed from others, and the model learns only what is left.

        value = formula + residual

    For an order, the residual is the difference, which never has the wrong sign. For an equation it is zero, but for
    rounding and in dirty rows. It is a gap where the column is one.

    Attributes:
        step: the column's.
        residual: its axis, or None if it is always zero.
        is_exact: whether the residual is zero wherever the rule holds.
        has_gaps: whether the column is empty in rows where the formula is defined.
        levels: for a category, how many it has. The residual then counts round them.
        uses_own: whether the column is also sampled directly, for the rows in which the formula is not defined.
        exceptions: common values that the formula does not decide, such as 9999-12-31. They are sampled directly too.
    """

    place: int
    formula: Expression
    step: float
    residual: Axis | None = None
    is_exact: bool = True
    has_gaps: bool = False
    levels: int = 0
    uses_own: bool = False
    exceptions: tuple[float, ...] = ()

    @property
    def makes(self) -> tuple[int, ...]:
        return (self.place,)

    @property
    def needs(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.formula.places))

    @property
    def hides(self) -> tuple[int, ...]:
        return () if self.uses_own or self.exceptions else self.makes

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.residual,) if self.residual else ()

    def expected(self, values: Values) -> Tensor:
        return rounded(self.formula(values), self.step)

    def encode(self, values: Values, rule: Rule) -> list[Tensor]:
        if not self.residual:
            return []
        value = values[self.place]
        expected = self.expected(values)
        residual = rounded(self._wrapped(value - expected), self.step)
        is_broken = rule.is_broken(values)
        if self.is_exact:
            keeps_rule = expected.isnan() | (~is_broken & ~value.isnan())
            residual = residual.where(~keeps_rule, 0)
        if not rule.dirt:  # the model is not to learn a breach, so an order's is turned round
            residual = torch.where(is_broken, -residual * (rule.operator != "=="), residual)
        return [residual.where(~self._is_exception(value), torch.nan)]

    def _is_exception(self, value: Tensor) -> Tensor:
        if not self.exceptions:
            return torch.zeros_like(value, dtype=torch.bool)
        return is_among(value, self.exceptions)

    def decode(self, values: Values, coordinates: list[Tensor]) -> dict[int, Tensor]:
        own = values[self.place]
        expected = value = self.expected(values)
        if self.residual:
            value = rounded(self._wrapped(expected + coordinates[0]), self.step)
        if self.uses_own:
            value = torch.where(expected.isnan(), own, value)
        return {self.place: torch.where(self._is_exception(own), own, value)}

    def has_stray_gap(self, values: Values, own: Values) -> Tensor | None:
        if self.has_gaps or self.is_exact:
            return None
        return values[self.place].isnan() & ~self.expected(values).isnan()

    @property
    def shares_gaps(self) -> bool:
        return bool(self.hides)

    def without_residual(self, value: Tensor, coordinates: list[Tensor]) -> Tensor:
        """What the formula must give, for the column to have this value."""
        return self._wrapped(value - coordinates[0]) if self.residual else value

    def _wrapped(self, x: Tensor) -> Tensor:
        return remainder(x, self.levels) if self.levels else x


@dataclass(frozen=True)
class Split(Construction):
    """A column is learnt as whole periods, and as where it lies within them.

    A time is its week, its day of the week and its time of day. A price is its dollars and its cents.

    Attributes:
        units: the periods from the longest, and last the column's step.
        ending: what is left after the whole periods, if that is always the same.
        exceptions: common values that are kept whole. Their own coordinates lie a quarter of a step off the lattice.
    """

    place: int
    units: tuple[float, ...]
    ending: float | None = None
    exceptions: tuple[float, ...] = ()

    @property
    def makes(self) -> tuple[int, ...]:
        return (self.place,)

    @property
    def axes(self) -> tuple[Axis, ...]:
        if self.ending is not None:
            return ()
        return tuple(map(Axis, self.units[1:]))

    @property
    def _mark(self) -> float:
        return self.units[-1] / 4

    def _floors(self, value: Tensor) -> list[Tensor]:
        return [rounded(whole_multiples(value, unit) * unit, self.units[-1]) for unit in self.units[:-1]]

    def own_coordinates(self, values: Values) -> dict[int, tuple[Tensor, Axis]]:
        value = values[self.place]
        own = self._floors(value)[0]
        if self.exceptions:
            own = torch.where(is_among(value, self.exceptions), value + self._mark, own)
        return {self.place: (own, Axis(self.units[0], resolution=self._mark))}

    def encode(self, values: Values, rule: Rule) -> list[Tensor]:
        if self.ending is not None:
            return []
        value = values[self.place]
        floors = self._floors(value)
        finer = [*floors[1:], value]
        return [rounded(fine - coarse, self.units[-1]) for coarse, fine in zip(floors, finer, strict=True)]

    def decode(self, values: Values, coordinates: list[Tensor]) -> dict[int, Tensor]:
        own = values[self.place]
        value = own + scalar(self.ending or 0)
        for phase in coordinates:
            value = value + phase
        if self.exceptions:
            marked = tuple(exception + self._mark for exception in self.exceptions)
            value = torch.where(is_among(own, marked), own, value)
        return {self.place: rounded(value, self.units[-1])}

    def has_stray_gap(self, values: Values, own: Values) -> Tensor | None:
        return values[self.place].isnan() & ~own[self.place].isnan()

    def anywhere(self, own: Tensor, low: float, high: float, uniform: Tensor) -> Tensor:
        """A value from `low` to `high`, in the period that starts at `own` if that has any."""
        start, end = own.clamp(low, high), (own + self.units[0]).clamp(low, high)
        return rounded(start + uniform * (end - start), self.units[-1])


@dataclass(frozen=True)
class OneHot(Construction):
    """Columns of two values, of which at most one is on, are learnt as one category.

    Its last level stands for none. If dirty rows have two on, a second coordinate says which other one is.

    Attributes:
        off, on: each column's two values.
    """

    members: tuple[int, ...]
    off: tuple[float, ...]
    on: tuple[float, ...]
    has_second: bool = False

    @property
    def makes(self) -> tuple[int, ...]:
        return self.members

    @property
    def hides(self) -> tuple[int, ...]:
        return self.members

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(1.0, ordered=False),) * (1 + self.has_second)

    def _are_on(self, values: Values) -> Tensor:
        """[members, N]"""
        return torch.stack([values[place] == on for place, on in zip(self.members, self.on, strict=True)])

    def encode(self, values: Values, rule: Rule) -> list[Tensor]:
        counts = self._are_on(values).cumsum(0)
        is_gap = torch.stack([values[place] for place in self.members]).isnan().any(0) & (counts[-1] == 0)
        return [(counts <= order).sum(0).double().where(~is_gap, torch.nan) for order in range(len(self.axes))]

    def decode(self, values: Values, coordinates: list[Tensor]) -> dict[int, Tensor]:
        first, last = coordinates[0], coordinates[-1]
        return {
            place: off + (on - off) * ((first == index) | (last == index)).to(first) + 0 * first
            for index, (place, off, on) in enumerate(zip(self.members, self.off, self.on, strict=True))
        }

    def is_known(self, values: Values, known: Values, rule: Rule) -> Tensor:
        are_known = torch.stack([known[place] for place in self.members])
        if self.has_second:
            return are_known.all(0)
        return are_known.all(0) | (are_known & self._are_on(values)).any(0)


@dataclass(frozen=True)
class Flag(Construction):
    """For a dirty rule that nothing else keeps, the model learns which rows break it."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(1.0, ordered=False),)

    def encode(self, values: Values, rule: Rule) -> list[Tensor]:
        return [rule.is_broken(values).double()]

    def is_dirty(self, values: Values, coordinates: list[Tensor], rule: Rule) -> Tensor:
        return coordinates[0] == 1
