"""`Sampler`: a solver, with the grid and the range of noise levels that it runs on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from torch import Tensor

from sigmaspace.errors import InputError, require_at_most, require_positive
from sigmaspace.maths import grids
from sigmaspace.maths.integration import evaluation_levels
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.solvers import Churn, Solver
from sigmaspace.registry import create, create_named_fields, describe, is_ours, is_registered, register, spell

#: Rows of a count of steps, the first noise level for that count, and the last.
Starts: TypeAlias = Sequence[Sequence[float]]
#: So few steps cannot afford to begin at sigma_max, whatever is lost by beginning lower.
FEW_STEPS = 4


@register("sampler")
@dataclass(frozen=True)
class Sampler:
    """A complete way of sampling. `model.sampler` is one, and `sample(sampler=...)` takes one.

    Attributes:
        solver: the rule for each step.
        grid: the spacing of the noise levels.
        schedule: the time parameterisation that the solver steps in.
        sigma_min, sigma_max: the last noise level before zero, and the first.
        steps: the number of steps.
        clamp: whether each x0 estimate is clamped to the data's bounds, where it has any.
        starts: narrower ranges for smaller budgets, as rows of (steps, first sigma, last sigma), which are
            interpolated in their logarithms. More steps than the last row's take the whole range.
        boost: a factor on the network's correction to a closed-form denoiser M, so that D = M + boost (D - M).
    """

    kind = "sampler"
    solver: Solver
    grid: grids.Grid
    schedule: Schedule
    sigma_min: float
    sigma_max: float
    steps: int
    clamp: bool = False
    starts: Starts = ()
    boost: float = 1.0

    def __post_init__(self) -> None:
        create_named_fields(self)
        require_positive(boost=self.boost)
        rows = tuple(map(tuple, self.starts))
        if not all(map(_is_valid_start, rows)) or any(fewer[0] >= more[0] for fewer, more in pairwise(rows)):
            raise InputError(
                "starts must be rows of rising steps, each with its first sigma and a last that is no higher."
            )
        object.__setattr__(self, "starts", rows)

    @property
    def sigmas(self) -> Tensor:
        """The falling noise levels of the whole range, which end in zero: [steps + 1]."""
        return self.grid(self.steps, self.sigma_min, self.sigma_max)

    @property
    def evaluations(self) -> int | None:
        """The function evaluations (NFE) for each sample, or None for an adaptive solver."""
        if self.solver.cost is None:
            return None
        return len(evaluation_levels(self.sigmas, self.solver, self.schedule))

    def narrowed(self, keep_sigma_max: bool = False) -> Self:
        """This sampler on the range that `starts` gives its steps, which is what `sample` runs.

        With `keep_sigma_max`, only four steps or fewer begin lower. Guidance and given noise need that.
        """
        if not self.starts or self.steps > self.starts[-1][0] or self.solver.cost is None:
            return replace(self, starts=())
        log_steps, log_firsts, log_lasts = np.log(self.starts).T

        def interpolated(log_sigmas: np.ndarray) -> float:
            sigma = math.exp(np.interp(math.log(self.steps), log_steps, log_sigmas))
            return float(f"{sigma:.6g}")

        first = min(interpolated(log_firsts), self.sigma_max)
        if (keep_sigma_max and self.steps > FEW_STEPS) or first <= self.sigma_min:
            first = self.sigma_max
        last = max(min(interpolated(log_lasts), first / 2), self.sigma_min)
        return replace(self, starts=(), sigma_min=last, sigma_max=first)

    def inside(self, low: float, high: float) -> Self:
        """This sampler, with its range cut to the given one."""
        if low <= self.sigma_min and self.sigma_max <= high:
            return self
        return replace(self, sigma_min=max(self.sigma_min, low), sigma_max=min(self.sigma_max, high))

    def changed(
        self,
        *,
        evals: int | None = None,
        steps: int | None = None,
        solver: Solver | str | None = None,
        grid: grids.Grid | str | list[float] | None = None,
        schedule: Schedule | str | None = None,
        sigma_min: float | None = None,
        sigma_max: float | None = None,
        clamp: bool | None = None,
        eta: float | None = None,
        boost: float | None = None,
        **churn: float | None,
    ) -> Self:
        """This sampler with some choices replaced, and the rest kept. The options are `Model.sample`'s."""
        require_positive(evals=evals, steps=steps, sigma_min=sigma_min, sigma_max=sigma_max)
        require_at_most(grids.MAX_STEPS, evals=evals, steps=steps)
        if evals and steps:
            raise InputError("Give evals or steps, not both.")
        if isinstance(grid, list | tuple):
            grid = grids.Listed(grid)

        new_schedule = create("schedule", schedule or self.schedule)
        low, high = new_schedule.sigma_limits
        if schedule is not None and grid is None and self.grid == grids.Uniform(self.schedule):
            grid = "uniform"  # a grid that followed the old schedule follows the new one
        starts = self.starts
        if sigma_max or grid is not None or schedule is not None:
            starts = ()  # they were fitted to the old noise levels
        elif sigma_min:
            starts = [(count, max(first, sigma_min), sigma_min) for count, first, _ in starts]
        if clamp is None:
            clamp = self.clamp
        if boost is None:
            boost = self.boost
        sampler = replace(
            self,
            solver=_changed_solver(self.solver, solver, eta, churn),
            grid=create("grid", grid or self.grid, schedule=new_schedule),
            schedule=new_schedule,
            sigma_min=sigma_min or max(self.sigma_min, low),
            sigma_max=sigma_max or min(self.sigma_max, high),
            steps=steps or self.steps,
            clamp=clamp,
            starts=starts,
            boost=boost,
        )

        if schedule is not None:
            sampler._require_schedule_to_matter()
        if isinstance(sampler.grid, grids.Listed):
            if sigma_min or sigma_max:
                raise InputError("A list of noise levels sets its own range. Remove sigma_min and sigma_max.")
            levels = sampler.grid.sigmas
            sampler = replace(sampler, steps=steps or len(levels), sigma_min=levels[-1], sigma_max=levels[0])
        elif sampler.solver.cost is None and not steps:
            sampler = sampler._between_its_ends()
        if evals:
            return sampler._within(evals)
        return sampler

    def _between_its_ends(self) -> Self:
        """An adaptive solver needs only the ends of the range, of which a trailing grid lacks the lower."""
        if isinstance(self.grid, grids.Trailing):
            return replace(self, grid=grids.Geometric(), steps=2)
        return replace(self, steps=2)

    def _require_schedule_to_matter(self) -> None:
        if not self.solver.clocked and not isinstance(self.grid, grids.Uniform):
            raise InputError(
                f"{type(self.solver).__name__} does not depend on the time parameterisation, so a schedule would "
                "change nothing. Add the uniform grid to space the noise levels by it, "
                "or take euler, heun, rk2 or euler-maruyama."
            )

    def _within(self, evals: int) -> Self:
        """The most steps that a budget pays for, counted by a dry run in case a declared cost is wrong."""
        if self.solver.cost is None:
            raise InputError("An adaptive solver cannot keep to a budget of evaluations. Set its tolerance instead.")
        if self.solver.cost == 1 and is_ours(self.solver) and not isinstance(self.grid, grids.Listed):
            return replace(self, steps=evals)
        step_counts: Sequence[int] = range((evals - 1) // self.solver.cost + 1, 0, -1)
        if isinstance(self.grid, grids.Listed):
            step_counts = [self.steps]
        for steps in step_counts:
            candidate = replace(self, steps=steps)
            if (candidate.evaluations or 0) <= evals:
                return candidate
        raise InputError(f"This solver and grid need more than {evals} evaluations. Raise the budget.")

    def __str__(self) -> str:
        schedule_name, _, _ = _spelt(self.schedule).partition(":")
        phrases = [
            _spelt(self.solver),
            self._steps_in_words(),
            f"grid {_spelt(self.grid)}",
            f"schedule {schedule_name}",
        ]
        if self.clamp:
            phrases.append("clamped")
        if self.boost != 1:
            phrases.append(f"boost {self.boost:g}")
        return ", ".join(phrases)

    def _steps_in_words(self) -> str:
        evaluations = self.evaluations
        used = self.narrowed()
        levels = f"from sigma {used.sigma_max:.4g} to {used.sigma_min:.4g}"
        if evaluations is None:
            return f"adaptive steps {levels}"
        if evaluations == self.steps == 1:
            levels = f"at sigma {used.sigma_max:.4g}"
        return f"{self.steps} steps ({evaluations} NFE) {levels}"


def _is_valid_start(row: Sequence[float]) -> bool:
    if len(row) != 3:
        return False
    steps, first, last = row
    return steps >= 1 and math.inf > first >= last > 0


def _changed_solver(
    current: Solver, choice: Solver | str | None, eta: float | None, churn_options: Mapping[str, float | None]
) -> Solver:
    """Return the chosen solver, or else the current one, with the given `eta` and churn."""
    churn = {name: value for name, value in churn_options.items() if value is not None}
    unknown = churn.keys() - {field.name for field in fields(Churn)}
    if unknown:
        raise TypeError(f"Sampling has no option '{unknown.pop()}'.")
    if not choice and churn and current.multistep:
        choice = "heun"  # churn would spoil the history that a multistep solver keeps
    solver: Any = create("solver", choice or current)

    if eta is not None:
        if not hasattr(solver, "eta"):
            raise InputError(f"{type(solver).__name__} has no eta. ddim, dpmpp-2m, dpmpp-3m and euler-maruyama do.")
        solver = replace(solver, eta=eta)
    if not churn:
        return solver
    if not isinstance(solver, Churn):
        if "s_churn" not in churn:
            raise InputError(f"{', '.join(churn)} has no effect without s_churn. Give that too.")
        solver = Churn(solver=solver)
    return replace(solver, **churn)


def _spelt(choice: Solver | grids.Grid | Schedule) -> str:
    if is_registered(choice):
        return spell(describe(choice))
    return type(choice).__name__.lower()
