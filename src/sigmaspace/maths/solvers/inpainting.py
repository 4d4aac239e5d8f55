"""Solvers for inpainting and imputation, which sample the unknown part of an example given the known part."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.exponential import Evaluation, mean_denoised

#: The Langevin step size divided by sigma^2. It is stable below 2, since the variance is at least sigma^2 in every
#: direction.
STEP_SIZE = 0.5


@dataclass(frozen=True, eq=False)
class Langevin(Solver):
    """Inpainting by replacement with Langevin corrector steps, for images.

    The known part is held at y + sigma noise, with the same noise throughout, and the rest follows the ODE. Replacement
    alone samples the wrong distribution. So at each noise level the unknown part also takes `corrections` Langevin
    steps, whose stationary distribution is its conditional given the known part:

        x_next = x + a (D - x) + sigma sqrt(2 a) (z + z_next) / 2

    Sharing each noise z between two steps (the Leimkuhler-Matthews method) makes a Gaussian's variance exact at any
    step size a. `y` and the boolean mask `known` are shaped like x.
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
    """Imputation of vectors [B, d] by a particle filter, which in low dimensions also weights modes correctly.

    The known part follows a path drawn from the forward process given y. Each of the `count` particles takes the
    reverse SDE's step

        N(D + q (x - D), sigma_next^2 (1 - q))        q = (sigma_next / sigma)^2

    and the particles are resampled by the likelihood of the known part's next point under that step.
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
        weights = (-(known * (path - mean) / std).square().sum(2) / 2).softmax(1)
        positions = (uniform + torch.arange(self.count, device=x.device)) / self.count
        kept = rows, torch.searchsorted(weights.cumsum(1), positions).clamp(max=self.count - 1)
        particles = mean[kept] + std * step.noise(mean)
        step.history[:] = particles, path, evaluation._replace(denoised=evaluation.denoised[kept])
        return particles[:, 0]

    last_step = step
