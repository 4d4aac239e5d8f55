"""The search for a tuned sampler's noise levels, and its trial against untuned samplers."""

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
from sigmaspace.tuning.fitting import FittingSolver
from sigmaspace.tuning.teachers import Teachers

MAX_EVALS = 40
MIN_TEACHERS = 4
#: The size of the first move along each axis of a `Spacing`.
FIRST_MOVES = (0.5, 0.4, 0.25, 0.4)
#: The search ends once every move is this small.
MIN_MOVE = 0.03
#: A tuned sampler that keeps less of the high frequencies than this is marked down for its blur.
MIN_HIGH_FREQUENCY = 0.96
BLUR_PENALTY = 10.0

#: Runs a solver over some noise levels, from the starts of some teachers, and returns the samples.
RunSolver = Callable[[Solver, Tensor, slice], Tensor]


class Spacing(NamedTuple):
    """Noise levels at even steps of u from 0 to 1:

    ln(sigma) = log_first + (log_last - log_first) (u + u (1 - u) (bend + twist (1 - 2 u)))
    """

    log_first: float
    log_last: float
    bend: float = 0.0
    twist: float = 0.0

    def sigmas(self, count: int) -> Tensor:
        u = torch.linspace(0, 1, count, dtype=torch.float64)
        warped = u + u * (1 - u) * (self.bend + self.twist * (1 - 2 * u))
        return (self.log_first + (self.log_last - self.log_first) * warped).exp()

    def moved(self, axis: int, distance: float) -> "Spacing":
        values = list(self)
        values[axis] += distance
        return Spacing(*values)


class Outcome(NamedTuple):
    """The better of the tuned and the best untuned sampler, and how both did on noise that neither was fitted to."""

    sampler: Sampler
    report: dict[str, Any]


def require_sensible(evals: int, teachers: int | None, trials: int | None) -> None:
    require_positive(evals=evals, teachers=teachers, trials=trials)
    if evals > MAX_EVALS:
        raise InputError(f"Tuning is for at most {MAX_EVALS} evaluations. With {evals}, plain solvers have converged.")
    if teachers and teachers < MIN_TEACHERS:
        raise InputError(f"Tuning needs at least {MIN_TEACHERS} teachers, not {teachers}.")


def untuned_rivals(default: Sampler, evals: int) -> list[Sampler]:
    """Return the deterministic samplers that do best without tuning."""
    plain = replace(default, schedule=schedules.EDM())
    choices = [("unipc", "budget"), ("unipc-3", "budget"), ("dpmpp-2m", "karras")]
    return [plain.changed(evals=evals, solver=solver, grid=grid) for solver, grid in choices]


@dataclass
class LevelSearch:
    """Finds the noise levels on which a fitted solver comes nearest to the teachers.

    Attributes:
        run: what samples with a solver.
        teachers: the converged trajectories.
        evals: the calls of the denoiser that the tuned sampler makes.
        fitted: how many of the teachers are learnt from. The rest are held out.
        searched: how many of those rank the noise levels.
        opening: whether the first step takes the data's mean as its x0 prediction, and so costs no evaluation.
        scores: each trial's score, so that an interrupted search can be replayed.
        clamp: whether `run` clamps each x0 prediction, as the tuned sampler then must.
        first_guess: the noise levels to try first. By default the teachers' spread decides.
        deliver_held_out: replaces the teachers' `deliver` in the final trial, if it is too slow for the search.
    """

    run: RunSolver
    teachers: Teachers
    evals: int
    fitted: int
    searched: int
    opening: bool = True
    scores: MutableMapping[str, float] = field(default_factory=dict)
    clamp: bool = False
    first_guess: Spacing | None = None
    deliver_held_out: Callable[[Tensor], Tensor] | None = None

    def outcome(self, trials: int, rivals: Sequence[Sampler]) -> Outcome:
        """Try so many spacings, fit a solver to the best, and compare it with the rivals on held-out teachers."""
        tuned = self._fitted_sampler(self._best_spacing(trials))

        rows = slice(self.fitted, len(self.teachers))
        held_out = replace(self.teachers[rows], deliver=self.deliver_held_out or self.teachers.deliver)
        tuned_fidelity = held_out.fidelity(self.run(tuned.solver, tuned.sigmas, rows))
        fidelities = [held_out.fidelity(self.run(rival.solver, rival.sigmas, rows)) for rival in rivals]
        untuned_fidelity, untuned = min(zip(fidelities, rivals, strict=True), key=lambda pair: pair[0].error)

        report = {
            "tuned": tuned_fidelity._asdict(),
            "untuned": {**untuned_fidelity._asdict(), "sampler": str(untuned)},
            "teachers": self.fitted,
            "held_out": len(held_out),
        }
        if tuned_fidelity.error < untuned_fidelity.error:
            return Outcome(tuned, report)
        return Outcome(untuned, report)

    def _fitted_sampler(self, spacing: Spacing) -> Sampler:
        sigmas = self._grid(spacing)
        solver = FittingSolver.of(self.teachers[: self.fitted], self.opening)
        self.run(solver, sigmas, slice(self.fitted))
        levels = sigmas[:-1].tolist()
        sigma_max = levels[0]
        sigma_min = levels[-1] if len(levels) > 1 else sigma_max / 2  # even one step needs a range
        grid = grids.Listed(levels)
        return Sampler(solver.fitted, grid, schedules.EDM(), sigma_min, sigma_max, len(levels), self.clamp)

    def _best_spacing(self, trials: int) -> Spacing:
        """A compass search: move along each axis in turn if that helps, and halve the moves that do not."""
        best = self._within_limits(self.first_guess or self._guess_from_spread())
        if trials == 1:
            return best
        tried = {best: self._score(best)}
        moves = list(FIRST_MOVES)
        axis = 0
        while len(tried) < trials and max(map(abs, moves)) > MIN_MOVE:
            axis = (axis + 1) % len(moves)
            for move in (moves[axis], -moves[axis]):
                candidate = self._within_limits(best.moved(axis, move))
                if candidate not in tried and len(tried) < trials:
                    tried[candidate] = self._score(candidate)
                if tried.get(candidate, math.inf) < tried[best]:
                    best = candidate
                    moves[axis] = move
                    break
            else:
                moves[axis] /= 2
        return best

    def _guess_from_spread(self) -> Spacing:
        """The ODE starts to bend near the data's largest spread. Few steps cannot afford its finest detail."""
        samples = self.teachers.states[-1]
        largest_spread = max(principal_std(samples - samples.mean(0)), 1e-6)
        first = 1.6 * largest_spread * (self.evals / 5) ** 0.6
        last = float(samples.std()) / 2 * (self.evals / 5) ** -1.5 + 1e-9
        return Spacing(math.log(first), math.log(last))

    def _within_limits(self, spacing: Spacing) -> Spacing:
        """Keep the noise levels falling, and inside the teachers' range."""
        log_highest, log_lowest = self.teachers.sigmas[[0, -2]].log().tolist()
        margin = (log_highest - log_lowest) / 100
        top_margin = margin if self.opening else 5 * margin
        log_first = _clip(spacing.log_first, log_lowest + 2 * margin, log_highest - top_margin)
        log_last = _clip(spacing.log_last, log_lowest, log_first - margin)
        bend = _clip(spacing.bend, -0.9, 0.9)
        twist = _clip(spacing.twist, abs(bend) - 0.95, 0.95)
        return Spacing(log_first, log_last, bend, twist)

    def _grid(self, spacing: Spacing) -> Tensor:
        """Return the teachers' first noise level, those of the spacing, and zero."""
        count = self.evals if self.opening else self.evals - 1
        levels = spacing.sigmas(count)
        return torch.cat([self.teachers.sigmas[:1], levels, levels.new_zeros(1)])

    def _score(self, spacing: Spacing) -> float:
        """Return the error of a solver that is fitted on these noise levels, raised if its samples are blurred."""
        key = ",".join(f"{value:.4f}" for value in (self.evals, self.searched, *spacing))
        if key not in self.scores:
            teachers = self.teachers[: self.searched]
            samples = self.run(FittingSolver.of(teachers, self.opening), self._grid(spacing), slice(self.searched))
            fidelity = teachers.fidelity(samples)
            blur = max(MIN_HIGH_FREQUENCY - (fidelity.high_frequency or 1), 0)
            self.scores[key] = fidelity.error * (1 + BLUR_PENALTY * blur)
        return self.scores[key]


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
