"""Converged solutions of a model's ODE, and how far other samples are from them."""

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
#: Frequencies count as high from this fraction of the highest.
HIGH_FREQUENCY = 0.5


def levels(sigma_min: float, sigma_max: float) -> Tensor:
    return grids.Geometric()(STEPS, sigma_min, sigma_max)


class Fidelity(NamedTuple):
    """`error` is each sample's root-mean-square distance from its converged solution, averaged.

    `high_frequency` is their amplitude in the upper half of the spectrum, as a share of the
    converged solutions'. Blur lowers it. It is None for data that is not on a grid.
    """

    error: float
    high_frequency: float | None


@dataclass(frozen=True)
class Teachers:
    """`states` [levels, N, ...] lie at `sigmas`, which end in zero. `delivered` clamps and rounds as decoding will."""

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
        """The data's mean, from the denoiser's output at the top, which varies far less than samples do."""
        ratio = self.sigmas[1] / self.sigmas[0]
        return ((self.states[1].double() - ratio * self.states[0].double()) / (1 - ratio)).mean(0, keepdim=True).float()

    def at(self, sigma: float) -> Tensor:
        """The states at any level, by a cubic in ln(sigma) through the four nearest."""
        if sigma == 0:
            return self.states[-1]
        knots, x = -self.sigmas[:-1].log(), -self.sigmas.new_tensor(sigma).log()
        first = min(max(int(bracket(knots, x)) - 1, 0), len(knots) - 4)
        near, state = range(first, first + 4), torch.zeros_like(self.states[0])
        for i in near:
            share = torch.stack([(x - knots[j]) / (knots[i] - knots[j]) for j in near if j != i]).prod()
            state += float(share * ((1 + sigma**2) / (1 + self.sigmas[i] ** 2)).sqrt()) * self.states[i]
        return state

    def fidelity(self, samples: Tensor) -> Fidelity:
        if not samples.isfinite().all():
            return Fidelity(torch.inf, None)
        samples, converged = self.delivered(samples), self.delivered(self.states[-1])
        error = float(flat(samples - converged).square().mean(1).sqrt().mean().nan_to_num(torch.inf))
        # An amplitude is the same in any rotation of the channels, so none is fitted, and one teacher is enough.
        spectrum = Bands(tuple(samples.shape[1:]), torch.empty(0))
        ours, theirs = (spectrum.analyse(x)[:, spectrum.radius >= HIGH_FREQUENCY].norm() for x in (samples, converged))
        return Fidelity(error, float(ours / theirs) if theirs > 0 else None)
