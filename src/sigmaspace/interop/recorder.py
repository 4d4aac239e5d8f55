"""A scheduler that records a pipeline's trajectories, for tuning."""

from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.interop.scheduler import DiffusersScheduler, Generators, StepOutput
from sigmaspace.interop.stock import LevelRequest
from sigmaspace.interop.timetable import Timestep
from sigmaspace.interop.trajectory import Trajectory
from sigmaspace.maths import grids
from sigmaspace.maths.solvers import Solver
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.tuning.teachers import TEACHER_SOLVER, teacher_grid


class Solved(Exception):
    """Stops a pipeline before it decodes its latents."""


class Recorder(DiffusersScheduler):
    """Runs a given solver and grid, whatever the pipeline asks for, and records every state."""

    _recorded_solver: Solver = TEACHER_SOLVER
    _recorded_sigmas: Tensor | None = None

    def record(self, solver: Solver, sigmas: Tensor | None, count: int) -> list[Tensor]:
        """Return the list that the states of `count` samples will fill. Without `sigmas`, use the teachers' grid."""
        self._recorded_solver = solver
        self._recorded_sigmas = sigmas
        self._count = count
        self.states: list[Tensor] = []
        return self.states

    @property
    def baseline(self) -> Sampler:
        """The sampler that the pipeline would use without tuning."""
        return self.untuned.changed(grid=grids.Listed(self._levels.sigmas[:-1].tolist()))

    @property
    def teacher_sigmas(self) -> Tensor:
        """The teachers' grid. It starts at sigma_max, or for a flow model at the first stock noise level.

        Other stock grids may start well below sigma_max, especially with few steps.
        """
        sigma_max = self.untuned.sigma_max
        if self._stock.is_flow:
            sigma_max = float(self._levels.sigmas[0])
        return teacher_grid(self.untuned.sigma_min, sigma_max)

    def step(
        self,
        model_output: Tensor,
        timestep: Timestep,
        sample: Tensor,
        generator: Generators | None = None,
        return_dict: bool = True,
        **_: object,
    ) -> Any:
        # DiT's pipeline steps two copies of its latents, one for each branch of classifier-free guidance.
        count = self._count
        copies = len(sample) // count
        output = super().step(model_output[:count], timestep, sample[:count], use_clipped_model_output=True)
        assert self._trajectory
        self.states.append(self._trajectory.x.cpu())
        if self._trajectory.finished:
            raise Solved
        results = [torch.cat([tensor] * copies) for tensor in output.values()]
        if return_dict:
            return StepOutput(*results)
        return tuple(results)

    def _choose_table(self, request: LevelRequest) -> None:
        #: What the pipeline asked for. The tuning applies only when it asks for the same again.
        self.replaced_levels = {"mu": request.mu, "sigmas": self._levels.sigmas.tolist()}
        sigmas = self._recorded_sigmas
        if sigmas is None:
            sigmas = self.teacher_sigmas
        self._use_table(self._recorded_solver, sigmas, is_tuned=True)

    def _begin_trajectory(self, first_step: int, x: Tensor, eta: float | None) -> Trajectory:
        self.states.append(x.cpu())
        return super()._begin_trajectory(first_step, x, eta)

    def _leave_tuned_levels(self) -> None:
        raise InputError("A pipeline that starts from an image cannot be tuned. Tune one that starts from noise.")
