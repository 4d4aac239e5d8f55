"""From the coordinates that the model sampled to a row that keeps every rule.

Most rules hold by construction. A row that is still at fault is moved to the nearest of some candidates that is not.
The candidates depend only on the row's own sample, so a seed gives the same rows in any batch, and in an export.
If none keeps the rules, a fixed row that does stands in.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.tables.columns.comparisons import Range
from sigmaspace.tables.model.faults import BROKEN_RULE, UNMET_DEMAND, UNUSUAL_VALUE, Demands, Fault, Inspector, Reach
from sigmaspace.tables.model.marginals import Piece
from sigmaspace.tables.model.moves import Mover, Moves
from sigmaspace.tables.model.piece_map import PieceMap
from sigmaspace.tables.rules.constructions import Split
from sigmaspace.tables.rules.rulebook import Given, Rulebook
from sigmaspace.tables.rules.solving import Solver


class Round(NamedTuple):
    """So many candidates for each row, which move the coordinates within some `reach` of its faults.

    The first moves one by up to a `smallest` share of its column's rows, and the last by all of them. Only rows whose
    faults cost at least `min_cost` take part.
    """

    candidates: int
    reach: Reach
    smallest: float = 0.01
    min_cost: float = UNUSUAL_VALUE


#: An exported sampler has the first rounds, and runs them on every row.
FIRST_ROUNDS = (Round(16, Reach.SUBJECT), Round(16, Reach.INPUTS), Round(32, Reach.INPUTS, smallest=0.1))
LATER_ROUNDS = (
    Round(32, Reach.LINKED),
    *[Round(128, Reach.LINKED, smallest=0.05), Round(128, Reach.LINKED, smallest=0.5)] * 2,
    *[Round(512, Reach.LINKED, smallest=0.7, min_cost=BROKEN_RULE)] * 4,
)
#: What was drawn in a range has its true distribution, so for so many rounds only the rest of its row gives way.
ROUNDS_THAT_KEEP_DRAWS = 5
#: A candidate now and then adds up to this much to a column's fineness, so that any input may be the one solved for.
MAX_WHIM = 12.0
VALUES_AT_A_TIME = 2**21
#: The row that stands in is the best of so many.
STAND_IN_TRIES = 16


class Rows(NamedTuple):
    """The rows of a search, of which each tensor has N along its last axis.

    Attributes:
        y, coordinates: those that the rules involve, in the model's space and decoded.
        seeds: a number of each row's own, from which its candidates follow.
        dirt: for each dirty rule, whether the row is to break it.
        aims: for a column with a range, the value that was drawn in it.
    """

    y: Tensor
    coordinates: Tensor
    seeds: Tensor
    dirt: list[Tensor]
    aims: Tensor
    demands: Demands | None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Rows":
        demands = self.demands.map(change) if self.demands else None
        y, coordinates, seeds, aims = map(change, (self.y, self.coordinates, self.seeds, self.aims))
        return Rows(y, coordinates, seeds, list(map(change, self.dirt)), aims, demands)


class Outcome(NamedTuple):
    """The best that a search has found for each row. `faults` is [F, N], and `costs` [N]."""

    y: Tensor
    coordinates: Tensor
    values: Tensor
    faults: Tensor
    costs: Tensor


class Decoded(NamedTuple):
    """The `values` [C, N], and the rows in which no candidate kept every rule, or met every demand."""

    values: Tensor
    breaks_rule: Tensor
    misses_demand: Tensor

    @property
    def is_faulty(self) -> Tensor:
        return self.breaks_rule | self.misses_demand


class RowDecoder:
    """`pieces` and `resolutions` are those of every coordinate. `Inspector` describes the `bounds`."""

    def __init__(
        self,
        book: Rulebook,
        pieces: Sequence[Sequence[Piece]],
        resolutions: Sequence[float],
        bounds: Mapping[int, Range],
    ) -> None:
        self.book = book
        involved = book.involved
        own_pieces = [pieces[index] for index in involved]
        self.piece_map = PieceMap(own_pieces, [resolutions[index] for index in involved])
        self.move = Mover(self.piece_map, own_pieces, [book.axes[index].ordered for index in involved])
        self.inspector = Inspector(book, self.piece_map, bounds)
        self.places = self.inspector.places
        self.solver = Solver(book, {place: _fineness(pieces[place]) for place in self.places})
        self._suspects: dict[tuple[tuple[int, ...], Reach], list[bool]] = {}

    def __call__(self, y: Tensor, coordinates: Tensor, demands: Demands | None = None) -> Decoded:
        """Both tensors are [K, N], in float64."""
        involved = self.book.involved
        if demands:
            demands = demands.about(self.places, involved)
        found, worst = self._search(y[involved], coordinates[involved], y.sum(0), demands)
        breaks_rule = worst == BROKEN_RULE
        if demands is None:
            found = torch.where(breaks_rule, self._stand_in, found)

        mended = dict(zip(self.places, found.unbind(), strict=True))
        values = torch.stack([mended.get(place, coordinates[place]) for place in range(len(self.book.columns))])
        return Decoded(values, breaks_rule, worst == UNMET_DEMAND)

    @cached_property
    def _stand_in(self) -> Tensor:
        """The involved columns [., 1] of a row that keeps the rules. It is made from noise, so it is nobody's."""
        shape = (len(self.book.involved), STAND_IN_TRIES)
        y = SIGMA_DATA * torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        values, worst = self._search(y, self.piece_map.decode(y), y.sum(0), None)
        return values[:, [int(worst.argmin())]]

    def _search(self, y: Tensor, coordinates: Tensor, seeds: Tensor, demands: Demands | None) -> tuple[Tensor, Tensor]:
        """For the involved coordinates, the best values that are found, and what each row's worst fault costs."""
        dirt = self.inspector.sampled_dirt(dict(zip(self.book.involved, coordinates.unbind(), strict=True)))
        aims = coordinates[: len(self.places)]
        rows = Rows(y, coordinates, seeds, dirt, aims, demands)

        best, faults = self._outcome(rows, whims=torch.zeros_like(rows.y))
        if torch.compiler.is_compiling():
            for index, round in enumerate(FIRST_ROUNDS):
                best = self._improved(rows, best, faults, round, index)
        else:
            best = self._mended(rows, best, faults)
        costs = torch.tensor([[fault.cost] for fault in faults])
        return best.values, (costs * best.faults).amax(0)

    def _mended(self, rows: Rows, best: Outcome, faults: list[Fault]) -> Outcome:
        """Each round takes only the rows that are still at fault."""
        for index, round in enumerate((*FIRST_ROUNDS, *LATER_ROUNDS)):
            faulty = (best.costs >= round.min_cost).nonzero()[:, 0]
            if not len(faulty):
                break
            for part in faulty.split(max(VALUES_AT_A_TIME // (round.candidates * len(rows.y)), 1)):
                before = Outcome(*(field[..., part] for field in best))
                after = self._improved(rows.map(itemgetter((..., part))), before, faults, round, index)
                best = Outcome(*(field.index_copy(-1, part, new) for field, new in zip(best, after, strict=True)))
        return best

    def _outcome(self, rows: Rows, whims: Tensor, is_last_resort: bool = False) -> tuple[Outcome, list[Fault]]:
        coordinates = dict(zip(self.book.involved, rows.coordinates.unbind(), strict=True))
        if rows.demands is None:
            values = self.book.decode(coordinates)
            faults = self.inspector.faults(values, coordinates, rows.dirt)
        else:
            values = self._solved(coordinates, rows, rows.demands, whims, is_last_resort)
            faults = self.inspector.faults(values, coordinates, rows.dirt)
            faults = self.inspector.under_demands(faults, values, rows.demands)
        has_fault = torch.stack([fault.rows for fault in faults]).float()
        costs = torch.tensor([[fault.cost for fault in faults]]) @ has_fault
        in_order = torch.stack([values[place] for place in self.places])
        return Outcome(rows.y, rows.coordinates, in_order, has_fault, costs[0]), faults

    def _solved(
        self, coordinates: dict[int, Tensor], rows: Rows, demands: Demands, whims: Tensor, is_last_resort: bool
    ) -> dict[int, Tensor]:
        """A computed column aims at its given value, or, if it has left its range, at the value that was drawn there.

        As a last resort, a time or an amount is put anywhere in the part of its range that lies in its period.
        """
        given = self.inspector.given(demands)
        pins, is_pinned = dict(given.values), dict(given.known)
        goals = dict(zip(self.places, demands.values.where(demands.known, torch.nan), strict=True))
        values = self.book.decode(coordinates, given) if demands.ranges else {}
        for place in demands.ranges.keys() & self.book.makers.keys():
            index = self.places.index(place)
            low, high = demands.ranges[place]
            is_outside = (values[place] < low) | (values[place] > high)
            construction = self.book.makers[place].construction
            if isinstance(construction, Split) and is_last_resort:
                pins[place] = construction.anywhere(coordinates[place], low, high, whims[index])
                is_pinned[place] = is_outside
            else:
                goals[place] = rows.aims[index].where(is_outside, torch.nan)
        preferences = dict(zip(self.places, MAX_WHIM * whims**6, strict=False))
        return self.solver(coordinates, Given(pins, is_pinned), goals, preferences)

    def _improved(self, rows: Rows, best: Outcome, faults: list[Fault], round: Round, index: int) -> Outcome:
        """The first candidate of least cost, in the rows where it is better."""
        count = round.candidates

        def repeated(tensor: Tensor) -> Tensor:
            return tensor[..., None].expand(*tensor.shape, count).flatten(-2)

        suspects = self._suspects_of(faults, round.reach) @ best.faults > 0
        may_toggle = self._suspects_of(faults, round.reach, only_gaps=True) @ best.faults > 0
        if rows.demands:
            suspects = suspects & ~rows.demands.is_fixed
        if rows.demands and index < ROUNDS_THAT_KEEP_DRAWS:
            suspects = suspects & torch.tensor([[own not in rows.demands.ranges] for own in self.book.involved])

        moves = Moves.of(rows.seeds, len(rows.y), count, round.smallest, index)
        y, coordinates = self.move(
            repeated(best.y), repeated(best.coordinates), repeated(suspects), repeated(may_toggle), moves
        )
        candidates = rows.map(repeated)._replace(y=y, coordinates=coordinates)
        outcome, _ = self._outcome(candidates, moves.whims, is_last_resort=index > len(FIRST_ROUNDS))

        choice = outcome.costs.unflatten(0, (-1, count)).argmin(1) + count * torch.arange(rows.y.shape[1])
        chosen = Outcome(*(field.index_select(-1, choice) for field in outcome))
        is_better = chosen.costs < best.costs
        return Outcome(*(torch.where(is_better, new, old) for new, old in zip(chosen, best, strict=True)))

    def _suspects_of(self, faults: list[Fault], reach: Reach, only_gaps: bool = False) -> Tensor:
        """[involved, F], which is 1 where moving a coordinate may mend a fault."""
        columns = []
        for fault in faults:
            key = (tuple(fault.places), reach)
            if key not in self._suspects:
                self._suspects[key] = self.inspector.suspects(fault.places, reach)
            columns.append([suspect and (fault.is_about_gaps or not only_gaps) for suspect in self._suspects[key]])
        return torch.tensor(columns, dtype=torch.float32).T


def _fineness(pieces: Sequence[Piece]) -> float:
    """The logarithm of how many values a column makes."""
    count = float(len(pieces))
    for low, high, step, *_ in pieces:
        if low is not None and high is not None and low < high:
            count += (high - low) / step if step else 1e9
    return math.log(count)
