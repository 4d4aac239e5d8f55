"""How a posterior sample's budget is divided between a scout, steps, backward passes and particles."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sigmaspace.model.base import BaseModel

#: By default a sample takes about this many operations, within these counts of evaluations.
FLOPS_FOR_A_SAMPLE = 2e10
MIN_EVALS = 48
MAX_EVALS = 400
#: The methods that have no backward pass take these shares of that.
SHARES = {"wiener": 0.5, "denoising": 0.2}
#: MMPS takes this multiple of the cube root of its budget as steps, and spends the rest on backward passes.
STEPS_FOR_A_CUBE_ROOT = 4.2

#: The default budget of the method "particles", and the most steps that particles take.
PARTICLE_EVALS = 4000
PARTICLE_STEPS = 32
#: Particles take backward passes only if a step can pay for this many particles that do.
MIN_FOR_A_BACKWARD_PASS = 3

#: By default a sample that has modes to choose from takes this multiple of MMPS's budget. A vector takes half of that.
MULTIPLE_FOR_MODES = 10
#: A scout takes at most this share of a budget that is given.
SCOUT_SHARE = 1 / 8
#: With no budget, it takes at most this share on top of MMPS's default.
SCOUT_SHARE_BY_DEFAULT = 1 / 2
#: A smaller budget than this has no room for a scout and particles.
MIN_EVALS_FOR_MODES = 150

#: Particles are close to exact for a Gaussian too, given so many evaluations for each measured value. A scout would
#: then only save time, and a budget below `SMALL_BUDGET` is better spent without one.
EVALS_FOR_A_MEASURED_VALUE = 50
SMALL_BUDGET = 1000


class Effort(NamedTuple):
    """The work in one call of the denoiser by the solver. Each backward pass costs `backward_cost` evaluations."""

    particles: int
    backward_passes: int
    backward_cost: int

    @property
    def evaluations(self) -> int:
        return self.particles * (1 + self.backward_passes * self.backward_cost)


class ModeBudget(NamedTuple):
    """The evaluations of a sample that has modes to choose from, and the most of those that its scout may take."""

    total: int
    scout: int


def default_evals(model: BaseModel, method: str) -> int:
    """Only a network's operations can be counted. Any other denoiser is taken to be cheap."""
    if method == "particles":
        return PARTICLE_EVALS
    cost = model.cost() if model.original.has_network else 1.0
    evals = int(min(max(FLOPS_FOR_A_SAMPLE / cost, MIN_EVALS), MAX_EVALS))
    return round(evals * SHARES.get(method, 1))


def is_left_open(options: Mapping[str, Any]) -> bool:
    """Whether the method and its steps are the job's to choose."""
    return all(options.get(name) is None for name in ("method", "solver", "eta", "s_churn", "steps"))


def mode_budget(model: BaseModel, evals: int | None) -> ModeBudget:
    if evals:
        return ModeBudget(evals, int(SCOUT_SHARE * evals))
    usual = default_evals(model, "mmps")
    if len(model.codec.shape) == 1:
        multiple = MULTIPLE_FOR_MODES // 2
    else:
        multiple = MULTIPLE_FOR_MODES
    return ModeBudget(multiple * usual, int(SCOUT_SHARE_BY_DEFAULT * usual))


def preferring_particles(options: Mapping[str, Any], measured: int) -> dict[str, Any]:
    """The options, with particles as their method if a small budget suits them for so many `measured` values."""
    min_evals = EVALS_FOR_A_MEASURED_VALUE * max(measured, MIN_FOR_A_BACKWARD_PASS)
    if is_left_open(options) and min_evals <= (options.get("evals") or 0) < SMALL_BUDGET:
        return {**options, "method": "particles"}
    return dict(options)


def effort_for(model: BaseModel, method: str, evals: int, calls: int | None) -> Effort:
    """The most that each of the solver's `calls` can have of a budget. With None, the method chooses how many."""
    cost = model.backward_cost
    if method == "mmps":
        per_call = evals // (calls or round(STEPS_FOR_A_CUBE_ROOT * evals ** (1 / 3)))
        return Effort(1, max(per_call - 1, 0) // cost, cost)
    if method == "particles":
        per_call = evals // (calls or particle_steps(evals))
        backward_passes = int(per_call >= MIN_FOR_A_BACKWARD_PASS * (1 + cost))
        return Effort(max(per_call // (1 + backward_passes * cost), 1), backward_passes, cost)
    return Effort(1, int(method == "dps"), cost)


def particle_steps(evals: int) -> int:
    return min(PARTICLE_STEPS, math.isqrt(2 * evals))
