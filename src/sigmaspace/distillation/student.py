"""Making a model ready to be distilled: its prior, the paths that it learns, and its sampler."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from sigmaspace.data.gaps import as_column
from sigmaspace.data.source import ArraySource, Source, as_dataset
from sigmaspace.distillation.objective import Distillation
from sigmaspace.errors import InputError, notify
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.latents.sources import batch_codec
from sigmaspace.maths import grids, solvers
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.mixture import budget as mixture
from sigmaspace.mixture.calibration import FIRST_SEED, Calibrator, can_be_calibrated
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.registry import register
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.text.conditioners import Text
from sigmaspace.training.settings import Settings

#: The teacher takes these steps in a budget of this many forward passes, and twice as many for 16 times the budget.
TEACHER_STEPS, REFERENCE_PASSES, MAX_TEACHER_STEPS = 6, 1e6, 16
#: Without data, a prior is fitted to the teacher's samples, which take this share of the budget.
SHARE_FOR_SAMPLES, EVALS_FOR_A_SAMPLE, MIN_SAMPLES, MAX_SAMPLE_ELEMENTS = 0.15, 8, 16, 2**26
SHARE_FOR_STARTS = 0.02


@register("no-data")
class NoData(Source):
    """What a model is distilled on when it is given no data: its conditions, drawn as in sampling.

    The examples are all the data's mean, and only give a batch its shape.
    """

    def __init__(self) -> None:
        self.model: BaseModel | None = None

    def of(self, model: BaseModel) -> Self:
        for name in model.conditioners.from_data:
            if isinstance(model.conditioners[name], Text):
                raise InputError("A model of captions is distilled on its prompts. Give the DATA, with its captions.")
            if model.conditioners[name].example(torch.Generator()) is None:
                raise InputError(f"The condition '{name}' cannot be drawn. Give the DATA, with its --condition.")
        (bound := type(self)()).model = model
        return bound

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        if (model := self.model) is None:
            raise InputError("Only `distill` can do without data. Give the data to train on.")
        mean, conditioners = (
            batch_codec(model.codec).decode(torch.zeros(1, *model.codec.shape, device=model.device)),
            model.conditioners,
        )
        for step in itertools.count(first_step):
            generator = torch.Generator().manual_seed(int(np.random.SeedSequence([seed, 3, step]).generate_state(1)[0]))
            drawn = {
                name: as_column(conditioners[name].examples([generator] * size)) for name in conditioners.from_data
            }
            yield Batch(mean.expand(size, *mean.shape[1:]), drawn).rows(share)

    def identity(self) -> dict[str, int]:
        return {"count": 0}


def prepare(
    model: BaseModel,
    objective: Distillation,
    training: Source,
    settings: Settings,
    passes: float,
    seconds: float,
    is_coupled: bool,
) -> None:
    """Turn the model into a student, for a budget of so many forward `passes` and nominal `seconds`.

    Its paths begin from a mixture, at the noise level that suits the teacher's steps. If the teacher `is_coupled`
    its paths pass through no such mixture, and begin from noise.
    """
    if model.guidance is not None:
        notify("The model's default guidance is left out of the distilled model.")
    model.guidance, precision = None, settings["precision"]
    growth = (passes / REFERENCE_PASSES) ** 0.25
    steps = objective.teacher_steps or min(max(round(TEACHER_STEPS * growth), 3), MAX_TEACHER_STEPS)
    teacher = replace(model.sampler, solver=solvers.UniPC(), grid=grids.Geometric(), steps=20)
    if can_be_calibrated(model):
        if not isinstance(training, NoData) and not model.conditioners.from_data:
            notify("This model has a mixture of its own and no conditions, so the data adds nothing to its teaching.")
    elif not is_coupled:
        examples = _samples(model, training, precision, passes) if isinstance(training, NoData) else training
        if not isinstance(model.prior, MixturePrior):
            prior = MixturePrior(sigma_data=model.sigma_data, sigma_max=teacher.sigma_max)
            prior = mixture.within_budget(prior, model.codec.shape, examples, seconds, model.cost())
            model.prior = mixture.fitted(prior, examples, model.codec, model.conditioners, settings).to(model.device)
        starts = Calibrator(model, precision, SHARE_FOR_STARTS * passes).starts(examples, replace(teacher, starts=()))
        teacher = replace(teacher, starts=starts)
    model.objective = objective = objective.completed(teacher.changed(steps=steps).narrowed())
    low, high = sigma_range_of(model.denoiser)
    if not 0.999 * low <= objective.sigmas[-2] < objective.sigmas[0] <= 1.001 * high:
        raise InputError(
            f"This model is valid from sigma {high:.4g} to {low:.4g}. Give a --sigma-max well within that."
        )
    model.saved_sampler, model.saved_paper_sampler = objective.sampler, None


def _samples(model: BaseModel, source: NoData, precision: str, passes: float) -> ArraySource:
    most = MAX_SAMPLE_ELEMENTS / math.prod(model.codec.shape)
    count = int(max(min(SHARE_FOR_SAMPLES * passes / EVALS_FOR_A_SAMPLE, most, mixture.MAX_EXAMPLES), MIN_SAMPLES))
    drawn = source.head(count)
    job = SamplingJob(
        model,
        count,
        Conditioning(model, dict(drawn.condition)),
        evals=EVALS_FOR_A_SAMPLE,
        solver="unipc" if model.sampler.solver.cost != 1 else None,
        first=FIRST_SEED,
        precision=precision,
        tuned=False,
    )
    if isinstance(codec := model.codec, Autoencoder):  # decoding them, only to encode them again, would be slow
        samples = codec.latent.decode(torch.cat([job.integrate(rows) for rows in job.batches()]))
    else:
        samples = job.samples().run()
    return ArraySource(as_dataset(drawn._replace(y=samples)), np.arange(count))
