"""Sampling the unknown part of an example, given the rest."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.exponential import Evaluation, mean_denoised

#: Langevin's step over sigma^2. It is stable below 2, since no direction is narrower than the noise.
STEP_SIZE = 0.5


@dataclass(frozen=True, eq=False)
class Langevin(Solver):
    """For images. The known part is held at y + sigma noise, with one noise throughout, and the rest follows the ODE.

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


@dataclass(frozen=True, eq=False)
class Particles(Solver):
    """For vectors [B, d]: a particle filter, which in few dimensions also gives each mode its true share.

    The known part follows a path drawn from the forward process, given y. Each of `count` particles
    takes the reverse SDE's step N(D + q (x - D), sigma'^2 (1 - q)), q = (sigma' / sigma)^2, and they
    are resampled by how likely that step makes the known part's next point.
    """

    y: Tensor
    known: Tensor
    count: int
    multistep, clocked = True, False

    @property
    def stochastic(self) -> bool:
        return True

    def step(self, x: Tensor, step: Step) -> Evaluations:
        y, known = self.y[:, None], self.known[:, None]
        if not step.history:
            particles = step.sigma * step.noise(x[:, None].expand(-1, self.count, -1))
            step.history[:] = particles, y + step.sigma * step.noise(y)
        particles, path, *earlier = step.history
        particles = path.where(known, particles)
        _, denoised = yield particles.flatten(0, 1), step.sigma
        evaluation, rows = Evaluation(step.sigma, particles, denoised.view_as(particles)), torch.arange(len(x))[:, None]
        uniform = torch.special.ndtr(step.noise(x[:, :1]))
        if step.sigma_next == 0:
            return evaluation.denoised[rows, (uniform * self.count).long() % self.count][:, 0]
        q, denoised = (
            (step.sigma_next / step.sigma) ** 2,
            mean_denoised([evaluation, *earlier], step.sigma, step.sigma_next),
        )
        mean, std = denoised + q * (particles - denoised), step.sigma_next * (1 - q).sqrt()
        path = y + q * (path - y) + std * step.noise(y)
        shares = (-(known * (path - mean) / std).square().sum(2) / 2).softmax(1)
        places = (uniform + torch.arange(self.count, device=x.device)) / self.count
        kept = rows, torch.searchsorted(shares.cumsum(1), places).clamp(max=self.count - 1)
        particles = mean[kept] + std * step.noise(mean)
        step.history[:] = particles, path, evaluation._replace(denoised=evaluation.denoised[kept])
        return particles[:, 0]

    last_step = step
