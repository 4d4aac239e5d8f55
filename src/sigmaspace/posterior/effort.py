"""How a posterior sample's budget is divided between a scout, steps, backward passes and particles."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sigmaspace.arrays.resized import Resized, original_of
from sigmaspace.arrays.tiling import recomputes
from sigmaspace.model.base import BaseModel

#: By default a sample takes about this many operations, within these counts of evaluations.
FLOPS_FOR_A_SAMPLE, MIN_EVALS, MAX_EVALS = 2e10, 48, 400
#: The methods that have no backward pass take these shares of that.
SHARES = {"wiener": 0.5, "denoising": 0.2}
#: MMPS takes this multiple of the cube root of its budget as steps, and spends the rest on backward passes.
STEPS_FOR_A_CUBE_ROOT = 4.2
PARTICLE_EVALS, PARTICLE_STEPS, MIN_FOR_A_BACKWARD_PASS = 4000, 32, 3
#: By default a sample that has modes to choose from takes this multiple of MMPS's budget. A vector takes half of that.
MULTIPLE_FOR_MODES = 10
#: A scout takes at most this share of a budget that is given, or this share on top of MMPS's default.
SCOUT_SHARE, SCOUT_SHARE_BY_DEFAULT = 1 / 8, 1 / 2
#: A smaller budget than this has no room for a scout and particles.
MIN_EVALS_FOR_MODES = 150
#: Particles are close to exact for a Gaussian too, given so many evaluations for each measured value. A scout would
#: then only save time, and a small budget is better spent without one.
EVALS_FOR_A_MEASURED_VALUE, SMALL_BUDGET = 50, 1000


class Effort(NamedTuple):
    """What a solver's one call takes. Each backward pass costs `backward_cost` evaluations."""

    particles: int
    backward_passes: int
    backward_cost: int

    @property
    def evaluations(self) -> int:
        return self.particles * (1 + self.backward_passes * self.backward_cost)


def default_evals(model: BaseModel, method: str) -> int:
    """Only a network's operations can be counted. Any other denoiser is taken to be cheap."""
    if method == "particles":
        return PARTICLE_EVALS
    cost = model.cost() if hasattr(original_of(model).denoiser, "network") else 1.0
    return round(int(min(max(FLOPS_FOR_A_SAMPLE / cost, MIN_EVALS), MAX_EVALS)) * SHARES.get(method, 1))


def is_left_open(options: Mapping[str, Any]) -> bool:
    """Whether the method and its steps are the job's to choose."""
    return all(options.get(name) is None for name in ("method", "solver", "eta", "s_churn", "steps"))


def evals_for_modes(model: BaseModel, evals: int | None) -> tuple[int, int]:
    """The budget of a sample that has modes to choose from, and the most of it that a scout may take to find out."""
    if evals:
        return evals, int(SCOUT_SHARE * evals)
    usual = default_evals(model, "mmps")
    multiple = MULTIPLE_FOR_MODES // 2 if len(model.codec.shape) == 1 else MULTIPLE_FOR_MODES
    return multiple * usual, int(SCOUT_SHARE_BY_DEFAULT * usual)


def for_restoring(model: BaseModel, options: Mapping[str, Any], measured: int) -> dict[str, Any]:
    """The options, with particles as their method if a small budget suits them for so many `measured` values."""
    least = EVALS_FOR_A_MEASURED_VALUE * max(measured, MIN_FOR_A_BACKWARD_PASS)
    suits = is_left_open(options) and least <= (options.get("evals") or 0) < SMALL_BUDGET
    return {**options, "method": "particles"} if suits else dict(options)


def effort_for(model: BaseModel, method: str, evals: int, calls: int | None) -> Effort:
    """The most that each of the solver's `calls` can have of a budget. Their number may be left to it."""
    shape, tile = model.codec.shape, original_of(model).codec.shape[1:]
    cost = 2 if isinstance(model, Resized) and recomputes(shape, tile) else 1
    if method == "mmps":
        each = evals // (calls or round(STEPS_FOR_A_CUBE_ROOT * evals ** (1 / 3)))
        return Effort(1, max(each - 1, 0) // cost, cost)
    if method == "particles":
        each = evals // (calls or particle_steps(evals))
        backward = int(each >= MIN_FOR_A_BACKWARD_PASS * (1 + cost))
        return Effort(max(each // (1 + backward * cost), 1), backward, cost)
    return Effort(1, int(method == "dps"), cost)


def particle_steps(evals: int) -> int:
    return min(PARTICLE_STEPS, math.isqrt(2 * evals))
