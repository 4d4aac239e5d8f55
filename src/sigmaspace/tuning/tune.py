"""`tune`: fit a sampler to a model, keeping whatever is slow to make in a cache."""

import math
import os
from collections import UserDict
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.devices import CPU, nominal_flops, require_memory
from sigmaspace.errors import InputError
from sigmaspace.files import not_ours
from sigmaspace.files.outputs import owned_file
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.solvers import Solver
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import accepts, only, with_defaults
from sigmaspace.options.inputs import inputs_of
from sigmaspace.options.sampling import JobOptions, TuneOptions
from sigmaspace.progress import Progress
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.sampling.noise import TORCH_SEEDS
from sigmaspace.sampling.sampler_choice import calls_within
from sigmaspace.sampling.stored_samplers import stored_path
from sigmaspace.store import tensorfile
from sigmaspace.text.prompts import require_text_to_decode
from sigmaspace.tuning import teachers as teaching
from sigmaspace.tuning.search import Search, require_sensible, untuned_rivals
from sigmaspace.tuning.teachers import Teachers

#: Nominal seconds at the speed of training, which sampling more than doubles.
TEACHING_SECONDS, SEARCH_SECONDS = 620, 300
MIN_TEACHERS, MAX_TEACHERS, MAX_TRIALS = 16, 1024, 40
#: Of all the teachers' states at one noise level: enough for a fit, and the most that memory is asked to hold.
ENOUGH_ELEMENTS, MAX_ELEMENTS = 2**19, 2**23
HELD_OUT_SHARE = 1 / 8
#: An autoencoder is slow, so the search compares latents, and only so many held-out samples are compared as pictures.
MAX_DECODED = 16
#: Far from the samples that people ask for.
FIRST_TEACHER = TORCH_SEEDS - 2**20


@accepts(TuneOptions, nfe="evals")
@torch.no_grad()
def tune(
    model: Model, evals: int, out: str | os.PathLike[str] | None = None, **options: Unpack[TuneOptions]
) -> TunedSampler:
    """Fit a sampler's noise levels and coefficients to a model's own ODE, for a small budget of evaluations.

    It needs no data, and leaves the weights alone. It learns from converged trajectories, the teachers.

    Args:
        model: the model to fit a sampler to.
        evals: the budget of function evaluations (NFE) for each sample. It is also named `nfe`.
        out: the file to write. By default it is stored with the model, where `sample(evals=...)` finds it.
    """
    model.require("denoising", "Tuning")
    options = with_defaults(TuneOptions, options)
    teachers, trials, quiet = options.get("teachers"), options.get("trials"), options["quiet"]
    require_sensible(evals, teachers, trials)
    require_text_to_decode(model, options)
    settings = only(JobOptions, options)
    probe, elements = SamplingJob(model, **settings), math.prod(model.codec.shape)
    calls = calls_within(evals, probe.guiding.passes)
    count = teachers or _teacher_count(_evaluations_a_second(probe), elements)
    size = 2 * 4 * (teaching.STEPS + 1) * count * elements  # in float32, and once more while they are joined
    require_memory(size, CPU, f"The trajectories of {count:,} teachers", "Lower --teachers.")
    settings["first"] = min(FIRST_TEACHER, TORCH_SEEDS - count)
    sampling = SamplingJob(model, count, **settings)
    # A later job could not tell a bare function from another of its name, so its sampler is only returned.
    path = Path(out) if out else stored_path(model, evals, sampling.purpose) if sampling.guiding.is_named else None
    # Tuning reads none of the model's stored samplers.
    inputs = [one for one in inputs_of(TuneOptions, options, model) if not _is_samplers_folder(one, model)]
    if not path:
        return replace(_fit(sampling, evals, calls, trials, quiet), inputs=inputs)
    if not out and path.is_file() and not tensorfile.is_ours(path):
        raise not_ours(path)
    with owned_file(path, options["overwrite"], inputs):
        result = replace(_fit(sampling, evals, calls, trials, quiet), path=path, inputs=inputs)
        result.save(path, overwrite=True)
    return result


def _is_samplers_folder(path: Path, model: Model) -> bool:
    return model.samplers is not None and path.resolve() == model.samplers.resolve()


def _fit(sampling: SamplingJob, evals: int, calls: int, trials: int | None, quiet: bool) -> TunedSampler:
    """The job's samples are the teachers. Within `evals`, the sampler makes so many `calls` of the denoiser."""
    model, count, rate = sampling.model, len(sampling.seeds), _evaluations_a_second(sampling)
    is_latent = isinstance(model.codec, Autoencoder)
    fitted = count - min(max(round(count * HELD_OUT_SHARE), 1), MAX_DECODED if is_latent else count)
    affordable = SEARCH_SECONDS * rate / calls - count  # passes of one trajectory
    searched = min(max(int(affordable / 12), 16), fitted)
    trials = trials or min(max(int(affordable / searched), 1), MAX_TRIALS)
    # Whether `sampling.integrate` clamps is up to its sampler, so all that is scored here follows that one.
    default, codec = sampling.chosen, model.codec
    plain = default.changed(evals=calls, solver="unipc-auto") if default.starts else default
    low_start = plain.narrowed(keep_sigma_max=bool(sampling.guiding.wrappers))
    # A mixture's draws at two noise levels are different samples, so its teachers begin where the budget does.
    from_mixture = isinstance(model.prior, MixturePrior) and low_start.sigma_max < default.sigma_max
    default = replace(default, starts=(), sigma_max=low_start.sigma_max if from_mixture else default.sigma_max)
    rivals = untuned_rivals(default, calls) + [low_start] * (low_start.sigma_max < plain.sigma_max)
    sigmas = teaching.grid(default.sigma_min, default.sigma_max)
    cache = JobCache.of("teachers", sampling, sigmas)
    with Progress("Teachers", quiet) as progress:
        states = _teacher_states(sampling, sigmas, cache, progress)
    with Progress("Tuning", quiet) as progress:
        done, work = 0, trials * searched + fitted + (1 + len(rivals)) * (count - fitted)

        def run(solver: Solver, grid: Tensor, rows: slice) -> Tensor:
            nonlocal done
            samples = sampling.integrate(slice(*rows.indices(count)), grid, solver).cpu()
            progress.update((done := done + len(samples)) / work)
            return samples

        converged = Teachers(sigmas, states, lambda y: y if is_latent else codec.encode(codec.decode(y)))
        guess = low_start.sigmas[[min(1, calls - 1), -2]].tolist() if from_mixture else None
        search = Search(run, converged, calls, fitted, searched, not from_mixture, Trials(cache), default.clamp, guess)
        search.delivered = (lambda y: codec.format.encode(codec.decode(y))) if is_latent else None
        outcome = search.outcome(trials, rivals)
    report = {**outcome.report, "seed": sampling.seeds.seed, "first_held_out": sampling.seeds.numbers[fitted]}
    return TunedSampler(replace(outcome.sampler, boost=default.boost), evals, sampling.purpose, report)


class Trials(UserDict[str, float]):
    """Scores that are saved as they come."""

    def __init__(self, cache: JobCache) -> None:
        self.cache, self.data = cache, cache.read("trials")[0]

    def __setitem__(self, key: str, score: float) -> None:
        self.data[key] = score
        self.cache.put("trials", self.data, {}, at_once=True)


def _evaluations_a_second(sampling: SamplingJob) -> float:
    """By count of operations, not by a timing, so that the result can be repeated."""
    model = sampling.model
    operations = model.cost() if isinstance(model.denoiser, Denoiser) else 1
    return nominal_flops(model.device, sampling.precision) / (operations * (2 if sampling.purpose["guidance"] else 1))


def _teacher_count(rate: float, elements: int) -> int:
    affordable = min(TEACHING_SECONDS * rate / teaching.STEPS, max(ENOUGH_ELEMENTS / elements, 64), MAX_TEACHERS)
    return max(min(max(int(affordable) // 8 * 8, MIN_TEACHERS), MAX_ELEMENTS // elements), 4)


def _teacher_states(sampling: SamplingJob, sigmas: Tensor, cache: JobCache, progress: Progress) -> Tensor:
    """[noise levels, teachers, ...], solved and saved a batch at a time."""
    parts = []
    for rows in sampling.batches():
        if not (saved := cache.read(name := f"{rows.start}-{rows.stop}")[1]):
            saved = {"states": sampling.integrate(rows, sigmas, teaching.SOLVER, trajectory=True).cpu()}
            if not saved["states"].isfinite().all():
                raise InputError("The model's trajectories are not finite. Try --precision float32, or less guidance.")
            cache.put(name, {}, saved, at_once=True)
            progress.update(rows.stop / len(sampling.seeds))
        parts.append(saved["states"])
    return torch.cat(parts, dim=1)
