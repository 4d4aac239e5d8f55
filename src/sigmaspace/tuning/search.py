"""The search for a tuned sampler's noise levels, and its trial against the untuned ones."""

import math
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sigmaspace.data.statistics import principal_std
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths import grids, schedules
from sigmaspace.maths.solvers import Solver
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.tuning.fitting import Fitting
from sigmaspace.tuning.teachers import Teachers

#: Runs a solver over some noise levels, from the starts of some teachers, and returns the samples.
Pass = Callable[[Solver, Tensor, slice], Tensor]
#: The logarithms of the first and the last noise level, and two bends of the even spacing between them.
Point = tuple[float, ...]
MAX_EVALS = 40
FIRST_MOVES = (0.5, 0.4, 0.25, 0.4)
#: A tuned sampler that keeps less of the high frequencies than this is marked down for its blur.
MIN_HIGH_FREQUENCY = 0.96
BLUR_PENALTY = 10.0


class Outcome(NamedTuple):
    """The better of the tuned and the best untuned sampler, and how both did on noise that neither was fitted to."""

    sampler: Sampler
    report: dict[str, Any]


def require_sensible(evals: int, teachers: int | None, trials: int | None) -> None:
    require_positive(evals=evals, teachers=teachers, trials=trials)
    if evals > MAX_EVALS:
        raise InputError(f"Tuning is for at most {MAX_EVALS} evaluations. With {evals}, plain solvers have converged.")
    if teachers and teachers < 4:
        raise InputError(f"Tuning needs at least 4 teachers, not {teachers}.")


@dataclass
class Search:
    """The first `fitted` teachers are learnt from, and the first `searched` of them rank the noise levels.

    `tried` keeps each trial's score, so that an interrupted search can be replayed. `clamp` says whether
    `run` clamps each x0 estimate, as the tuned sampler then must. `guess` is the first and the last noise level to
    try after the teachers' first. If delivering samples is slow, the teachers leave it out, and only the held-out
    ones are `delivered`.
    """

    run: Pass
    teachers: Teachers
    evals: int
    fitted: int
    searched: int
    opening: bool = True
    tried: MutableMapping[str, float] = field(default_factory=dict)
    clamp: bool = False
    guess: Sequence[float] | None = None
    delivered: Callable[[Tensor], Tensor] | None = None

    def outcome(self, trials: int, rivals: Sequence[Sampler]) -> Outcome:
        sigmas = self._levels(self._best_point(trials))
        solver = Fitting.to(self.teachers[: self.fitted], self.opening)
        self.run(solver, sigmas, slice(self.fitted))
        levels = sigmas[:-1].tolist()
        grid = grids.Listed(levels)
        lowest = levels[-1] if levels[1:] else levels[0] / 2  # even one step needs a range
        tuned = Sampler(solver.fitted, grid, schedules.EDM(), lowest, levels[0], len(levels), self.clamp)
        held_out = slice(self.fitted, len(self.teachers))
        judges = replace(self.teachers[held_out], delivered=self.delivered or self.teachers.delivered)
        ours, *theirs = (
            judges.fidelity(self.run(sampler.solver, sampler.sigmas, held_out)) for sampler in (tuned, *rivals)
        )
        untuned, rival = min(zip(theirs, rivals, strict=True), key=lambda pair: pair[0].error)
        report = {
            "tuned": ours._asdict(),
            "untuned": {**untuned._asdict(), "sampler": str(rival)},
            "teachers": self.fitted,
            "held_out": len(self.teachers) - self.fitted,
        }
        return Outcome(tuned if ours.error < untuned.error else rival, report)

    def _best_point(self, trials: int) -> Point:
        """A compass search: move along each axis for as long as that helps, and halve the moves that do not."""
        best, moves, axis = self._first_point(), list(FIRST_MOVES), 0
        scores = {best: self._score(best)} if trials > 1 else {}
        while 0 < len(scores) < trials and max(map(abs, moves)) > 0.03:
            axis = (axis + 1) % len(moves)
            for move in (moves[axis], -moves[axis]):
                point = self._allowed(tuple(value + move * (index == axis) for index, value in enumerate(best)))
                if point not in scores and len(scores) < trials:
                    scores[point] = self._score(point)
                if scores.get(point, math.inf) < scores[best]:
                    best, moves[axis] = point, move
                    break
            else:
                moves[axis] /= 2
        return best

    def _first_point(self) -> Point:
        """The ODE starts to bend near the data's largest spread. Few steps cannot afford its finest detail."""
        if self.guess:
            return self._allowed((*map(math.log, self.guess), 0, 0))
        samples = self.teachers.states[-1]
        spread = max(principal_std(samples - samples.mean(0)), 1e-6)
        first = 1.6 * spread * (self.evals / 5) ** 0.6
        return self._allowed(
            (math.log(first), math.log(float(samples.std()) / 2 * (self.evals / 5) ** -1.5 + 1e-9), 0, 0)
        )

    def _allowed(self, point: Point) -> Point:
        highest, lowest = self.teachers.sigmas[[0, -2]].log().tolist()
        margin = (highest - lowest) / 100
        first = min(max(point[0], lowest + 2 * margin), highest - margin * (1 if self.opening else 5))
        last = min(max(point[1], lowest), first - margin)
        # These limits keep the noise levels falling.
        bend = min(max(point[2], -0.9), 0.9)
        return first, last, bend, min(max(point[3], abs(bend) - 0.95), 0.95)

    def _levels(self, point: Point) -> Tensor:
        first, last, bend, twist = point
        u = torch.linspace(0, 1, self.evals - (not self.opening), dtype=torch.float64)
        levels = (first + (last - first) * (u + u * (1 - u) * (bend + twist * (1 - 2 * u)))).exp()
        return torch.cat([self.teachers.sigmas[:1], levels, levels.new_zeros(1)])

    def _score(self, point: Point) -> float:
        key = ",".join(f"{value:.4f}" for value in (self.evals, self.searched, *point))
        if key not in self.tried:
            teachers = self.teachers[: self.searched]
            samples = self.run(Fitting.to(teachers, self.opening), self._levels(point), slice(self.searched))
            error, high_frequency = teachers.fidelity(samples)
            self.tried[key] = error * (1 + BLUR_PENALTY * max(MIN_HIGH_FREQUENCY - (high_frequency or 1), 0))
        return self.tried[key]


def untuned_rivals(default: Sampler, evals: int) -> list[Sampler]:
    """The deterministic samplers that do best without tuning."""
    plain = replace(default, schedule=schedules.EDM())
    choices = [("unipc", "budget"), ("unipc-3", "budget"), ("dpmpp-2m", "rho")]
    return [plain.changed(evals=evals, solver=solver, grid=grid) for solver, grid in choices]
