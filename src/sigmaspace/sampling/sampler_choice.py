"""Which sampler a job uses: a tuned one that fits it, or else the model's own with the user's changes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.maths.capabilities import name_and_options
from sigmaspace.maths.schedules import Learned
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.base import BaseModel
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import flag_for, only
from sigmaspace.options.sampling import JobOptions, SolverOptions
from sigmaspace.recipes.default_samplers import plain_sampler
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create
from sigmaspace.sampling.guidance_stack import GuidanceStack
from sigmaspace.sampling.stored_samplers import first_that_fits, stored_for


class ChosenSampler(NamedTuple):
    """A sampler, and the tuned one that it came from, if any."""

    sampler: Sampler
    tuned: TunedSampler | None = None


def choose_sampler(
    model: BaseModel, options: JobOptions, guidance: GuidanceStack, purpose: Callable[[], Mapping[str, Any]]
) -> ChosenSampler:
    """`purpose` says what a tuned sampler must be fitted for."""
    if not model.can("denoising"):
        return ChosenSampler(_fixed_sampler(model, options))

    evals = options.get("evals")
    given = options.get("sampler")
    candidates = []
    if given is not None and not isinstance(given, Sampler):
        candidates = [_given_tuned_sampler(options)]
        evals = candidates[0].evals
    elif evals and options.get("tuned") and given is None and not _names_of_changes(options):
        candidates = stored_for(model, evals)
    if candidates:
        tuned = first_that_fits(candidates, purpose())
        if tuned:
            return ChosenSampler(tuned.sampler, tuned)

    base = _base_sampler(model, options)
    leaves_solver_open = not any(options.get(name) for name in ("solver", "sampler", "paper"))
    if guidance.is_active and (base.solver.jumps or base.solver.takes_long_steps) and leaves_solver_open:
        base = plain_sampler(base)
    calls = calls_within(evals, guidance.passes) if evals else evals
    sampler = _changed(model, base, options, calls)
    if guidance.is_active and sampler.solver.jumps:
        raise InputError(
            f"The solver {name_and_options(sampler.solver)} jumps over the noise levels at which guidance acts. Take "
            "another, or leave the choice to the default."
        )
    return ChosenSampler(sampler)


def require_suited(model: BaseModel, solver: Solver) -> None:
    """Refuse a solver that would give this model wrong samples."""
    if solver.stochastic:
        model.require("fresh noise", "A stochastic solver", "Take a deterministic one, or --eta 0.")
    objective = model.objective
    if solver.passes_inputs and objective is not None and not objective.extra_inputs(model.codec.shape):
        raise InputError(
            f"The solver {name_and_options(solver)} passes the network inputs that this model was not trained with. "
            "Take another."
        )


def calls_within(evals: int, passes: int) -> int:
    """The calls of a guided denoiser that a budget pays for, at so many `passes` each."""
    if 0 < evals < passes:
        raise InputError(f"With this guidance a step costs {passes} function evaluations. Raise --evals.")
    return evals // passes


def _names_of_changes(options: JobOptions) -> list[str]:
    """The options that depart from the model's own sampler."""
    names = list(only(SolverOptions, options))
    if options.get("paper"):
        names.append("paper")
    return sorted(names)


def _fixed_sampler(model: BaseModel, options: JobOptions) -> Sampler:
    """For a network that works only at its own sampler's noise levels. The options can only drop a step, or clamp."""
    max_steps = model.sampler.steps
    refused = set(_names_of_changes(options)) - {"steps", "clamp"}
    if options.get("sampler") is not None:
        refused.add("sampler")
    if refused:
        model.require("denoising", "Another sampler", f"Or remove {', '.join(map(flag_for, sorted(refused)))}.")
    steps = options.get("steps")
    if steps is not None and steps > max_steps:
        model.require("denoising", f"Taking {steps} steps", "Or lower --steps.")
    evals = options.get("evals")
    calls = min(evals, max_steps) if evals else evals
    return _changed(model, model.sampler, options, calls)


def _given_tuned_sampler(options: JobOptions) -> TunedSampler:
    ignored = _names_of_changes(options)
    if ignored:
        raise InputError(f"A tuned sampler makes every choice itself. Remove {', '.join(ignored)}.")
    given: Any = options["sampler"]
    if isinstance(given, TunedSampler):
        tuned = given
    else:
        tuned = TunedSampler.load(given)
    evals = options.get("evals")
    if evals and tuned.evals > evals:
        raise InputError(f"The sampler was tuned for {tuned.evals} evaluations, which is over {evals}.")
    return tuned


def _base_sampler(model: BaseModel, options: JobOptions) -> Sampler:
    given = options.get("sampler")
    if isinstance(given, Sampler):
        if options.get("paper"):
            raise InputError("Give sampler or paper, not both.")
        return given
    if not options.get("paper"):
        changes_solver = any(options.get(name) is not None for name in ("solver", "eta", "s_churn"))
        return plain_sampler(model.sampler) if changes_solver and not _passes_inputs(options) else model.sampler
    if model.paper_sampler is None:
        raise InputError("This model follows no recipe, so it has no paper's sampler. Name a solver and a grid.")
    return model.paper_sampler


def _passes_inputs(options: JobOptions) -> bool:
    solver = options.get("solver")
    return solver is not None and create("solver", solver).passes_inputs


def _changed(model: BaseModel, base: Sampler, options: JobOptions, calls: int | None) -> Sampler:
    changes: dict[str, Any] = dict(only(SolverOptions, options))
    if changes.get("clamp") and not model.codec.bounded:
        raise InputError("This model's data has no bounds to clamp to. Remove --clamp, or train with --bounds.")
    if changes.get("schedule") == "learned":
        if not isinstance(model.schedule, Learned):
            raise InputError("This model has no learned schedule. Name another, or train with the vdm recipe.")
        changes["schedule"] = model.schedule
    sampler = base.changed(evals=calls, **changes)
    return replace(sampler, clamp=sampler.clamp and model.codec.bounded)
