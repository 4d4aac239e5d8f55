"""Starting a posterior sample from the exact posterior of the model's mixture, at a lower noise level."""

import copy
import math
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.integration import Noise
from sigmaspace.maths.krylov import scaled
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.tensors import flat
from sigmaspace.mixture.conditional import ClosedForm, ConditionalDensity
from sigmaspace.mixture.density import MixtureDensity
from sigmaspace.mixture.noise_levels import MIXTURE_EXACT_FROM
from sigmaspace.mixture.parts import MixturePart
from sigmaspace.mixture.posterior import MixturePosterior
from sigmaspace.model.base import BaseModel
from sigmaspace.sampling.job import SamplingJob

#: The operator's matrix is formed only for examples of up to this many values.
MAX_VALUES = 4096
#: It is factorised only if that takes at most this many operations.
MAX_FLOPS = 1e10


def mixture_of(model: BaseModel) -> ClosedForm | None:
    """The density that is fitted in its preconditioning or its prior."""
    for part in (model.preconditioning, model.prior):
        if isinstance(part, MixturePart) and part.fitted:
            return part.fitted
    return None


class Factorised(NamedTuple):
    """The `posterior` of a `density`, for a noise `std` that is zero where nothing was measured."""

    density: MixtureDensity
    std: Tensor
    posterior: MixturePosterior


class ExactStart:
    """Draws of y + `sigma` noise given a measurement. One object serves the measurements of one operator."""

    def __init__(self, density: ClosedForm, sigma: float) -> None:
        self.original = density
        self.sigma = sigma
        self.matrix: Tensor | None = None
        self.latest: Factorised | None = None

    @classmethod
    def of(cls, job: SamplingJob) -> Self | None:
        """At the level above which the mixture is all but exact, unless guidance changes the prior.

        Free samples often start lower. But a measurement makes the mixture too sure of one component, and from there
        the network could not restore the spread.
        """
        model = job.model
        density = mixture_of(model)
        if density is None or job.guidance.is_active or job.given_noise is not None:
            return None
        sigma = max(MIXTURE_EXACT_FROM * model.sampler.sigma_max, model.sampler.narrowed().sigma_max)
        is_useful = job.sigmas[-2] < sigma < job.sigmas[0] and math.prod(model.codec.shape) <= MAX_VALUES
        if is_useful:
            return cls(density, sigma)
        return None

    @cached_property
    def density(self) -> ClosedForm:
        return copy.deepcopy(self.original).cpu().double()

    def suits(self, measurement: Measurement, like: Tensor) -> Tensor:
        """Which of these measurements have a posterior that is cheap to form, [B]. `like` is a batch of states."""
        is_linear = measurement.noise is None and measurement.linear == measurement.operator
        measured = flat(measurement.masked(torch.ones_like(measurement.values))).sum(1).cpu()
        return (measured > 0) & (measured**2 * like[0].numel() <= MAX_FLOPS) & is_linear

    def __call__(self, measurement: Measurement, condition: Condition, like: Tensor, noise: Noise) -> Tensor:
        """A state for each measurement, which has the shape, type and device of `like`."""
        condition = {name: _on_host(values) for name, values in condition.items()}
        y, is_given = self._regressed(_on_host(like), condition)
        matrix = self._matrix(measurement, like)
        values = flat(_on_host(measurement.values)) - flat(y) @ matrix.T
        stds = flat(_on_host(measurement.masked(measurement.std.expand_as(measurement.values))))
        white = noise(y)
        errors = noise(values)
        uniform = torch.special.ndtr(noise(values[:, :1]))[:, 0]
        # Samples share a posterior's factors if they have the same density, mask and noise.
        _, groups = torch.cat([is_given[:, None], stds], 1).unique(dim=0, return_inverse=True)
        for group in groups.unique():
            rows = (groups == group).nonzero()[:, 0]
            std = stds[rows[0]]
            posterior = self._posterior(_part(self.density, bool(is_given[rows[0]])), matrix, std)
            label = condition["label"][rows] if "label" in condition else None
            measured = values[rows][:, std > 0]
            y[rows] += posterior.sample(measured, white[rows], errors[rows][:, std > 0], uniform[rows], label)
        return y.to(like.dtype).to(like.device) + self.sigma * noise(like)

    def _regressed(self, like: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        """What the conditions add to the density's mean, and which samples have a condition, [B]."""
        if not isinstance(self.density, ConditionalDensity):
            return torch.zeros_like(like), torch.zeros(len(like), dtype=torch.bool)
        is_given = self.density.regression.is_given(like, **condition)
        return scaled(is_given, self.density.regression(like, **condition)), is_given

    def _matrix(self, measurement: Measurement, like: Tensor) -> Tensor:
        """The operator A, [measured values, values of a state]."""
        if self.matrix is None:
            units = torch.eye(math.prod(like.shape[1:]), device=like.device).view(-1, *like.shape[1:])
            self.matrix = _on_host(flat(measurement.operator(units))).T
        return self.matrix

    def _posterior(self, density: MixtureDensity, matrix: Tensor, std: Tensor) -> MixturePosterior:
        """The latest is kept, since the next samples often have the same."""
        if not (self.latest and self.latest.density is density and torch.equal(self.latest.std, std)):
            self.latest = Factorised(density, std, MixturePosterior(density, matrix[std > 0], std[std > 0]))
        return self.latest.posterior


def _part(density: ClosedForm, is_given: bool) -> MixtureDensity:
    """The mixture of a sample that has a condition, or of one that has none."""
    if not isinstance(density, ConditionalDensity):
        return density
    return density.residual if is_given else density.marginal


def _on_host(values: Tensor) -> Tensor:
    if values.is_floating_point():
        return values.cpu().double()
    return values.cpu()
