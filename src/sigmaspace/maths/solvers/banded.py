"""A solver whose coefficients are fitted to one model and one grid."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.bands import Bands
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step


@dataclass(frozen=True, eq=False)
class Tuned(Solver):
    """Each next state is a linear mix, band by band, of the data's mean, the state, and every D so far.

    Attributes:
        bands: the basis in which the mixing is done.
        mean: the data's mean in that basis, [d].
        coefficients: for each step, [terms, bands].
        opening: whether the first step evaluates nothing. So high up, the ODE is all but linear.
    """

    bands: Bands
    mean: Tensor
    coefficients: list[Tensor]
    opening: bool
    multistep, clocked = True, False

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.bands.shape

    def step(self, x: Tensor, step: Step) -> Evaluations:
        if step.index or not self.opening:
            x, denoised = yield x, step.sigma
            step.history.append(self.bands.analyse(denoised))
        state = self.bands.analyse(x)
        # Differences are far less alike than the outputs themselves, which keeps the coefficients small.
        changes = [new - old for old, new in zip(step.history, step.history[1:], strict=False)]
        mean = self.mean.to(state, non_blocking=x.is_cuda).expand_as(state)
        terms = torch.stack([mean, state, *step.history[-1:], *changes])
        weights = self.weights(terms, step)[:, self.bands.index].to(state, non_blocking=x.is_cuda)
        return self.bands.synthesise((weights[:, None] * terms).sum(0))

    last_step = step

    def weights(self, terms: Tensor, step: Step) -> Tensor:
        """[terms, bands], for terms [terms, B, d]."""
        return self.coefficients[step.index]
