"""Fitting again, for fine-tuning, the parts that describe a model's first data: its mixture or tilts, and its prior."""

import itertools
from typing import cast

import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import Source
from sigmaspace.data.statistics import principal_std
from sigmaspace.devices import CPU
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.grids import Geometric
from sigmaspace.maths.objectives import squared_error
from sigmaspace.maths.priors import Prior
from sigmaspace.mixture import budget as mixture
from sigmaspace.mixture.parts import Fitted, MixturePrior
from sigmaspace.recipes.design import sigma_max_for
from sigmaspace.tables.model.preconditioning import columns_of
from sigmaspace.training.batches import encoded
from sigmaspace.training.fitted_parts import fitted_part
from sigmaspace.training.settings import Settings

#: Two mixtures are compared on one fold of the examples, up to this many, or on each fold in turn if there are few.
FOLDS, MAX_TESTED, MIN_FOR_ONE_SPLIT = 5, 128, 64
#: A fit needs two, and the comparison another.
MIN_EXAMPLES = 3
#: They are compared at so many noise levels from this one, below which detail is the network's work, to this share
#: of the highest, above which only the mean matters, and a few examples tell that poorly.
LEVELS, MIN_SIGMA, SHARE_OF_SIGMA_MAX = 6, 0.1, 0.1
#: The network has learnt to correct the old mixture, so a new one must lower the log of the error by this much.
MIN_GAIN = 0.03
#: One example's gain is this large by chance.
CHANCE_GAIN = 0.08
EXAMPLES_FOR_SPREAD = 256


@torch.no_grad()
def refit(model: Model, training: Source, data: Dataset, settings: Settings, seconds: float) -> None:
    """Give a model the mixture and the prior that suit this data, in a run of these nominal `seconds`."""
    denoiser, prior = cast(Denoiser, model.denoiser), model.prior
    if isinstance(denoiser.preconditioning, Fitted):
        denoiser.preconditioning = _better(denoiser.preconditioning, model, training, settings, seconds)
    elif columns_of(denoiser):
        fitted_part(denoiser.preconditioning, training, data, model.codec, model.conditioners, settings)
    if isinstance(prior, MixturePrior):
        if prior.fitted is not None:
            prior = _better(prior, model, training, settings, seconds)
        model.prior = _hiding(prior, model, training)
    elif type(prior).fit is not Prior.fit and len(data) >= mixture.MIN_EXAMPLES:
        model.prior = fitted_part(prior, training, data, model.codec, model.conditioners, settings)


def _better(old: mixture.Part, model: Model, training: Source, settings: Settings, seconds: float) -> mixture.Part:
    """A new mixture, if it is clearly the better denoiser of examples that it was not fitted to, and else the old.

    So more of the same data keeps the old one, and so does a set that is too small to teach as much.
    """
    if not mixture.has_whole_examples(training):
        return old
    unsized = old.changed(components=None, rank=None, examples=None, sizes=None)
    part = mixture.within_budget(unsized, model.codec.shape, training, seconds, flops=0)
    batches = mixture.examples_for(part, training, model.codec, model.conditioners, settings)
    first = next(batches)
    count = len(first.y)
    if count < MIN_EXAMPLES:
        return old

    highest = max(SHARE_OF_SIGMA_MAX * model.sampler.sigma_max, 1)
    sigmas = Geometric()(LEVELS, MIN_SIGMA, highest)[:-1]
    if count < MIN_FOR_ONE_SPLIT:
        folds = [torch.arange(count) % FOLDS == fold for fold in range(min(FOLDS, count))]
        gains = torch.cat([_gains(old, part.fit(first.rows(~fold)), first.rows(fold), sigmas) for fold in folds])
        new = part.fit(first)
    else:
        tested = min(count // FOLDS, MAX_TESTED)
        new = part.fit_stream(itertools.chain([first.rows(slice(tested, None))], batches))
        gains = _gains(old, new, first.rows(slice(tested)), sigmas)
    return new if gains.mean() > MIN_GAIN + CHANCE_GAIN / len(gains) ** 0.5 else old


def _gains(old: Fitted, new: Fitted, batch: Batch, sigmas: Tensor) -> Tensor:
    """How much lower the log of each example's error is with the new mixture, over the noise levels: [B]."""
    return (_errors(old, batch, sigmas) / _errors(new, batch, sigmas)).log().mean(0)


def _errors(part: Fitted, batch: Batch, sigmas: Tensor) -> Tensor:
    """The mean squared error of the exact denoiser, with the same noise at each call: [levels, B]."""
    noise = torch.randn(batch.y.shape, generator=torch.Generator().manual_seed(0))
    levels = sigmas.float()[:, None].expand(-1, len(noise))
    errors = [batch.mean(squared_error(part.denoised, batch.y, noise, sigma, **batch.condition)) for sigma in levels]
    return torch.stack(errors)


def _hiding(prior: MixturePrior, model: Model, training: Source) -> MixturePrior:
    """The prior, which turns isotropic only at a noise level that hides this data too."""
    y = encoded(training.head(EXAMPLES_FOR_SPREAD), model.codec, model.conditioners, CPU).y
    sigma_max = max(sigma_max_for(principal_std(y)), prior.sigma_max)
    raised = prior.changed(sigma_max=sigma_max)
    if prior.fitted is not None:
        raised.adopt(prior.fitted)
    raised.borrow_from(cast(Denoiser, model.denoiser).preconditioning)
    return raised
