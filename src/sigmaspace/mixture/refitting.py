"""Fitting a model's mixtures again, for fine-tuning, where the new data makes that worth while."""

import itertools
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from sigmaspace.data.statistics import principal_std
from sigmaspace.devices import CPU
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.grids import Geometric
from sigmaspace.maths.objectives import squared_error
from sigmaspace.mixture import budget
from sigmaspace.mixture.budget import AnyMixturePart
from sigmaspace.mixture.parts import MixturePart, MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.recipes.design import sigma_max_for
from sigmaspace.training.batches import encoded
from sigmaspace.training.task import Task

#: Two mixtures are compared on one fold of the examples, up to this many, or on each fold in turn if there are few.
FOLDS = 5
MAX_TESTED = 128
MIN_FOR_ONE_SPLIT = 64
#: A fit needs two, and the comparison another.
MIN_EXAMPLES = 3
#: They are compared at so many noise levels from this one, below which detail is the network's work, to this share
#: of the highest, above which only the mean matters, and a few examples tell that poorly.
LEVELS = 6
MIN_SIGMA = 0.1
SHARE_OF_SIGMA_MAX = 0.1
#: The network has learnt to correct the old mixture, so a new one must lower the log of the error by this much.
MIN_GAIN = 0.03
#: One example's gain is this large by chance.
CHANCE_GAIN = 0.08
EXAMPLES_FOR_SPREAD = 256


@torch.no_grad()
def refit_mixtures(model: BaseModel, task: Task) -> None:
    denoiser = cast(Denoiser, model.denoiser)
    sigma_max = max(SHARE_OF_SIGMA_MAX * model.sampler.sigma_max, 1)
    sigmas = Geometric()(LEVELS, MIN_SIGMA, sigma_max)[:-1]
    if isinstance(denoiser.preconditioning, MixturePart):
        denoiser.preconditioning = _better(denoiser.preconditioning, task, sigmas)
    prior = model.prior
    if isinstance(prior, MixturePrior):
        if prior.fitted is not None:
            prior = _better(prior, task, sigmas)
        model.prior = _high_enough(prior, task)
        model.prior.attach(denoiser.preconditioning)


def _better(old: AnyMixturePart, task: Task, sigmas: Tensor) -> AnyMixturePart:
    """A new mixture, if it is clearly the better denoiser of examples that it was not fitted to, and else the old.

    So more of the same data keeps the old one, and so does a set that is too small to teach as much.
    """
    if not budget.has_whole_examples(task.training):
        return old
    unsized = old.changed(components=None, rank=None, examples=None, sizes=None)
    unfitted = budget.within_budget(unsized, task, network_flops=0)
    batches = budget.examples_for(unfitted, task)
    first = next(batches)
    count = len(first.y)
    if count < MIN_EXAMPLES:
        return old

    if count < MIN_FOR_ONE_SPLIT:
        gains = torch.cat(list(_cross_validated_gains(old, unfitted, first, sigmas)))
        new = unfitted.fit(first)
    else:
        tested = min(count // FOLDS, MAX_TESTED)
        new = unfitted.fit_stream(itertools.chain([first.rows(slice(tested, None))], batches))
        gains = _gains(old, new, first.rows(slice(tested)), sigmas)
    is_clearly_better = gains.mean() > MIN_GAIN + CHANCE_GAIN / len(gains) ** 0.5
    return new if is_clearly_better else old


def _cross_validated_gains(old: MixturePart, unfitted: MixturePart, batch: Batch, sigmas: Tensor) -> Iterator[Tensor]:
    count = len(batch.y)
    for fold in range(min(FOLDS, count)):
        is_tested = torch.arange(count) % FOLDS == fold
        yield _gains(old, unfitted.fit(batch.rows(~is_tested)), batch.rows(is_tested), sigmas)


def _gains(old: MixturePart, new: MixturePart, batch: Batch, sigmas: Tensor) -> Tensor:
    """How much lower the log of each example's error is with the new mixture, over the noise levels: [B]."""
    return (_errors(old, batch, sigmas) / _errors(new, batch, sigmas)).log().mean(0)


def _errors(part: MixturePart, batch: Batch, sigmas: Tensor) -> Tensor:
    """The mean squared error of the exact denoiser, with the same noise at each call: [levels, B]."""
    noise = torch.randn(batch.y.shape, generator=torch.Generator().manual_seed(0))
    levels = sigmas.float()[:, None].expand(-1, len(noise))
    errors = [batch.mean(squared_error(part.denoised, batch.y, noise, sigma, **batch.condition)) for sigma in levels]
    return torch.stack(errors)


def _high_enough(prior: MixturePrior, task: Task) -> MixturePrior:
    """The prior, which turns isotropic only at a noise level that hides the new data too."""
    y = encoded(task.training.head(EXAMPLES_FOR_SPREAD), task.codec, task.conditioners, CPU).y
    raised = prior.changed(sigma_max=max(sigma_max_for(principal_std(y)), prior.sigma_max))
    if prior.fitted is not None:
        raised.adopt(prior.fitted)
    return raised
