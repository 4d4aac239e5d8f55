"""All of a table's rules, as one map between its values and the coordinates that the model learns.

The first C coordinates are the columns' own, and those that the rules add come after them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.tables.columns.column import UNSEEN, Column
from sigmaspace.tables.rules.constructions import Derived
from sigmaspace.tables.rules.expressions import Values
from sigmaspace.tables.rules.rule import Axis, Construction, Rule


class Step(NamedTuple):
    """A rule that has a construction, and the indices of the coordinates that it adds."""

    rule: Rule
    construction: Construction
    added: range

    def coordinates(self, among: Values) -> list[Tensor]:
        return [among[index] for index in self.added]


class Given(NamedTuple):
    """Cells that are fixed: `values` wherever they are `known`."""

    values: Mapping[int, Tensor]
    known: Mapping[int, Tensor]


class Rulebook:
    """Tensors here hold a column or a coordinate in each row.

    Attributes:
        steps: the constructions, each after those that make what it needs.
        makers: the step that makes each column that has one, by its place.
        owners: for each coordinate, the column that it describes.
    """

    def __init__(self, rules: Sequence[Rule], columns: Sequence[Column]) -> None:
        self.rules = rules
        self.columns = columns
        self.owners = list(range(len(columns)))
        steps = []
        for rule in rules:
            if rule.construction:
                added = range(len(self.owners), len(self.owners) + len(rule.construction.axes))
                steps.append(Step(rule, rule.construction, added))
                self.owners += [rule.subject] * len(added)

        maker_of = {place: index for index, step in enumerate(steps) for place in step.construction.makes}
        graph = {
            index: [maker_of[place] for place in step.construction.needs if place in maker_of]
            for index, step in enumerate(steps)
        }
        self.steps = [steps[index] for index in TopologicalSorter(graph).static_order()]
        self.makers = {place: steps[index] for place, index in maker_of.items()}

    @cached_property
    def axes(self) -> list[Axis]:
        axes = {place: Axis(column.step, column.ordered) for place, column in enumerate(self.columns)}
        no_rows = torch.zeros(len(self.columns), 0, dtype=torch.float64)
        for step in self.steps:
            axes |= {place: axis for place, (_, axis) in step.construction.own_coordinates(no_rows).items()}
            axes |= dict(zip(step.added, step.construction.axes, strict=True))
        return [axes[index] for index in range(len(axes))]

    @property
    def hidden(self) -> list[int]:
        """The columns whose own coordinates decide nothing."""
        return sorted(place for step in self.steps for place in step.construction.hides)

    @cached_property
    def involved(self) -> list[int]:
        """The columns that some rule reads, and then the added coordinates."""
        places = sorted({place for rule in self.rules for place in rule.places})
        return [*places, *range(len(self.columns), len(self.owners))]

    def encode(self, values: Tensor) -> Tensor:
        """Values [C, N] -> coordinates [K, N]."""
        if not self.steps:
            return values
        coordinates = dict(enumerate(values)) | self.changed_coordinates(values)
        return torch.stack([coordinates[index] for index in range(len(coordinates))])

    def changed_coordinates(self, values: Values) -> dict[int, Tensor]:
        """Those that are not just a column's values."""
        coordinates: dict[int, Tensor] = {}
        for rule, construction, added in self.steps:
            coordinates |= {place: own for place, (own, _) in construction.own_coordinates(values).items()}
            coordinates |= dict(zip(added, construction.encode(values, rule), strict=True))
        return coordinates

    def known_coordinates(self, given: Given) -> dict[int, Tensor]:
        """For each added coordinate, the rows in which the given cells decide it."""
        return {
            index: construction.is_known(given.values, given.known, rule)
            for rule, construction, added in self.steps
            for index in added
        }

    def decode(self, coordinates: Mapping[int, Tensor], given: Given | None = None) -> dict[int, Tensor]:
        """The values of those columns that have `coordinates`. A given cell stays, and the others follow from it."""

        def unless_given(place: int, value: Tensor) -> Tensor:
            if given is None:
                return value
            return torch.where(given.known[place], given.values[place], value)

        values = {place: own for place, own in coordinates.items() if place < len(self.columns)}
        values |= {place: unless_given(place, own) for place, own in values.items() if place not in self.makers}
        for step in self.steps:
            made = step.construction.decode(values, step.coordinates(coordinates))
            values |= {place: unless_given(place, value) for place, value in made.items()}
        return values

    def decided_gaps(self, values: Values) -> Iterator[tuple[int, list[int], Tensor]]:
        """Each column that a rule may leave empty, the columns that decide that, and the rows in which they do."""
        for rule in self.rules:
            if rule.is_about_gaps:
                yield rule.subject, list(rule.right.places), rule.right(values) == 1
        for _, construction, _ in self.steps:
            if isinstance(construction, Derived) and not construction.uses_own:
                yield construction.place, list(construction.needs), construction.expected(values).isnan()

    def inputs_of(self, place: int) -> Iterator[int]:
        """The columns from which this one is computed, however indirectly."""
        seen = {place}
        waiting = [place]
        while waiting:
            step = self.makers.get(waiting.pop())
            for need in step.construction.needs if step else ():
                if need not in seen:
                    seen.add(need)
                    waiting.append(need)
                    yield need

    def linked_to(self, places: Iterable[int]) -> set[int]:
        """These columns, and all that a chain of rules leads to."""
        linked = set(places)
        while True:
            reached = {place for rule in self.rules if not linked.isdisjoint(rule.places) for place in rule.places}
            if reached <= linked:
                return linked
            linked |= reached

    def sampled_for(self, place: int) -> list[int]:
        """The coordinates that are sampled to make this column, apart from those of its inputs."""
        step = self.makers.get(place)
        if step is None:
            return [place]
        if place in step.construction.hides:
            return list(step.added)
        return [place, *step.added]


def breaches(rule: Rule, values: Tensor, columns: Sequence[Column]) -> Tensor:
    """The rows of values [C, N] that break a rule. One that holds a category which the model lacks does not."""
    is_broken = rule.is_broken(values)
    for place in rule.places:
        if not columns[place].ordered:
            is_broken &= values[place] != UNSEEN
    return is_broken
