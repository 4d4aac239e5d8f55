"""A posterior sample's default method, and how its budget is divided between steps, backward passes and particles."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.resized import Resized, original_of
from sigmaspace.maths.tiling import recomputes

#: By default a sample takes about this many operations, within these counts of evaluations.
FLOPS_FOR_A_SAMPLE, FEWEST_EVALS, MOST_EVALS = 2e10, 48, 400
#: The methods that have no backward pass take these shares of that.
SHARES = {"wiener": 0.5, "denoising": 0.2}
#: MMPS takes this multiple of the cube root of its budget as steps, and spends the rest on backward passes.
STEPS_FOR_A_CUBE_ROOT = 4.2
PARTICLE_EVALS, PARTICLE_STEPS, FEWEST_FOR_A_BACKWARD_PASS = 4000, 32, 3
#: Vectors are cheap, and their statistics are what is wanted of them.
VECTOR_EVALS = 2000
#: Particles are close to exact for a Gaussian too, if few values are measured and each has so many evaluations.
MOST_MEASURED, EVALS_FOR_A_MEASURED_VALUE = 16, 50
#: In inpainting the modes matter most, so particles serve examples of up to this many values, from this budget.
MOST_INPAINTED, FEWEST_EVALS_TO_INPAINT = 256, 200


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
    return round(int(min(max(FLOPS_FOR_A_SAMPLE / cost, FEWEST_EVALS), MOST_EVALS)) * SHARES.get(method, 1))


def for_restoring(model: BaseModel, options: Mapping[str, Any], measured: int) -> dict[str, Any]:
    """The options, with particles as their method if these can be afforded for so many `measured` values."""
    if measured > MOST_MEASURED or not _is_left_open(options):
        return dict(options)
    evals = options.get("evals") or (VECTOR_EVALS if len(model.codec.shape) == 1 else default_evals(model, "mmps"))
    affords = evals >= EVALS_FOR_A_MEASURED_VALUE * max(measured, FEWEST_FOR_A_BACKWARD_PASS)
    return {**options, "method": "particles", "evals": evals} if affords else dict(options)


def for_inpainting(model: BaseModel, options: Mapping[str, Any]) -> dict[str, Any]:
    is_vector = len(model.codec.shape) == 1
    evals = options.get("evals", VECTOR_EVALS if is_vector else PARTICLE_EVALS)
    suits = (is_vector or math.prod(model.codec.shape) <= MOST_INPAINTED) and evals >= FEWEST_EVALS_TO_INPAINT
    return {**options, "method": "particles", "evals": evals} if suits and _is_left_open(options) else dict(options)


def _is_left_open(options: Mapping[str, Any]) -> bool:
    return not options.keys() & {"method", "solver", "eta", "s_churn", "steps"}


def effort_for(model: BaseModel, method: str, evals: int, calls: int | None) -> Effort:
    """The most that each of the solver's `calls` can have of a budget. Their number may be left to it."""
    shape, tile = model.codec.shape, original_of(model).codec.shape[1:]
    cost = 2 if isinstance(model, Resized) and recomputes(shape, tile) else 1
    if method == "mmps":
        each = evals // (calls or round(STEPS_FOR_A_CUBE_ROOT * evals ** (1 / 3)))
        return Effort(1, max(each - 1, 0) // cost, cost)
    if method == "particles":
        each = evals // (calls or min(PARTICLE_STEPS, math.isqrt(2 * evals)))
        backward = int(each >= FEWEST_FOR_A_BACKWARD_PASS * (1 + cost))
        return Effort(max(each // (1 + backward * cost), 1), backward, cost)
    return Effort(1, int(method == "dps"), cost)
