"""`tune`: fit a sampler to a model, keeping whatever is slow to make in a cache."""

import hashlib
import json
import math
import os
from collections import UserDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sigmaspace.devices import nominal_flops
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, cache_folder, refuse_existing
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.solvers import Solver
from sigmaspace.models import tensorfile
from sigmaspace.models.model import Model
from sigmaspace.models.sampling import SEEDS, Sampling
from sigmaspace.models.tuned import TunedSampler, stored_path
from sigmaspace.networks.sizing import cost
from sigmaspace.progress import Progress
from sigmaspace.tuning import teachers as teaching
from sigmaspace.tuning.search import Search, require_sensible, untuned_rivals
from sigmaspace.tuning.teachers import Teachers

#: Nominal seconds at the speed of training, which sampling more than doubles.
TEACHING_SECONDS, SEARCH_SECONDS = 620, 300
FEWEST_TEACHERS, MOST_TEACHERS, MOST_TRIALS = 16, 1024, 40
#: Of all the teachers' states at one level: enough for a fit, and the most that memory is asked to hold.
ENOUGH_ELEMENTS, MOST_ELEMENTS = 2**19, 2**23
HELD_OUT_SHARE = 1 / 8
#: Far from the seeds that people sample with.
FIRST_SEED = SEEDS - 2**20


@torch.no_grad()
def tune(
    model: Model,
    evals: int,
    out: str | os.PathLike[str] | None = None,
    *,
    teachers: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> TunedSampler:
    """Fit the levels and coefficients of a sampler with `evals` evaluations to the model's own ODE.

    It is written to `out`, or else stored with a loaded model, where `sample(evals=...)` finds it.
    `teachers` converged trajectories are learnt from, and `trials` sets of levels are tried; both
    default to what takes a few minutes. The options are `sample`'s label, given, guidance, guide,
    interval, batch and precision.
    """
    require_sensible(evals, teachers, trials)
    probe = Sampling(model, **options)
    rate = _evaluations_a_second(probe)
    count = teachers or _teacher_count(rate, math.prod(model.codec.shape))
    sampling = Sampling(model, count, seed=(FIRST_SEED - seed * 2**16) % (SEEDS - count), **options)
    path = Path(out) if out else stored_path(model, evals, sampling.purpose)
    if path:
        refuse_existing(path, overwrite)
    fitted = count - max(round(count * HELD_OUT_SHARE), 1)
    affordable = SEARCH_SECONDS * rate / evals - count  # passes of one trajectory
    searched = min(max(int(affordable / 12), 16), fitted)
    trials = trials or min(max(int(affordable / searched), 1), MOST_TRIALS)
    rivals = untuned_rivals(model.sampler, evals)
    sigmas, cache = teaching.levels(model.sampler.sigma_min, model.sampler.sigma_max), _cache(sampling)
    with Progress("Teachers", quiet) as progress:
        converged = Teachers(sigmas, _teacher_states(sampling, sigmas, cache, progress), model.codec.clamp)
    with Progress("Tuning", quiet) as progress:
        done, work = 0, trials * searched + fitted + (1 + len(rivals)) * (count - fitted)

        def run(solver: Solver, levels: Tensor, rows: slice) -> Tensor:
            nonlocal done
            samples = sampling.solve(slice(*rows.indices(count)), levels, solver, converged.states[0, rows]).cpu()
            progress.update((done := done + len(samples)) / work)
            return samples

        outcome = Search(run, converged, evals, fitted, searched, tried=Trials(cache / "trials.json")).outcome(
            trials, rivals
        )
    result = TunedSampler(outcome.sampler, evals, sampling.purpose, outcome.report, path)
    if path:
        result.save(path, overwrite=True)
    return result


class Trials(UserDict[str, float]):
    """Scores that are written to a file as they come."""

    def __init__(self, file: Path) -> None:
        self.file, self.data = file, json.loads(file.read_bytes()) if file.exists() else {}

    def __setitem__(self, key: str, score: float) -> None:
        self.data[key] = score
        with atomic(self.file) as file:
            file.write(json.dumps(self.data).encode())


def _evaluations_a_second(sampling: Sampling) -> float:
    """By count of operations, not by a timing, so that the result can be repeated."""
    model = sampling.model
    operations = cost(model.denoiser, model.codec.shape) if isinstance(model.denoiser, Denoiser) else 1
    return nominal_flops(model.device, sampling.precision) / (operations * (2 if sampling.purpose["guidance"] else 1))


def _teacher_count(rate: float, elements: int) -> int:
    affordable = min(TEACHING_SECONDS * rate / teaching.STEPS, max(ENOUGH_ELEMENTS / elements, 64), MOST_TEACHERS)
    return max(min(max(int(affordable) // 8 * 8, FEWEST_TEACHERS), MOST_ELEMENTS // elements), 4)


def _cache(sampling: Sampling) -> Path:
    """A folder for all that shapes the teachers."""
    sampler = sampling.model.sampler
    identity = [sampling.purpose, sampling.identity, sampling.precision, sampler.sigma_min, sampler.sigma_max]
    return cache_folder() / "teachers" / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]


def _teacher_states(sampling: Sampling, sigmas: Tensor, cache: Path, progress: Progress) -> Tensor:
    """[levels, teachers, ...], solved and saved a batch at a time."""
    parts, count = [], len(sampling.seeds)
    for rows in sampling.batches():
        file = cache / f"{rows.start}-{rows.stop}.safetensors"
        try:
            parts.append(tensorfile.read(file, "teachers")[1]["states"])
        except (FileNotFoundError, InputError):
            parts.append(sampling.solve(rows, sigmas, teaching.SOLVER, trajectory=True).cpu())
            tensorfile.write(file, "teachers", {}, {"states": parts[-1]})
            progress.update(rows.stop / count)
    if not (states := torch.cat(parts, dim=1)).isfinite().all():
        raise InputError("The model's trajectories are not finite. Try float32 precision, or less guidance.")
    return states
