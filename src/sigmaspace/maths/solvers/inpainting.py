"""Sampling the unknown part of an example, given the rest."""

import math
from dataclasses import dataclass

from torch import Tensor

from sigmaspace.maths.solvers.base import Evaluations, Solver, Step

#: Langevin's step over sigma^2. It is stable below 2, since no direction is narrower than the noise.
STEP_SIZE = 0.5


@dataclass(frozen=True, eq=False)
class Inpainting(Solver):
    """The known part is held at y + sigma noise, with one noise throughout, and the rest follows the ODE.

    That alone would sample the wrong distribution. So at each level the rest also takes `corrections`
    Langevin steps, whose stationary distribution is its conditional given the known part:

        x' = x + a (D - x) + sigma sqrt(2 a) (z + z') / 2

    Sharing each noise z between two steps, as Leimkuhler and Matthews do, makes a Gaussian's variance
    exact at any step size. `y` and the boolean `known` are shaped like x.
    """

    y: Tensor
    known: Tensor
    corrections: int
    multistep, clocked = True, False

    @property
    def stochastic(self) -> bool:
        return True

    def step(self, x: Tensor, step: Step) -> Evaluations:
        fixed, z = step.history or (step.noise(x), step.noise(x))
        held = self.y + step.sigma * fixed
        x, denoised = yield held.where(self.known, x), step.sigma
        for _ in range(self.corrections):
            previous, z = z, step.noise(x)
            x = x + STEP_SIZE * (denoised - x) + step.sigma * math.sqrt(STEP_SIZE / 2) * (previous + z)
            x, denoised = yield held.where(self.known, x), step.sigma
        step.history[:] = fixed, z
        return denoised + step.sigma_next / step.sigma * (x - denoised)

    last_step = step
