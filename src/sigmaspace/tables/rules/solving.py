"""Working back from a computed column to its inputs, where its value is given and theirs are not."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sigmaspace.tables.rules.constructions import Derived, rounded
from sigmaspace.tables.rules.expressions import Cell, Expression
from sigmaspace.tables.rules.rulebook import Given, Rulebook

#: The place that stands for the wanted result, in a formula that has been solved for one of its inputs.
WANTED = -1
#: An input may count twice, as a net price does in its gross and in its tax. Each sweep then comes nearer.
MAX_SWEEPS = 8


class Solver:
    """For each computed column that misses its goal, it solves the formula for one input that is not given.

    Args:
        fineness: for each column, a number that grows with how many values it can take. The finest input is solved
            for, since it is the likeliest to have a value that fits.
    """

    def __init__(self, book: Rulebook, fineness: Mapping[int, float]) -> None:
        self.book = book
        self.fineness = fineness
        self.steps = [(step, step.construction) for step in book.steps if isinstance(step.construction, Derived)]
        self.inverses = {derived.place: _inverses(derived) for _, derived in self.steps}

    def __call__(
        self, coordinates: Mapping[int, Tensor], given: Given, goals: Mapping[int, Tensor], whims: Mapping[int, Tensor]
    ) -> dict[int, Tensor]:
        """The values of the columns, each [N].

        Args:
            goals: what each column should come to, or NaN. They include the given cells.
            whims: what is added to each column's fineness in each row, so that other inputs are tried too.
        """
        pins = {place: given.values[place] for place in goals}
        is_pinned = {place: given.known[place] for place in goals}
        values = self.book.decode(coordinates, Given(pins, is_pinned))
        for _ in range(MAX_SWEEPS):
            moved = self._sweep(values, coordinates, given, goals, whims)
            if not moved:
                break
            for place, rows in moved.items():
                pins[place] = torch.where(rows, values[place], pins[place])
                is_pinned[place] = is_pinned[place] | rows
            values = self.book.decode(coordinates, Given(pins, is_pinned))
        return values

    def _sweep(
        self,
        values: dict[int, Tensor],
        coordinates: Mapping[int, Tensor],
        given: Given,
        goals: Mapping[int, Tensor],
        whims: Mapping[int, Tensor],
    ) -> dict[int, Tensor]:
        """Change `values` from the last formula to the first. Returns the rows in which each input moved."""
        goals = dict(goals)
        moved: dict[int, Tensor] = {}
        for step, derived in reversed(self.steps):
            place = derived.place
            residual = step.coordinates(coordinates)
            computed = derived.decode({**values, place: coordinates[place]}, residual)[place]
            misses = (computed - goals[place]).abs() > derived.step / 2 + 1e-12 * computed.abs()
            inverses = self.inverses[place]
            if not inverses or not misses.any():
                continue
            scores = [
                (self.fineness[need] + whims[need]).masked_fill(given.known[need], -torch.inf) for need in inverses
            ]
            best, chosen = torch.stack(scores).max(0)
            wanted = {**values, WANTED: derived.without_residual(goals[place], residual)}
            for index, (need, inverse) in enumerate(inverses.items()):
                solution = rounded(inverse(wanted), self.book.columns[need].step)
                rows = misses & (chosen == index) & best.isfinite() & solution.isfinite() & (solution != values[need])
                if not rows.any():
                    continue
                values[need] = torch.where(rows, solution, values[need])
                if need in self.inverses:
                    goals[need] = torch.where(rows, solution, goals[need])
                else:
                    moved[need] = moved.get(need, rows) | rows
        return moved


def _inverses(derived: Derived) -> dict[int, Expression]:
    solved = {need: derived.formula.solved_for(need, Cell(WANTED)) for need in derived.needs}
    return {need: inverse for need, inverse in solved.items() if inverse}
