"""A solver whose coefficients are fitted to one model and one grid."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.bands import Bands
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step


@dataclass(frozen=True, eq=False)
class Tuned(Solver):
    """A linear multistep solver with fitted coefficients for each step and frequency band.

    Each new state is a linear combination of the data mean, the current state and all x0 predictions so far.

    Attributes:
        bands: The basis in which the terms are combined.
        mean: The data mean in that basis, [d].
        coefficients: One tensor [terms, bands] for each step.
        opening: Whether the first step is analytic and skips its function evaluation. Near sigma_max the ODE is almost
            linear.
    """

    bands: Bands
    mean: Tensor
    coefficients: list[Tensor]
    opening: bool
    multistep = True
    clocked = False
    takes_noise_maps = False

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.bands.shape

    def step(self, x: Tensor, step: Step) -> Evaluations:
        if step.index or not self.opening:
            x, denoised = yield x, step.sigma
            step.history.append(self.bands.analyse(denoised))
        state = self.bands.analyse(x)
        # Differences are far less collinear than the predictions themselves, which keeps the coefficients small.
        changes = [new - old for old, new in zip(step.history, step.history[1:], strict=False)]
        mean = self.mean.to(state, non_blocking=x.is_cuda).expand_as(state)
        terms = torch.stack([mean, state, *step.history[-1:], *changes])
        weights = self.weights(terms, step)[:, self.bands.index].to(state, non_blocking=x.is_cuda)
        return self.bands.synthesise((weights[:, None] * terms).sum(0))

    last_step = step

    def weights(self, terms: Tensor, step: Step) -> Tensor:
        """Return this step's coefficients [terms, bands] for terms [terms, B, d]."""
        return self.coefficients[step.index]
