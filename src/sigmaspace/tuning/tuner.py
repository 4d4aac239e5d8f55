"""Fitting a sampler to a sampling job, keeping whatever is slow to make in a cache."""

import math
from collections import UserDict
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.progress import Progress
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.tuning.effort import TuningEffort
from sigmaspace.tuning.search import LevelSearch, Spacing, untuned_rivals
from sigmaspace.tuning.teachers import TEACHER_SOLVER, Teachers, teacher_grid


class Baselines(NamedTuple):
    """What a tuning starts from.

    Attributes:
        default: the job's own sampler, on the range of noise levels that the teachers cover.
        rivals: the untuned samplers to beat.
        first_guess: for teachers that start at a low noise level, the noise levels to try first.
    """

    default: Sampler
    rivals: list[Sampler]
    first_guess: Spacing | None


def fit_sampler(job: SamplingJob, evals: int, calls: int, effort: TuningEffort, quiet: bool) -> TunedSampler:
    """The job's samples are the teachers. Within `evals`, the sampler makes so many `calls` of the denoiser."""
    default, rivals, first_guess = _baselines(job, calls)
    sigmas = teacher_grid(default.sigma_min, default.sigma_max)
    cache = JobCache.of("teachers", job, sigmas)
    with Progress("Teachers", quiet) as progress:
        teachers = Teachers(sigmas, _teacher_states(job, sigmas, cache, progress))

    codec = job.model.codec
    with Progress("Tuning", quiet) as progress:
        held_out = effort.teachers - effort.fitted
        total = effort.trials * effort.searched + effort.fitted + (1 + len(rivals)) * held_out
        search = LevelSearch(
            JobRunner(job, progress, total).samples,
            teachers,
            calls,
            effort.fitted,
            effort.searched,
            opening=first_guess is None,
            scores=SavedScores(cache),
            clamp=default.clamp,  # which decides whether the job clamps, whatever solver it is given
            first_guess=first_guess,
        )
        if codec.pretrained:  # which is slow, so the search compares states, and only its trial decodes them
            search.deliver_held_out = lambda y: codec.standardise(codec.decode(y))
        else:
            search.teachers = replace(teachers, deliver=lambda y: codec.encode(codec.decode(y)))
        outcome = search.outcome(effort.trials, rivals)

    report = {**outcome.report, "seed": job.seeds.seed, "first_held_out": job.seeds.numbers[effort.fitted]}
    return TunedSampler(replace(outcome.sampler, boost=default.boost), evals, job.purpose, report)


def _baselines(job: SamplingJob, calls: int) -> Baselines:
    plain = job.chosen
    if plain.starts:
        plain = plain.changed(evals=calls, solver="unipc-auto")
    low_start = plain.narrowed(keep_sigma_max=bool(job.guidance.wrappers))

    default = replace(job.chosen, starts=())
    first_guess = None
    # If the prior's draws at two noise levels are different samples, the teachers must begin where the budget does.
    if not job.model.prior.is_rescaled_noise and low_start.sigma_max < default.sigma_max:
        default = replace(default, sigma_max=low_start.sigma_max)
        first, last = low_start.sigmas[[min(1, calls - 1), -2]].tolist()
        first_guess = Spacing(math.log(first), math.log(last))

    rivals = untuned_rivals(default, calls)
    if low_start.sigma_max < plain.sigma_max:
        rivals.append(low_start)
    return Baselines(default, rivals, first_guess)


def _teacher_states(job: SamplingJob, sigmas: Tensor, cache: JobCache, progress: Progress) -> Tensor:
    """Return the states [noise levels, teachers, ...], which are solved and saved a batch at a time."""
    batches = []
    for rows in job.batches():
        name = f"{rows.start}-{rows.stop}"
        _, saved = cache.read(name)
        if saved:
            batches.append(saved["states"])
            continue
        states = job.final_states(rows, sigmas, TEACHER_SOLVER, trajectory=True).cpu()
        if not states.isfinite().all():
            raise InputError("The model's trajectories are not finite. Try --precision float32, or less guidance.")
        cache.put(name, {}, {"states": states}, at_once=True)
        progress.update(rows.stop / len(job.seeds))
        batches.append(states)
    return torch.cat(batches, dim=1)


@dataclass
class JobRunner:
    """Makes some of a job's samples with another solver, and counts them on a progress bar."""

    job: SamplingJob
    progress: Progress
    total_samples: int
    samples_done: int = 0

    def samples(self, solver: Solver, sigmas: Tensor, rows: slice) -> Tensor:
        bounded_rows = slice(*rows.indices(len(self.job.seeds)))
        samples = self.job.final_states(bounded_rows, sigmas, solver).cpu()
        self.samples_done += len(samples)
        self.progress.update(self.samples_done / self.total_samples)
        return samples


class SavedScores(UserDict[str, float]):
    """The scores of the trials, which are saved in the cache as they come."""

    def __init__(self, cache: JobCache) -> None:
        self.cache = cache
        self.data, _ = cache.read("trials")

    def __setitem__(self, key: str, score: float) -> None:
        self.data[key] = score
        self.cache.put("trials", self.data, {}, at_once=True)
