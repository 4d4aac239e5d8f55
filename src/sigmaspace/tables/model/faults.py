"""What can be wrong with a decoded row, and which coordinates could be moved to mend each fault."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.tables.columns.comparisons import Range
from sigmaspace.tables.model.piece_map import PieceMap
from sigmaspace.tables.rules.expressions import scalar
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.rulebook import Given, Rulebook

#: What each kind of fault costs. Where no row is free of them all, the user's demands come before the rules.
UNUSUAL_VALUE = 1.0
WRONG_DIRT = 8.0
BROKEN_RULE = 64.0
UNMET_DEMAND = 4096.0


class Reach(Enum):
    """Whose coordinates may move to mend a fault."""

    SUBJECT = "the column that is blamed for it"
    INPUTS = "all of its columns, and those that they are computed from"
    LINKED = "every column that a chain of rules leads to"


class Demands(NamedTuple):
    """What a job asks of its rows. The tensors hold a column or a coordinate in each row.

    Attributes:
        values, known: the cells that are given.
        is_present: the cells that must not be gaps.
        is_fixed: the coordinates that the given cells decide.
        ranges: that of each column that has one, by its place.
        waives_gap_rules: whether a cell may be filled though a rule would leave it empty.
    """

    values: Tensor
    known: Tensor
    is_present: Tensor
    is_fixed: Tensor
    ranges: Mapping[int, Range]
    waives_gap_rules: bool = False

    def about(self, places: list[int], coordinates: list[int]) -> "Demands":
        """Those of only some columns and coordinates."""
        cells = {name: getattr(self, name)[places] for name in ("values", "known", "is_present")}
        return self._replace(**cells, is_fixed=self.is_fixed[coordinates])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Demands":
        """With each of its tensors changed alike."""
        values, known, is_present, is_fixed = map(change, self[:4])
        return self._replace(values=values, known=known, is_present=is_present, is_fixed=is_fixed)


class Fault(NamedTuple):
    """The `rows` [N] that have it. It concerns the columns at some `places`, and above all the first.

    If it `is_about_gaps`, emptying or filling a cell may mend it.
    """

    rows: Tensor
    cost: float
    places: Sequence[int]
    is_about_gaps: bool = False


class Inspector:
    """Finds faults. It sees only the coordinates that the rules involve, whose `pieces` are in that order.

    Args:
        bounds: the range of each column of numbers or times that a rule makes.
    """

    def __init__(self, book: Rulebook, pieces: PieceMap, bounds: Mapping[int, Range]) -> None:
        self.book = book
        self.pieces = pieces
        self.bounds = bounds
        self.places = [index for index in book.involved if index < len(book.columns)]
        self.dirty_steps = [step for step in book.steps if step.rule.dirt]

    def sampled_dirt(self, coordinates: Mapping[int, Tensor]) -> list[Tensor]:
        """For each dirty rule, the rows that were sampled as ones that break it."""
        values = self.book.decode(coordinates) if self.dirty_steps else {}
        return [
            step.construction.is_dirty(values, step.coordinates(coordinates), step.rule) for step in self.dirty_steps
        ]

    def faults(
        self, values: Mapping[int, Tensor], coordinates: Mapping[int, Tensor], dirt: Sequence[Tensor]
    ) -> list[Fault]:
        """Those of any row. The first are the breaches of the rules, in their order."""
        is_dirty = {id(step.rule): rows for step, rows in zip(self.dirty_steps, dirt, strict=True)}
        faults = [_breach(rule, values, is_dirty.get(id(rule))) for rule in self.book.rules]
        for step in self.book.steps:
            strays = step.construction.has_stray_gap(values, coordinates)
            if strays is not None:
                faults.append(Fault(strays, WRONG_DIRT, step.construction.makes, is_about_gaps=True))
        for place, (low, high) in self.bounds.items():
            is_outside = (values[place] < scalar(low)) | (values[place] > scalar(high))
            faults.append(Fault(is_outside, UNUSUAL_VALUE, [place]))
        return faults

    def under_demands(self, faults: list[Fault], values: Mapping[int, Tensor], demands: Demands) -> list[Fault]:
        """Without what is wrong with the given cells themselves, and with what the job asks for."""
        known = dict(zip(self.places, demands.known, strict=True))
        kept = []
        for index, fault in enumerate(faults):
            is_given = torch.stack([known[place] for place in fault.places]).all(0)
            is_waived = demands.waives_gap_rules and fault.is_about_gaps and index < len(self.book.rules)
            kept.append(fault._replace(rows=fault.rows & ~is_given & (not is_waived)))

        for place, is_present in self._must_be_present(values, demands).items():
            low, high = demands.ranges.get(place, Range())
            is_unmet = (is_present & values[place].isnan()) | (values[place] < low) | (values[place] > high)
            kept.append(Fault(is_unmet, UNMET_DEMAND, [place], is_about_gaps=True))
        return kept + list(self._unusual_values(values, demands))

    def _must_be_present(self, values: Mapping[int, Tensor], demands: Demands) -> dict[int, Tensor]:
        """A gap that a rule calls for is excused, unless its column has a range."""
        cells = dict(zip(self.places, demands.is_present, strict=True))
        if demands.waives_gap_rules:
            return cells
        for place, _, is_gap in self.book.decided_gaps(values):
            if place not in demands.ranges:
                cells[place] = cells[place] & ~is_gap
        return cells

    def _unusual_values(self, values: Mapping[int, Tensor], demands: Demands) -> Iterable[Fault]:
        """A value that was solved for may be one that the model never makes, such as a price that is not listed."""
        book = self.book
        coordinates = {**values, **book.changed_coordinates(values)}
        is_held = self.pieces.holds(torch.stack([coordinates[index] for index in book.involved]))
        hidden = set(book.hidden)
        for index, rows in zip(book.involved, ~is_held & ~demands.is_fixed, strict=True):
            if index not in hidden:
                yield Fault(rows, UNUSUAL_VALUE, [book.owners[index]])

    def given(self, demands: Demands) -> Given:
        return Given(*(dict(zip(self.places, cells, strict=True)) for cells in (demands.values, demands.known)))

    def suspects(self, places: Sequence[int], reach: Reach) -> list[bool]:
        """Which of the involved coordinates may mend a fault in these columns."""
        book = self.book
        if reach is Reach.SUBJECT:
            found = {places[0]}
        elif reach is Reach.INPUTS:
            found = {*places, *(need for place in places for need in book.inputs_of(place))}
        else:
            found = book.linked_to(places)
        coordinates = {index for place in found for index in book.sampled_for(place)}
        return [index in coordinates for index in book.involved]


def _breach(rule: Rule, values: Mapping[int, Tensor], is_dirty: Tensor | None) -> Fault:
    places = list(dict.fromkeys([rule.subject, *rule.places]))
    is_broken = rule.is_broken(values)
    if is_dirty is None:
        return Fault(is_broken, BROKEN_RULE, places, rule.is_about_gaps)
    applies = ~rule.excess(values).isnan()
    return Fault((is_broken != is_dirty) & applies, WRONG_DIRT, places, rule.is_about_gaps)
