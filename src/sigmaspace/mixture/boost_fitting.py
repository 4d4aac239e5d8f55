"""Fitting the boost, so that sampling keeps as much structure as real examples have.

D is the model's denoiser, and M is the mixture's exact one. The structure of an example is the log of the root mean
square of D - M once noise is added, which is how much the network finds in it that the mixture cannot.
"""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from sigmaspace.devices import send
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.grids import Geometric
from sigmaspace.maths.integration import solve
from sigmaspace.maths.solvers import DPMpp2M
from sigmaspace.maths.tensors import rms
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.model.evaluator import Evaluator

#: As multiples of the noise level at which the network gains most: the first and the last level of the sampler, and
#: the one at which structure is measured. That is low, since a boost overdoes fine structure before coarse.
FIRST = 4.0
LAST = 0.15
MEASURED = 0.5
STEPS = 7
ETA = 0.5
#: The boost that suits most photographs, and how much it varies.
USUAL_BOOST = 1.3
USUAL_SPREAD = 0.1
MAX_BOOST = 1.4
#: The passes of the network for one example: two trials, the structure of those and of the example, and `has_learnt`.
PASSES = 2 * STEPS + 4
#: A shortfall counts only if it exceeds so many of its standard errors.
STANDARD_ERRORS = 1.0
#: A network that changes M by less than this share of M's error has learnt nothing but noise.
MIN_CORRECTION = 0.1


@dataclass(frozen=True)
class BoostTrial:
    """Real examples take on noise, and the sampler takes it off again. They should lose no structure.

    Each example is compared with itself, so a few dozen are enough, however much they differ from each other.

    Attributes:
        batch: the examples, encoded.
        centre: the noise level at which the network gains most.
    """

    model: BaseModel
    precision: str
    batch: Batch
    centre: float

    def real_structure(self) -> Tensor:
        return self._structure(self.batch.y)

    def sampled_structure(self, boost: float) -> Tensor:
        return self._structure(self._resampled(boost))

    def has_learnt(self) -> bool:
        by_model, by_mixture = self._denoised(self.batch.y)
        return bool((by_model - by_mixture).norm() > MIN_CORRECTION * (by_mixture - self.batch.y).norm())

    def _resampled(self, boost: float) -> Tensor:
        model = self.model
        evaluator = Evaluator.of(model, self.precision, denoiser=model.boosted(model.denoiser, boost))

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            return model.codec.clamp(evaluator(x, sigma, **self.batch.condition))

        first = min(FIRST * self.centre, model.sampler.sigma_max)
        sigmas = Geometric()(STEPS, LAST * self.centre, first)
        start = self.batch.y + first * self._noise(seed=1)
        return solve(denoise, start, sigmas, DPMpp2M(ETA), noise=torch.Generator().manual_seed(2), host_sigma=True)

    def _structure(self, y: Tensor) -> Tensor:
        by_model, by_mixture = self._denoised(y)
        return rms(by_model - by_mixture).log()

    def _denoised(self, y: Tensor) -> tuple[Tensor, Tensor]:
        sigma = MEASURED * self.centre
        return denoised_by_both(self.model, self.precision, y + sigma * self._noise(seed=0), sigma, self.batch)

    def _noise(self, seed: int) -> Tensor:
        y = self.batch.y
        return send(torch.randn(y.shape, generator=torch.Generator().manual_seed(seed)), y.device)


def fitted_boost(trial: BoostTrial) -> float:
    """The boost with which nothing is lost, by the line through two trials. A briefly trained network needs one."""
    plain = trial.sampled_structure(1.0)
    shortfalls = trial.real_structure() - plain
    shortfall = float(shortfalls.mean())
    standard_error = float(shortfalls.std()) / len(shortfalls) ** 0.5
    if not shortfall > STANDARD_ERRORS * standard_error:
        return 1.0
    slope = float((trial.sampled_structure(USUAL_BOOST) - plain).mean()) / (USUAL_BOOST - 1)
    if not slope > 0:
        return 1.0
    return _posterior_boost(1 + shortfall / slope, standard_error / slope)


def _posterior_boost(measured: float, standard_error: float) -> float:
    """Large pictures afford few trials, whose result varies from run to run, so it leans on the usual boost."""
    trust = USUAL_SPREAD**2 / (USUAL_SPREAD**2 + standard_error**2)
    return min(round(USUAL_BOOST + trust * (measured - USUAL_BOOST), 2), MAX_BOOST)


def denoised_by_both(model: BaseModel, precision: str, x: Tensor, sigma: float, batch: Batch) -> tuple[Tensor, Tensor]:
    """D and M, under the batch's conditions."""
    by_model = Evaluator.of(model, precision)
    by_mixture = replace(by_model, denoiser=cast(MixturePrior, model.prior).denoised)
    level = torch.tensor(sigma)
    return by_model(x, level, **batch.condition), by_mixture(x, level, **batch.condition)
