"""Fitting the boost, so that sampling keeps as much structure as real examples have.

D is the model's denoiser, and M is the mixture's exact one. The structure of a noisy example is the log of the root
mean square of D - M, which is how much the network finds in it that the mixture cannot.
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

#: The trial runs between these multiples of the noise level at which the network gains most, in so many steps.
HIGH = 1.5
LOW = 0.3
STEPS = 4
ETA = 0.5
TRIAL_BOOST = 1.3
MAX_BOOST = 1.4
#: The passes of the network for one example: two trials, and the structure of those and of the example itself.
PASSES = 2 * STEPS + 3
#: A shortfall counts only if it exceeds so many of its standard errors.
STANDARD_ERRORS = 1.0
#: A network that changes M by less than this share of M's error has learnt nothing but noise.
MIN_CORRECTION = 0.1


@dataclass(frozen=True)
class BoostTrial:
    """Held-out examples take on noise, and the sampler takes most of it off again. They should lose no structure.

    Each example is compared with itself, so a few dozen are enough, however much they differ from each other.

    Attributes:
        batch: the examples, encoded.
        centre: the noise level at which the network gains most.
    """

    model: BaseModel
    precision: str
    batch: Batch
    centre: float

    def boost(self) -> float:
        """The boost with which nothing is lost, by the line through two trials. A briefly trained network needs one."""
        y = self.batch.y
        low, high = self._ends
        kept_noise, added_noise = send(torch.randn(2, *y.shape, generator=torch.Generator().manual_seed(0)), y.device)
        real = y + low * kept_noise
        start = real + (high**2 - low**2) ** 0.5 * added_noise

        by_model, by_mixture = denoised_by_both(self.model, self.precision, real, low, self.batch)
        if not (by_model - by_mixture).norm() > MIN_CORRECTION * (by_mixture - y).norm():
            return 1.0
        plain = self._structure_from(start, 1.0)
        shortfalls = rms(by_model - by_mixture).log() - plain
        if not shortfalls.mean() > STANDARD_ERRORS * shortfalls.std() / len(y) ** 0.5:
            return 1.0
        slope = float((self._structure_from(start, TRIAL_BOOST) - plain).mean()) / (TRIAL_BOOST - 1)
        if not slope > 0:
            return 1.0
        return min(round(1 + float(shortfalls.mean()) / slope, 2), MAX_BOOST)

    @property
    def _ends(self) -> tuple[float, float]:
        high = min(HIGH * self.centre, self.model.sampler.sigma_max)
        return LOW / HIGH * high, high

    def _structure_from(self, start: Tensor, boost: float) -> Tensor:
        """That of each example, once the sampler has taken it from the high noise level to the low one."""
        model = self.model
        evaluator = Evaluator.of(model, self.precision, denoiser=model.boosted(model.denoiser, boost))

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            return model.codec.clamp(evaluator(x, sigma, **self.batch.condition))

        low, high = self._ends
        sigmas = Geometric()(STEPS + 1, low, high)[:-1]
        x = solve(denoise, start, sigmas, DPMpp2M(ETA), noise=torch.Generator().manual_seed(1), host_sigma=True)
        by_model, by_mixture = denoised_by_both(model, self.precision, x, low, self.batch)
        return rms(by_model - by_mixture).log()


def denoised_by_both(model: BaseModel, precision: str, x: Tensor, sigma: float, batch: Batch) -> tuple[Tensor, Tensor]:
    """D and M, under the batch's conditions."""
    by_model = Evaluator.of(model, precision)
    by_mixture = replace(by_model, denoiser=cast(MixturePrior, model.prior).denoised)
    level = torch.tensor(sigma)
    return by_model(x, level, **batch.condition), by_mixture(x, level, **batch.condition)
