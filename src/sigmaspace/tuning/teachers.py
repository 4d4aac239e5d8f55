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

STEPS = 64
SOLVER = solvers.UniPC3()
#: Frequencies count as high from this fraction of the Nyquist frequency.
HIGH_FREQUENCY = 0.5


def grid(sigma_min: float, sigma_max: float) -> Tensor:
    return grids.Geometric()(STEPS, sigma_min, sigma_max)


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
        delivered: A function that clamps and rounds samples as decoding will.
    """

    sigmas: Tensor
    states: Tensor
    delivered: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return self.states.shape[1]

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.sigmas, self.states[:, rows], self.delivered)

    @cached_property
    def bands(self) -> Bands:
        return Bands.fit(self.states[-1])

    @cached_property
    def mean(self) -> Tensor:
        """The data mean, estimated from the x0 predictions at sigma_max, which vary far less than samples do."""
        ratio = self.sigmas[1] / self.sigmas[0]
        return ((self.states[1].double() - ratio * self.states[0].double()) / (1 - ratio)).mean(0, keepdim=True).float()

    @cached_property
    def converged(self) -> Tensor:
        return self.delivered(self.states[-1])

    def at(self, sigma: float) -> Tensor:
        """Interpolate the states at any noise level, by a cubic in ln(sigma) through the four nearest."""
        if sigma == 0:
            return self.states[-1]
        knots, x = -self.sigmas[:-1].log(), -self.sigmas.new_tensor(sigma).log()
        first = min(max(int(bracket(knots, x)) - 1, 0), len(knots) - 4)
        near, state = range(first, first + 4), torch.zeros_like(self.states[0])
        for i in near:
            weight = torch.stack([(x - knots[j]) / (knots[i] - knots[j]) for j in near if j != i]).prod()
            state += float(weight * ((1 + sigma**2) / (1 + self.sigmas[i] ** 2)).sqrt()) * self.states[i]
        return state

    def fidelity(self, samples: Tensor) -> Fidelity:
        if not samples.isfinite().all():
            return Fidelity(torch.inf, None)
        samples, converged = self.delivered(samples), self.converged
        error = float(flat(samples - converged).square().mean(1).sqrt().mean().nan_to_num(torch.inf))
        # The amplitude is invariant to rotating the channels, so no rotation is fitted and one teacher is enough.
        spectrum = Bands(tuple(samples.shape[1:]), torch.empty(0))
        ours, theirs = (spectrum.analyse(x)[:, spectrum.radius >= HIGH_FREQUENCY].norm() for x in (samples, converged))
        return Fidelity(error, float(ours / theirs) if theirs > 0 else None)
