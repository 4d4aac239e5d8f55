"""The default sampler, and how it changes for a few steps, for a coupling and for an objective."""

from dataclasses import replace
from typing import Any

from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.coupling import Coupling
from sigmaspace.maths.objectives import Objective
from sigmaspace.recipes.sampler import Sampler

#: With an isotropic prior, one step starts at this fraction of the noise level that hides the data, and each further
#: step adds as much.
START_PER_STEP = 0.054
#: The steps of the default sampler, and of one that stops where noise can no longer be seen.
STEPS = 32
STEPS_TO_FINEST_VISIBLE = 20


def default_sampler(sigma_range: tuple[float, float], finest_visible: float = 0.0, eta: float = 1.0) -> Sampler:
    """Fresh noise at each step washes out a briefly trained network's earlier errors.

    With an exact denoiser, samples have the data's spread in every direction, to within a few percent. Stopping at
    the `finest_visible` noise level takes fewer steps.
    """
    low, high = sigma_range
    if low < finest_visible < high:
        low = finest_visible
    steps = STEPS_TO_FINEST_VISIBLE if finest_visible else STEPS
    return Sampler(solvers.DPMpp2M(eta), grids.Geometric(), schedules.EDM(), low, high, steps, clamp=True)


def with_starts(sampler: Sampler, data_sigma_max: float) -> Sampler:
    """The sampler with narrower ranges for a few steps, which cannot afford the ends of the whole one."""
    unit = float(f"{START_PER_STEP * data_sigma_max:.2g}")
    rows = [
        (1, unit, unit),
        (3, 3 * unit, 0.4),
        (6, sampler.sigma_max, 0.15),
        (max(sampler.steps, 20), sampler.sigma_max, sampler.sigma_min),
    ]
    return replace(sampler, starts=[(steps, first, min(last, first)) for steps, first, last in rows])


def along_the_ode(sampler: Sampler) -> Sampler:
    """For an objective that changes the coupling: with no fresh noise, and always from the highest noise level."""
    solver = solvers.DPMpp2M(0.0) if sampler.solver.stochastic else sampler.solver
    return replace(sampler, solver=solver, starts=(), boost=1.0)


def suited_to(sampler: Sampler, *parts: Coupling | Objective | None) -> Sampler:
    """The sampler with the choices that each part names in its `sampling`. A later part's win."""
    choices: dict[str, Any] = {}
    for part in parts:
        if part is not None:
            choices |= part.sampling
    if not choices:
        return sampler
    return replace(sampler, starts=()).changed(**choices)


def plain_sampler(sampler: Sampler) -> Sampler:
    """For another solver to step on, in place of one that takes too few steps for any other."""
    if not (sampler.solver.takes_long_steps or sampler.solver.passes_inputs):
        return sampler
    steps = max(sampler.steps, STEPS)
    return replace(sampler, solver=solvers.DPMpp2M(0.0), grid=grids.Geometric(), schedule=schedules.EDM(), steps=steps)
