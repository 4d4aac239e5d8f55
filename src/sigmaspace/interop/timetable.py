"""The timesteps of all of a solver's function evaluations (NFE), listed in advance as diffusers requires."""

from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.interop.stock import Levels, Stock
from sigmaspace.maths.integration import evaluation_levels
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.solvers import Solver


class Timetable:
    """The function evaluations of `solver` over `grid`.

    An evaluation at one of the untuned noise `levels` keeps the stock scheduler's timestep and sigma.

    Attributes:
        timesteps: One timestep per evaluation, on the CPU.
        sigmas, stated, c_in: One value per evaluation, and one for the final state.
    """

    def __init__(self, stock: Stock, levels: Levels, solver: Solver, grid: Tensor, schedule: Schedule) -> None:
        self.solver, self.cost, self.grid = solver, solver.cost or 1, grid.float()
        evaluated = evaluation_levels([*self.grid[:-1].tolist(), 0.0], solver, schedule)
        # A stock scheduler's first noise level is always valid, even at zero terminal SNR.
        high = max(stock.convention.schedule.sigma_range[1], float(levels.sigmas[0]) if levels.init_noise_sigma else 0)
        if max(evaluated) > 1.001 * high:
            raise InputError(
                f"The noise levels go up to {max(evaluated):.4g}, but this model is valid only up to sigma_max = "
                f"{high:.4g}. Lower the grid's noise levels, or with churn set s_tmax."
            )
        own = stock.own(torch.tensor([*evaluated, self.grid[-1]]), levels.shift)
        nearest = torch.searchsorted(-levels.sigmas[:-1], -own.sigmas[:-1]).clamp(max=len(levels.timesteps) - 1)
        known, timesteps = levels.sigmas[nearest] == own.sigmas[:-1], levels.timesteps[nearest]
        self.timesteps = timesteps if known.all() else timesteps.float().where(known, own.timesteps)
        end = (levels if self.grid[-1] == levels.sigmas[-1] else own).stated[-1:]
        self.stated = torch.cat([levels.stated[nearest].where(known, own.stated[:-1]), end])
        self.sigmas: list[float] = own.sigmas.tolist()
        self.c_in: list[float] = stock.convention.preconditioning.c_in(own.sigmas.double()).tolist()

    def index(self, timestep: Any, expected: int) -> int:
        """Return the evaluation nearest to a timestep. Ties go to the expected one, then to one that begins a step."""
        gaps = (self.timesteps.double() - float(torch.as_tensor(timestep).max())).abs()
        nearest = (gaps == gaps.min()).nonzero()[:, 0].tolist()
        return min(nearest, key=lambda index: (index != expected, index % self.cost))

    def lists(self, timestep: Any) -> bool:
        return bool((self.timesteps == float(timestep)).any())
