"""Teachers, which are converged trajectories of a model's probability-flow ODE, and the error against them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sigmaspace.maths import grids, solvers
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.calculus import bracket
from sigmaspace.maths.tensors import flat
from sigmaspace.sampling.noise import TORCH_SEEDS

TEACHER_STEPS = 64
TEACHER_SOLVER = solvers.UniPC3()
#: The number of the first teacher among a seed's samples, far from those that people ask for.
FIRST_TEACHER = TORCH_SEEDS - 2**20
#: Frequencies count as high from this fraction of the Nyquist frequency.
HIGH_FREQUENCY = 0.5


def teacher_grid(sigma_min: float, sigma_max: float) -> Tensor:
    return grids.Geometric()(TEACHER_STEPS, sigma_min, sigma_max)


def _unchanged(samples: Tensor) -> Tensor:
    return samples


class Fidelity(NamedTuple):
    """How closely samples match the converged ODE solutions from the same noise.

    Attributes:
        error: The mean over samples of the root-mean-square distance from the converged solution.
        high_frequency: The samples' amplitude in the upper half of the spectrum, relative to the converged solutions'.
            Blur lowers it. It is None for data without spatial axes.
    """

    error: float
    high_frequency: float | None


@dataclass(frozen=True)
class Teachers:
    """Converged ODE trajectories, to which a few-step solver is fitted.

    Attributes:
        sigmas: The noise levels, which end in zero.
        states: The states at those noise levels, [len(sigmas), N, ...].
        deliver: A function that clamps and rounds samples as decoding will. By default it changes nothing.
    """

    sigmas: Tensor
    states: Tensor
    deliver: Callable[[Tensor], Tensor] = _unchanged

    def __len__(self) -> int:
        return self.states.shape[1]

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.sigmas, self.states[:, rows], self.deliver)

    @cached_property
    def bands(self) -> Bands:
        return Bands.fit(self.states[-1])

    @cached_property
    def mean(self) -> Tensor:
        """The data mean, estimated from the x0 predictions at sigma_max, which vary far less than samples do."""
        ratio = self.sigmas[1] / self.sigmas[0]
        denoised = (self.states[1].double() - ratio * self.states[0].double()) / (1 - ratio)  # the first step, undone
        return denoised.mean(0, keepdim=True).float()

    @cached_property
    def converged(self) -> Tensor:
        return self.deliver(self.states[-1])

    def at(self, sigma: float) -> Tensor:
        """Interpolate the states at any noise level, by a cubic in ln(sigma) through the four nearest."""
        if sigma == 0:
            return self.states[-1]
        knots = -self.sigmas[:-1].log()
        position = -self.sigmas.new_tensor(sigma).log()
        first = min(max(int(bracket(knots, position)) - 1, 0), len(knots) - 4)
        nearest = range(first, first + 4)
        state = torch.zeros_like(self.states[0])
        for i in nearest:
            lagrange = torch.stack([(position - knots[j]) / (knots[i] - knots[j]) for j in nearest if j != i]).prod()
            # It is x / sqrt(1 + sigma^2) that is interpolated, since that varies slowly at every noise level.
            rescaling = ((1 + sigma**2) / (1 + self.sigmas[i] ** 2)).sqrt()
            state += float(lagrange * rescaling) * self.states[i]
        return state

    def fidelity(self, samples: Tensor) -> Fidelity:
        if not samples.isfinite().all():
            return Fidelity(torch.inf, None)
        samples = self.deliver(samples)
        distances = flat(samples - self.converged).square().mean(1).sqrt()
        error = float(distances.mean().nan_to_num(torch.inf))
        converged_amplitude = _high_frequency_amplitude(self.converged)
        if not converged_amplitude > 0:
            return Fidelity(error, None)
        return Fidelity(error, float(_high_frequency_amplitude(samples) / converged_amplitude))


def _high_frequency_amplitude(samples: Tensor) -> Tensor:
    # The amplitude is invariant to rotating the channels, so no rotation is fitted and one teacher is enough.
    spectrum = Bands(tuple(samples.shape[1:]), torch.empty(0))
    return spectrum.analyse(samples)[:, spectrum.radius >= HIGH_FREQUENCY].norm()
