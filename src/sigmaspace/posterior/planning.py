"""A posterior job's choices: its method, its sampler, and how it spends its budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sigmaspace.errors import InputError, require_at_most, require_positive
from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.maths.solvers.exponential import ExactStep
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for, only
from sigmaspace.options.sampling import GuidanceOptions
from sigmaspace.posterior.effort import (
    MIN_EVALS_FOR_MODES,
    Effort,
    default_evals,
    effort_for,
    is_left_open,
    mode_budget,
)
from sigmaspace.posterior.modes import scout_calls, scout_levels
from sigmaspace.recipes.grids import Posterior
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.sampling.guidance_stack import GuidanceStack
from sigmaspace.sampling.sampler_choice import calls_within

#: The least noise that a measurement is taken to have, in the model's space. float32 could resolve no less.
MIN_NOISE = 1e-3
#: With steps but no budget, each call has at least this many evaluations, which pay for a backward pass.
MIN_EVALS_FOR_A_CALL = 3


class SearchBudget(NamedTuple):
    """The most `calls` of the guided denoiser for a sample that has modes, and the noise `levels` of its scout."""

    calls: int
    levels: int


@dataclass(frozen=True)
class PosteriorPlan:
    """What a `PosteriorJob` does, decided from its options alone.

    Attributes:
        is_default: whether the user left the method and its steps open.
        search: the budget of a search for modes, if there is to be one.
        job_options: the options of the sampling job underneath.
    """

    method: str
    is_default: bool
    effort: Effort
    search: SearchBudget | None
    job_options: dict[str, Any]


def plan_posterior(model: BaseModel, options: Mapping[str, Any], noise_level: float) -> PosteriorPlan:
    _refuse_unused(options)
    method = _method(model, options, noise_level)
    sampler = _base_sampler(model, method, noise_level)
    passes = GuidanceStack.of(model, only(GuidanceOptions, options)).passes
    is_default = method == "mmps" and is_left_open(options)

    search = None
    if is_default:
        search = _search_budget(model, sampler, options.get("evals"), passes)
    if search and options.get("evals"):  # the scout is paid for whatever it finds
        options = {**options, "evals": options["evals"] - scout_calls(search.levels) * passes}
    effort, evals = _divide_budget(model, method, sampler, options, passes)

    job_options = {**options, "sampler": sampler, "evals": evals}
    if effort.backward_passes:
        _refuse_speed_ups(method, options)
        job_options |= {"compile": False, "cuda_graphs": False, "gradients": True}
    return PosteriorPlan(method, is_default, effort, search, job_options)


def _method(model: BaseModel, options: Mapping[str, Any], noise_level: float) -> str:
    """A measurement that is a state of the forward process needs no approximation, and is only denoised."""
    method = options.get("method", "mmps")
    low, high = sigma_range_of(model.denoiser)
    is_a_state = max(2 * low, MIN_NOISE) < noise_level <= high and not options.keys() & {"sigma_max", "grid"}
    if is_a_state and method in ("mmps", "wiener"):
        return "denoising"
    return method


def _base_sampler(model: BaseModel, method: str, noise_level: float) -> Sampler:
    """The sampler that the user's options then change. Its steps are yet to be set."""
    low, _ = sigma_range_of(model.denoiser)
    own = model.sampler
    sigma_min = max(low, own.sigma_min / 2)
    sampler = Sampler(solvers.DPMpp2M(1.0), Posterior(), schedules.EDM(), sigma_min, own.sigma_max, 1, clamp=True)
    if method == "denoising":
        sigma_min = max(low, min(own.sigma_min, noise_level / 8))
        return sampler.changed(grid=grids.Geometric(), sigma_min=sigma_min, sigma_max=noise_level)
    if method == "dps":
        return sampler.changed(solver=solvers.DDPM(), grid=grids.VP(), clamp=False)
    return sampler


def _search_budget(model: BaseModel, sampler: Sampler, evals: int | None, passes: int) -> SearchBudget | None:
    budget = mode_budget(model, evals)
    calls = budget.total // passes
    if calls < MIN_EVALS_FOR_MODES:
        return None
    return SearchBudget(calls, scout_levels(budget.scout // passes, sampler.sigma_min, sampler.sigma_max))


def _divide_budget(
    model: BaseModel, method: str, sampler: Sampler, options: Mapping[str, Any], passes: int
) -> tuple[Effort, int | None]:
    """The effort in a call, and the `evals` that the sampling job is left with, unless it has steps or is adaptive."""
    evals = options.get("evals")
    steps = options.get("steps")
    require_positive(evals=evals, steps=steps)
    require_at_most(grids.MAX_STEPS, evals=evals, steps=steps)
    solver = sampler.changed(**{name: options.get(name) for name in ("solver", "eta", "s_churn")}).solver
    if method == "particles" and not (isinstance(solver, ExactStep) and solver.stochastic):
        raise InputError("Particles need fresh noise at each step. Use ddpm or dpmpp-2m, with an eta above 0.")

    calls = steps * (solver.cost or 1) if steps else None
    allowed = calls_within(evals or default_evals(model, method), passes)
    if calls and not evals:
        allowed = max(allowed, MIN_EVALS_FOR_A_CALL * calls)
    effort = effort_for(model, method, allowed, calls)
    needed = (calls or 1) * effort.evaluations * passes
    if evals and evals < needed:
        raise InputError(f"This needs at least {needed} function evaluations. Raise --evals.")

    is_adaptive = solver.cost is None and not evals
    if steps or is_adaptive:
        return effort, None
    return effort, allowed // effort.evaluations * passes


def _refuse_unused(options: Mapping[str, Any]) -> None:
    unused = [flag_for(name) for name in ("paper", "sampler") if options.get(name)]
    if unused:
        raise InputError(f"A posterior has a sampler of its own. Remove {', '.join(unused)}, and set --evals.")
    if "step_size" in options and options.get("method") != "dps":
        raise InputError("Only DPS has a step size. Remove --step-size, or add --method dps.")


def _refuse_speed_ups(method: str, options: Mapping[str, Any]) -> None:
    for name in ("compile", "cuda_graphs"):
        if options.get(name):
            raise InputError(
                f"The method {method} differentiates the network, so it cannot use {flag_for(name)}. "
                "Remove that, or pass --method wiener."
            )
