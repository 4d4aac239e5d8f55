"""`Sampler`: a solver, with the grid and the range of noise levels that it runs on."""

import math
from collections.abc import Sequence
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
from sigmaspace.registry import create, describe, is_registered, register, spell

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
        boost: a factor on the network's correction to a mixture preconditioning, D = M + boost (D - M).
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
        require_positive(boost=self.boost)
        rows = tuple(map(tuple, self.starts))
        sound = all(len(row) == 3 and row[0] >= 1 and math.inf > row[1] >= row[2] > 0 for row in rows)
        if not sound or any(fewer[0] >= more[0] for fewer, more in pairwise(rows)):
            raise InputError(
                "starts must be rows of rising steps, each with its first sigma and a last that is no higher."
            )
        object.__setattr__(self, "starts", rows)

    def narrowed(self, keep_sigma_max: bool = False) -> Self:
        """This sampler on the range that `starts` gives its steps, which is what `sample` runs.

        With `keep_sigma_max`, only four steps or fewer begin lower. Guidance and given noise need that.
        """
        if not self.starts or self.steps > self.starts[-1][0] or self.solver.cost is None:
            return replace(self, starts=())
        steps, *ends = np.log(self.starts).T
        first, last = (float(f"{math.exp(np.interp(math.log(self.steps), steps, end)):.6g}") for end in ends)
        first = self.sigma_max if keep_sigma_max and self.steps > FEW_STEPS else min(first, self.sigma_max)
        first = first if first > self.sigma_min else self.sigma_max
        return replace(self, starts=(), sigma_min=max(min(last, first / 2), self.sigma_min), sigma_max=first)

    @property
    def sigmas(self) -> Tensor:
        """The falling noise levels of the whole range, which end in zero: [steps + 1]."""
        return self.grid(self.steps, self.sigma_min, self.sigma_max)

    @property
    def evaluations(self) -> int | None:
        """The function evaluations (NFE) for each sample, or None for an adaptive solver."""
        return None if self.solver.cost is None else len(evaluation_levels(self.sigmas, self.solver, self.schedule))

    def changed(
        self,
        *,
        evals: int | None = None,
        steps: int | None = None,
        solver: Solver | str | None = None,
        grid: grids.Grid | str | None = None,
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
        parameterisation = create("schedule", schedule or self.schedule)
        low, high = parameterisation.sigma_limits
        if schedule is not None and grid is None and self.grid == grids.Uniform(self.schedule):
            grid = "uniform"  # a grid that followed the old schedule follows the new one
        starts = () if sigma_max or grid is not None or schedule is not None else self.starts
        new = replace(
            self,
            solver=self._solver(solver, eta, {key: value for key, value in churn.items() if value is not None}),
            grid=create("grid", grid or self.grid, schedule=parameterisation),
            schedule=parameterisation,
            sigma_min=sigma_min or max(self.sigma_min, low),
            sigma_max=sigma_max or min(self.sigma_max, high),
            steps=steps or self.steps,
            clamp=self.clamp if clamp is None else clamp,
            starts=[(count, max(first, sigma_min), sigma_min) for count, first, _ in starts] if sigma_min else starts,
            boost=self.boost if boost is None else boost,
        )
        if schedule is not None and not new.solver.clocked and not isinstance(new.grid, grids.Uniform):
            raise InputError(
                f"{type(new.solver).__name__} does not depend on the time parameterisation, so a schedule would "
                "change nothing. Add the uniform grid to space the noise levels by it, "
                "or take euler, heun, rk2 or euler-maruyama."
            )
        if isinstance(new.grid, grids.Listed):
            if sigma_min or sigma_max:
                raise InputError("A list of noise levels sets its own range. Remove sigma_min and sigma_max.")
            levels = new.grid.sigmas
            new = replace(new, steps=steps or len(levels), sigma_min=levels[-1], sigma_max=levels[0])
        elif new.solver.cost is None and not steps:
            new = replace(new, steps=2)
        return new._within(evals) if evals else new

    def inside(self, low: float, high: float) -> Self:
        """This sampler, with its range cut to the given one."""
        return replace(self, sigma_min=max(self.sigma_min, low), sigma_max=min(self.sigma_max, high))

    def _solver(self, choice: Solver | str | None, eta: float | None, churn: dict[str, float]) -> Solver:
        unknown = churn.keys() - {field.name for field in fields(Churn)}
        if unknown:
            raise TypeError(f"Sampling has no option '{unknown.pop()}'.")
        solver: Any = create("solver", choice or ("heun" if churn and self.solver.multistep else self.solver))
        if eta is not None:
            if not hasattr(solver, "eta"):
                raise InputError(f"{type(solver).__name__} has no eta. ddim, dpmpp-2m, dpmpp-3m and euler-maruyama do.")
            solver = replace(solver, eta=eta)
        if churn and not isinstance(solver, Churn):
            if "s_churn" not in churn:
                raise InputError(f"{', '.join(churn)} has no effect without s_churn. Give that too.")
            solver = Churn(solver=solver)
        return replace(solver, **churn) if churn else solver

    def _within(self, evals: int) -> Self:
        """The most steps that a budget pays for, counted by a dry run in case a declared cost is wrong."""
        if self.solver.cost is None:
            raise InputError("An adaptive solver cannot keep to a budget of evaluations. Set its tolerance instead.")
        listed = isinstance(self.grid, grids.Listed)
        for steps in [self.steps] if listed else range((evals - 1) // self.solver.cost + 1, 0, -1):
            if ((candidate := replace(self, steps=steps)).evaluations or 0) <= evals:
                return candidate
        raise InputError(f"This solver and grid need more than {evals} evaluations. Raise the budget.")

    def __str__(self) -> str:
        solver, grid, parameterisation = (
            spell(describe(choice), choice.kind) if is_registered(choice) else type(choice).__name__.lower()
            for choice in (self.solver, self.grid, self.schedule)
        )
        count = self.evaluations
        effort = "adaptive steps" if count is None else f"{self.steps} steps ({count} NFE)"
        used = self.narrowed()
        levels = (
            f"at sigma {used.sigma_max:.4g}"
            if count == self.steps == 1
            else f"from sigma {used.sigma_max:.4g} to {used.sigma_min:.4g}"
        )
        return (
            f"{solver}, {effort} {levels}, "
            f"grid {grid}, schedule {parameterisation.partition(':')[0]}{', clamped' if self.clamp else ''}"
            + f", boost {self.boost:g}"
            * (self.boost != 1)
        )
