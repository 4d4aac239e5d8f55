"""An adaptive-step ODE solver, for reference solutions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.runge_kutta import Tableau, mix
from sigmaspace.maths.tensors import batched_sigma, flat, per_example
from sigmaspace.registry import register

# Dormand and Prince (1980). The last stage is the fifth-order result; the weights give its error.
DORMAND_PRINCE = Tableau(
    stages=[
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ],
    weights=[71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
)
MAX_ATTEMPTS = 2000


@register("adaptive")
@dataclass(frozen=True)
class Adaptive(Solver):
    """The adaptive Dormand-Prince 5(4) ODE solver, also called dopri5 or RK45.

    Between each pair of noise levels it integrates

        dx / d(ln sigma) = x - D(x; sigma)

    Each sample has its own step size, which keeps its root-mean-square local error within `tolerance` (1 + |x|), so its
    result does not depend on the rest of the batch. The number of function evaluations (NFE) is not known in advance.
    """

    tolerance: float = 1e-4
    order = 5
    cost = None
    clocked = False

    def __post_init__(self) -> None:
        require_positive(tolerance=self.tolerance)

    def step(self, x: Tensor, step: Step) -> Evaluations:
        end = batched_sigma(step.sigma_next, x).log()
        # Each sample goes along a straight line in ln(sigma), whose length is that of the value that moves most.
        change = end - batched_sigma(step.sigma, x).log()
        remaining = flat(change).abs().amax(1)
        direction = change / per_example(remaining, change)
        size = step.history[0] if step.history else torch.full_like(remaining, 0.3)
        x, denoised = yield x, step.sigma
        slope = per_example(direction, x) * (x - denoised)
        for _ in range(MAX_ATTEMPTS):
            h = remaining.minimum(size)
            slopes = [slope]
            for row in DORMAND_PRINCE.stages:
                trial = x + per_example(h, x) * mix(row, slopes)
                log_sigma = end - direction * per_example(remaining, end) + direction * per_example(sum(row) * h, end)
                trial, denoised = yield trial, log_sigma.exp()
                slopes.append(per_example(direction, x) * (trial - denoised))
            error = per_example(h, x) * mix(DORMAND_PRINCE.weights, slopes) / (self.tolerance * (1 + trial.abs()))
            excess = flat(error.detach()).square().mean(1).sqrt()
            if not excess.isfinite().all():
                raise InputError(
                    "The denoiser returned values that are not finite, so the ODE cannot be solved. Check its "
                    "weights, or use a higher precision."
                )
            accepted = excess <= 1
            x = trial.where(per_example(accepted, x), x)
            slope = slopes[-1].where(per_example(accepted, x), slope)
            remaining = remaining - h * accepted
            size = size.where(remaining == 0, h.detach() * (0.9 * excess**-0.2).clamp(0.2, 5))
            if not remaining.any():
                step.remember(size, keep=1)
                return x
        raise InputError(
            f"A tolerance of {self.tolerance} was not met in {MAX_ATTEMPTS} steps. Raise the tolerance, or use a "
            "higher precision."
        )
