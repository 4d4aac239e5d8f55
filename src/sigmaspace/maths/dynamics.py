"""The probability-flow ODE and the SDEs that share its marginals."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sigmaspace.maths.schedules import Schedule
from sigmaspace.registry import create_named_fields


@dataclass(frozen=True)
class Dynamics:
    """The family of forward and reverse SDEs of a schedule, including its probability-flow ODE.

    For the scaled state x = s(t) (y + sigma(t) noise),

        dx = (flow +- decay) dt + injection dw

    where plus runs forward in time and minus in reverse (Karras et al. 2022, arXiv 2206.00364, equations 4 and 6). The
    methods take the x0 prediction `denoised` = D(x / s; sigma), shaped like x, and a time t that broadcasts against x.

    Attributes:
        schedule: The noise schedule, which gives s(t) and sigma(t).
        beta: The rate at which noise is replaced, as a number or a function of t. Any beta >= 0 keeps the marginals.
            Zero gives the probability-flow ODE, and sigma' / sigma gives the SDE of Song et al. 2021.
    """

    schedule: Schedule
    beta: Callable[[Tensor], Tensor | float] | float = 0.0

    def __post_init__(self) -> None:
        create_named_fields(self)

    def flow(self, x: Tensor, t: Tensor, denoised: Tensor) -> Tensor:
        """Return the velocity of the probability-flow ODE, (s' / s) x + (sigma' / sigma) (x - s D)."""
        schedule = self.schedule
        return schedule.f(t) * x + schedule.sigma_slope(t) / schedule.sigma(t) * (x - schedule.s(t) * denoised)

    def decay(self, x: Tensor, t: Tensor, denoised: Tensor) -> Tensor:
        """Return the Langevin drift beta (s D - x), which removes noise that is already in x."""
        return self._beta(t) * (self.schedule.s(t) * denoised - x)

    def injection(self, t: Tensor) -> Tensor:
        """Return the diffusion coefficient s sigma sqrt(2 beta), which scales the fresh noise."""
        return self.schedule.s(t) * self.schedule.sigma(t) * (2 * self._beta(t)) ** 0.5

    def increment(self, x: Tensor, t: Tensor, denoised: Tensor, dt: Tensor, noise: Tensor) -> Tensor:
        """Return the Euler-Maruyama change in x over the time step dt.

        `dt` is negative in reverse time. `noise` is standard normal and shaped like x.
        """
        drift = self.flow(x, t, denoised) * dt + self.decay(x, t, denoised) * dt.abs()
        return drift + self.injection(t) * dt.abs().sqrt() * noise

    def _beta(self, t: Tensor) -> Tensor | float:
        return self.beta(t) if callable(self.beta) else self.beta
