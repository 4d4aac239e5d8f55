"""Which sampler a job uses: a tuned one that fits it, or else the model's own with the user's changes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.maths.schedules import Learned
from sigmaspace.model.base import BaseModel
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import flag_for, only
from sigmaspace.options.sampling import JobOptions, SamplerOptions
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.sampling.stored_samplers import first_that_fits, stored_for


def choose_sampler(
    model: BaseModel, options: JobOptions, passes: int, purpose: Callable[[], Mapping[str, Any]]
) -> tuple[Sampler, TunedSampler | None]:
    """Each call of the denoiser costs `passes` evaluations. `purpose` says what a tuned sampler must be fitted for."""
    changes: dict[str, Any] = dict(only(SamplerOptions, options))
    given, use_tuned, paper, _ = (changes.pop(name, None) for name in ("sampler", "tuned", "paper", "noise"))
    evals, candidates = options.get("evals"), []
    if not model.can("denoising"):
        return _of_distilled(model, evals, changes | ({} if given is None else {"sampler": given}), paper), None
    if given is None and use_tuned and evals and not changes and not paper:
        candidates = stored_for(model, evals)
    elif given is not None and not isinstance(given, Sampler):
        if ignored := sorted([*changes, *["paper"] * paper]):
            raise InputError(f"A tuned sampler makes every choice itself. Remove {', '.join(ignored)}.")
        candidates = [given if isinstance(given, TunedSampler) else TunedSampler.load(given)]
        if candidates[0].evals > (evals or math.inf):
            raise InputError(f"The sampler was tuned for {candidates[0].evals} evaluations, which is over {evals}.")
        evals = candidates[0].evals
    if candidates and (tuned := first_that_fits(candidates, purpose())):
        return tuned.sampler, tuned
    if paper and isinstance(given, Sampler):
        raise InputError("Give sampler or paper, not both.")
    base = given if isinstance(given, Sampler) else model.paper_sampler if paper else model.sampler
    if base is None:
        raise InputError("This model follows no recipe, so it has no paper's sampler. Name a solver and a grid.")
    return _changed(model, base, {**changes, "evals": evals and calls_within(evals, passes)}), None


def _of_distilled(model: BaseModel, evals: int | None, changes: dict[str, Any], paper: bool) -> Sampler:
    """It has learnt only its own noise levels."""
    most = model.sampler.steps
    if refused := sorted({*changes, *["paper"] * paper} - {"steps", "clamp"}):
        raise InputError(f"A distilled model has a sampler of its own. Remove {', '.join(map(flag_for, refused))}.")
    if changes.get("steps", most) > most:
        raise InputError(f"A distilled model takes one step or two, not {changes['steps']}. Lower --steps.")
    return _changed(model, model.sampler, {**changes, "evals": evals and min(evals, most)})


def calls_within(evals: int, passes: int) -> int:
    if 0 < evals < passes:
        raise InputError(f"With this guidance a step costs {passes} function evaluations. Raise --evals.")
    return evals // passes


def _changed(model: BaseModel, base: Sampler, changes: dict[str, Any]) -> Sampler:
    if changes.get("clamp") and not model.codec.bounded:
        raise InputError("This model's data has no bounds to clamp to. Remove --clamp, or train with --bounds.")
    if changes.get("schedule") == "learned":
        if not isinstance(model.schedule, Learned):
            raise InputError("This model has no learned schedule. Name another, or train with the vdm recipe.")
        changes["schedule"] = model.schedule
    sampler = base.changed(**changes)
    return replace(sampler, clamp=sampler.clamp and model.codec.bounded)
