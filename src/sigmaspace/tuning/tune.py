"""`tune`: fit a sampler to a model, and store it where sampling will find it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch

from sigmaspace.files import not_ours
from sigmaspace.files.outputs import owned_file
from sigmaspace.model.base import BaseModel
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import accepts, only, with_defaults
from sigmaspace.options.sampling import JobOptions, TuneOptions
from sigmaspace.reading.for_sampling import read_inputs
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.noise import TORCH_SEEDS
from sigmaspace.sampling.sampler_choice import calls_within
from sigmaspace.sampling.stored_samplers import stored_path
from sigmaspace.store import tensorfile
from sigmaspace.text.prompts import require_text_to_decode
from sigmaspace.tuning.effort import plan_effort
from sigmaspace.tuning.search import require_sensible
from sigmaspace.tuning.teachers import FIRST_TEACHER
from sigmaspace.tuning.tuner import fit_sampler


@accepts(TuneOptions, nfe="evals")
@torch.no_grad()
def tune(
    model: BaseModel, evals: int, out: str | os.PathLike[str] | None = None, **options: Unpack[TuneOptions]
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
    require_sensible(evals, options.get("teachers"), options.get("trials"))
    require_text_to_decode(model, options)

    job_options = read_inputs(model, only(JobOptions, options))
    probe = SamplingJob(model, **job_options)
    calls = calls_within(evals, probe.guidance.passes)
    effort = plan_effort(probe, calls, options.get("teachers"), options.get("trials"))
    job_options["first"] = min(FIRST_TEACHER, TORCH_SEEDS - effort.teachers)
    job = SamplingJob(model, effort.teachers, **job_options)

    # Tuning reads none of the model's stored samplers, so it may replace one.
    inputs = [path for path in inputs_of(TuneOptions, options, model) if not _is_samplers_folder(path, model)]
    path = Path(out) if out else _default_path(job, evals)
    if path is None:
        return replace(fit_sampler(job, evals, calls, effort, options["quiet"]), inputs=inputs)
    with owned_file(path, options["overwrite"], inputs):
        tuned = replace(fit_sampler(job, evals, calls, effort, options["quiet"]), path=path, inputs=inputs)
        tuned.save(path, overwrite=True)
    return tuned


def _default_path(job: SamplingJob, evals: int) -> Path | None:
    """Return where the model keeps a sampler for this purpose, or None if it cannot keep one."""
    if not job.guidance.is_named:  # a later job could not tell this guidance function from another of its name
        return None
    path = stored_path(job.model, evals, job.purpose)
    if path and path.is_file() and not tensorfile.is_ours(path):
        raise not_ours(path)
    return path


def _is_samplers_folder(path: Path, model: BaseModel) -> bool:
    return model.samplers_folder is not None and path.resolve() == model.samplers_folder.resolve()
