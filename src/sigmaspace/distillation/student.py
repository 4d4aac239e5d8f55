"""Making a model ready to be distilled: its prior, the paths that it learns, and its sampler."""

import math
from dataclasses import replace

import torch

from sigmaspace.data.source import ArraySource, Source
from sigmaspace.distillation.no_data import NoData
from sigmaspace.distillation.objective import Distillation
from sigmaspace.errors import InputError, notify
from sigmaspace.maths import grids, solvers
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.mixture import budget
from sigmaspace.mixture.calibration import FIRST_SAMPLE, Calibrator, can_be_calibrated
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.networks.pyramid import pyramid_in
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.training.task import Task

#: The teacher takes these steps in a budget of this many forward passes, and twice as many for 16 times the budget.
TEACHER_STEPS = 6
REFERENCE_PASSES = 1e6
MIN_TEACHER_STEPS = 3
MAX_TEACHER_STEPS = 16
#: A budget in steps is taken to hold at least this many forward passes for each.
MIN_PASSES_PER_STEP = 48

#: Without data, a prior is fitted to the teacher's samples, which take this share of the budget.
SHARE_FOR_SAMPLES = 0.15
EVALS_PER_SAMPLE = 8
MIN_SAMPLES = 16
MAX_SAMPLE_ELEMENTS = 2**26
SHARE_FOR_STARTS = 0.02


def prepare(model: BaseModel, objective: Distillation, task: Task, is_coupled: bool) -> None:
    """Turn the model into a student, in place.

    Its paths begin from a mixture, at the noise level that suits the teacher's steps. If the teacher `is_coupled`
    its paths pass through no such mixture, and begin from noise.
    """
    passes = max(task.compute.flops / model.cost(), MIN_PASSES_PER_STEP * (task.compute.budget.steps or 0))
    if model.guidance is not None:
        notify("The model's default guidance is left out of the distilled model.")
        model.guidance = None

    teacher = replace(model.sampler, solver=solvers.UniPC(), grid=grids.Geometric(), steps=20)
    if can_be_calibrated(model):
        if not isinstance(task.training, NoData) and not model.conditioners.from_data:
            notify("This model has a mixture of its own and no conditions, so the data adds nothing to its teaching.")
    elif not is_coupled:
        teacher = _starting_from_a_mixture(model, teacher, task, passes)

    steps = objective.teacher_steps or _teacher_steps(passes)
    objective = objective.completed(teacher.changed(steps=steps).narrowed())
    _require_valid_range(model, objective)
    model.objective = objective
    model.saved_sampler = objective.sampler
    model.saved_paper_sampler = None
    pyramid = pyramid_in(model.denoiser)
    if pyramid and pyramid.switches:
        pyramid.set_cascade(True)


def _teacher_steps(passes: float) -> int:
    steps = round(TEACHER_STEPS * (passes / REFERENCE_PASSES) ** 0.25)
    return min(max(steps, MIN_TEACHER_STEPS), MAX_TEACHER_STEPS)


def _starting_from_a_mixture(model: BaseModel, teacher: Sampler, task: Task, passes: float) -> Sampler:
    """Give the model a mixture as its prior, and return the teacher's sampler with the starts that suit it."""
    if isinstance(task.training, NoData):
        task = replace(task, training=_own_samples(model, task.training, task.compute.precision, passes))
    if not isinstance(model.prior, MixturePrior):
        prior = MixturePrior(sigma_data=model.sigma_data, sigma_max=teacher.sigma_max)
        prior = budget.within_budget(prior, task, model.cost())
        model.prior = budget.fit(prior, task).to(model.device)
    calibrator = Calibrator(model, task.compute.precision, SHARE_FOR_STARTS * passes)
    return replace(teacher, starts=calibrator.starts(task.training, replace(teacher, starts=())))


def _own_samples(model: BaseModel, source: NoData, precision: str, passes: float) -> Source:
    affordable = SHARE_FOR_SAMPLES * passes / EVALS_PER_SAMPLE
    storable = MAX_SAMPLE_ELEMENTS / math.prod(model.codec.shape)
    count = int(max(min(affordable, storable, budget.MAX_EXAMPLES), MIN_SAMPLES))
    drawn = source.head(count)
    solver = None if model.sampler.solver.cost == 1 else "unipc"
    job = SamplingJob(
        model,
        count,
        Conditioning(model, dict(drawn.condition)),
        evals=EVALS_PER_SAMPLE,
        solver=solver,
        first=FIRST_SAMPLE,
        precision=precision,
        tuned=False,
    )
    batch_codec = model.codec.for_batches
    if batch_codec is model.codec:
        samples = job.samples().run()
    else:  # a source gives latents, so decoding them all the way would be wasted
        samples = batch_codec.decode(torch.cat([job.final_states(rows) for rows in job.batches()]))
    return ArraySource.of_batch(drawn._replace(y=samples))


def _require_valid_range(model: BaseModel, objective: Distillation) -> None:
    low, high = sigma_range_of(model.denoiser)
    if not 0.999 * low <= objective.sigmas[-2] < objective.sigmas[0] <= 1.001 * high:
        raise InputError(
            f"This model is valid from sigma {high:.4g} to {low:.4g}. Give a --sigma-max well within that."
        )
