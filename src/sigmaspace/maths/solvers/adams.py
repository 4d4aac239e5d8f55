"""An Adams predictor-corrector in the angle between data and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import require_positive
from sigmaspace.maths.calculus import lagrange_means, quadrature
from sigmaspace.maths.shared_levels import remembered
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.runge_kutta import mix
from sigmaspace.registry import register

#: The predictor fits a parabola, and the corrector a cubic.
DEPTH = 3


class PastSlope(NamedTuple):
    """A state that the solver passed through, with its noise level and its slope."""

    sigma: Tensor
    x: Tensor
    slope: Tensor


@register("adams")
@dataclass(frozen=True)
class Adams(Solver):
    """A fourth-order Adams-Bashforth-Moulton solver, with one function evaluation (NFE) per step.

    With s = sigma_data, it steps in the angle t = atan(sigma / s), and in the state u = x cos(t), of constant variance:

        du/dt = (x cos(t)^2 - D) / sin(t)

    That slope is zero for Gaussian data of deviation s, and stays smooth however high the noise level, so the first
    steps can be long. As in UniPC, each step is corrected with the evaluation that the next one needs anyway.

    Attributes:
        sigma_data: the root mean square of the standardised data.
        recentres: whether to move the first state by the mean that the first evaluation gives. An ODE never forgets
            its start, so this is for a prior that does not know the condition, at a noise level that hides the data.
    """

    sigma_data: float = 0.5
    recentres: bool = False
    order = 4
    multistep = True
    clocked = False
    takes_long_steps = True

    def __post_init__(self) -> None:
        require_positive(sigma_data=self.sigma_data)

    def step(self, x: Tensor, step: Step) -> Evaluations:
        evaluated, denoised = yield x, step.sigma
        cos, sin = _cos_and_sin(self.sigma_data, step.sigma)
        if self.recentres and not step.history:
            mean = denoised - cos**2 * evaluated
            evaluated = evaluated + mean
        latest = PastSlope(step.sigma, evaluated, (cos**2 * evaluated - denoised) / sin)
        if step.history:
            # Adding the correction, not replacing the state, keeps any edit that the driver made.
            corrected = self._advance(step.history[0], [latest, *step.history], step.sigma)
            latest = latest._replace(x=evaluated + (corrected - x))
        return self._advance(latest, step.remember(latest, keep=DEPTH), step.sigma_next)

    def _advance(self, start: PastSlope, history: Sequence[PastSlope], sigma_next: Tensor) -> Tensor:
        weights = _weights(self.sigma_data, start.sigma, sigma_next, *(past.sigma for past in history))
        return mix(weights, [start.x, *(past.slope for past in history)])


@remembered
def _cos_and_sin(sigma_data: float, sigma: Tensor) -> tuple[Tensor, Tensor]:
    radius = (sigma**2 + sigma_data**2).sqrt()
    return sigma_data / radius, sigma / radius


@remembered
def _weights(sigma_data: float, sigma: Tensor, sigma_next: Tensor, *earlier: Tensor) -> list[Tensor]:
    """The factors on x and on each earlier slope."""

    def angle_to(level: Tensor) -> Tensor:
        """As one arctangent, since a difference of two would lose its digits at high noise levels."""
        return torch.atan(sigma_data * (level - sigma) / (sigma_data**2 + level * sigma))

    length = angle_to(sigma_next)
    means = lagrange_means([angle_to(level) / length for level in earlier], *quadrature(2, length))
    cos, _ = _cos_and_sin(sigma_data, sigma)
    cos_next, _ = _cos_and_sin(sigma_data, sigma_next)
    return [cos / cos_next, *(length * mean / cos_next for mean in means)]
