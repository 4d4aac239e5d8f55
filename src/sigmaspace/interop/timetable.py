"""The timesteps of all of a solver's function evaluations (NFE), listed in advance as diffusers requires."""

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.interop.stock import Levels, Stock
from sigmaspace.maths.integration import evaluation_levels
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.solvers import Solver

Timestep = float | Tensor


class Timetable:
    """The function evaluations of `solver` over `grid`.

    An evaluation at one of the untuned noise `levels` keeps the stock scheduler's timestep and sigma.

    Attributes:
        cost: The evaluations in one step.
        timesteps: One timestep per evaluation, on the CPU.
        sigmas, stock_sigmas, c_in: One value per evaluation, and one for the final state.
    """

    def __init__(self, stock: Stock, levels: Levels, solver: Solver, grid: Tensor, schedule: Schedule) -> None:
        self.solver = solver
        self.cost = solver.cost or 1
        self.grid = grid.float()
        evaluated = evaluation_levels([*self.grid[:-1].tolist(), 0.0], solver, schedule)
        _require_within_range(max(evaluated), stock, levels)

        custom = stock.custom_levels(torch.tensor([*evaluated, self.grid[-1]]), levels.shift)
        self.sigmas: list[float] = custom.sigmas.tolist()
        self.c_in: list[float] = stock.convention.preconditioning.c_in(custom.sigmas.double()).tolist()

        nearest = torch.searchsorted(-levels.sigmas[:-1], -custom.sigmas[:-1]).clamp(max=len(levels.timesteps) - 1)
        is_on_level = levels.sigmas[nearest] == custom.sigmas[:-1]
        self.timesteps = levels.timesteps[nearest]
        if not is_on_level.all():  # otherwise they keep their type, which may be an integer
            self.timesteps = self.timesteps.float().where(is_on_level, custom.timesteps)
        stock_sigmas = levels.stock_sigmas[nearest].where(is_on_level, custom.stock_sigmas[:-1])
        ending = levels if self.grid[-1] == levels.sigmas[-1] else custom
        self.stock_sigmas = torch.cat([stock_sigmas, ending.stock_sigmas[-1:]])

    def index(self, timestep: Timestep, expected: int) -> int:
        """Return the evaluation nearest to a timestep. Ties go to the expected one, then to one that begins a step."""
        gaps = (self.timesteps.double() - float(torch.as_tensor(timestep).max())).abs()
        nearest = (gaps == gaps.min()).nonzero()[:, 0].tolist()
        return min(nearest, key=lambda index: (index != expected, index % self.cost))

    def lists(self, timestep: Timestep) -> bool:
        return bool((self.timesteps == float(timestep)).any())


def _require_within_range(highest: float, stock: Stock, levels: Levels) -> None:
    sigma_max = stock.convention.schedule.sigma_range[1]
    if levels.are_stock:  # a stock scheduler's first noise level is always valid, even at zero terminal SNR
        sigma_max = max(sigma_max, float(levels.sigmas[0]))
    if highest > 1.001 * sigma_max:
        raise InputError(
            f"The noise levels go up to {highest:.4g}, but this model is valid only up to sigma_max = "
            f"{sigma_max:.4g}. Lower the grid's noise levels, or with churn set s_tmax."
        )
