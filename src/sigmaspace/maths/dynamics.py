"""The family of differential equations that share a schedule's marginals."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sigmaspace.maths.schedules import Schedule


@dataclass(frozen=True)
class Dynamics:
    """dx = (flow +- decay) dt + injection dw, for the scaled state x = s(t) (y + sigma(t) noise).

    Plus runs forward in time and minus in reverse. Any beta(t) >= 0 keeps the marginals (Karras et
    al. 2022, arXiv 2206.00364, equations 4 and 6): beta = 0 is the probability-flow ODE, and
    beta = sigma' / sigma is the classical SDE. The methods take `denoised` = D(x / s; sigma), shaped
    like x, and a time that broadcasts against it.
    """

    schedule: Schedule
    beta: Callable[[Tensor], Tensor | float] | float = 0.0

    def flow(self, x: Tensor, t: Tensor, denoised: Tensor) -> Tensor:
        """(s' / s) x + (sigma' / sigma) (x - s D): the ODE's velocity."""
        schedule = self.schedule
        return schedule.f(t) * x + schedule.sigma_slope(t) / schedule.sigma(t) * (x - schedule.s(t) * denoised)

    def decay(self, x: Tensor, t: Tensor, denoised: Tensor) -> Tensor:
        """beta (s D - x): the rate at which the noise already in x is removed."""
        return self._beta(t) * (self.schedule.s(t) * denoised - x)

    def injection(self, t: Tensor) -> Tensor:
        """s sigma sqrt(2 beta): the strength of the fresh noise that replaces it."""
        return self.schedule.s(t) * self.schedule.sigma(t) * (2 * self._beta(t)) ** 0.5

    def increment(self, x: Tensor, t: Tensor, denoised: Tensor, dt: Tensor, noise: Tensor) -> Tensor:
        """Euler-Maruyama's change in x over dt, which is negative in reverse. `noise` is unit Gaussian."""
        drift = self.flow(x, t, denoised) * dt + self.decay(x, t, denoised) * dt.abs()
        return drift + self.injection(t) * dt.abs().sqrt() * noise

    def _beta(self, t: Tensor) -> Tensor | float:
        return self.beta(t) if callable(self.beta) else self.beta
