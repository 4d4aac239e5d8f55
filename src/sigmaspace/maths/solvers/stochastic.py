"""The general SDE, and churn (Karras et al. 2022, arXiv 2206.00364, section 4)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.dynamics import Dynamics
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.runge_kutta import Heun
from sigmaspace.registry import register


@register("euler-maruyama")
@dataclass(frozen=True)
class EulerMaruyama(Solver):
    """The SDE of `Dynamics` in a schedule's clock: in reverse if the levels fall, forward if they rise.

    `beta` is a number or a function of t. Without it, beta = eta sigma' / sigma.
    """

    eta: float = 1.0
    beta: Callable[[Tensor], Tensor | float] | float | None = None

    def __post_init__(self) -> None:
        if not all(0 <= rate < math.inf for rate in (self.eta, self.beta) if isinstance(rate, int | float)):
            raise InputError(f"eta and beta must be finite, and zero or more, not {self.eta} and {self.beta}.")
        if self.beta is not None and self.eta != 1:
            raise InputError("Give eta or beta, not both: eta stands for beta = eta sigma' / sigma.")

    @property
    def stochastic(self) -> bool:
        return self.eta != 0 and self.beta != 0

    def step(self, x: Tensor, step: Step) -> Evaluations:
        x, denoised = yield x, step.sigma
        schedule = step.schedule
        t, t_next = schedule.time(step.sigma), schedule.time(step.sigma_next)
        beta = (lambda t: self.eta * schedule.sigma_slope(t) / schedule.sigma(t)) if self.beta is None else self.beta
        scaled = schedule.s(t) * x
        change = Dynamics(schedule, beta).increment(scaled, t, denoised, t_next - t, step.noise(x))
        return (scaled + change) / schedule.s(t_next)


@register("churn")
@dataclass(frozen=True)
class Churn(Solver):
    """Algorithm 2: add noise to raise the level, then take another solver's step from there.

    For s_tmin <= sigma <= s_tmax, the level rises to sigma+ = (1 + gamma) sigma, with
    gamma = min(s_churn / steps, sqrt(2) - 1), by noise of std s_noise sqrt(sigma+^2 - sigma^2).
    """

    s_churn: float = 40.0
    s_tmin: float = 0.0
    s_tmax: float | None = None
    s_noise: float = 1.0
    solver: Solver = field(default_factory=Heun)

    def __post_init__(self) -> None:
        if self.solver.multistep or self.solver.stochastic or self.solver.cost is None:
            raise InputError(
                f"{type(self.solver).__name__} cannot use churn, which needs a deterministic one-step solver: "
                "euler, heun, rk2 or ddim. The dpmpp solvers take eta instead."
            )
        s_tmax = math.inf if self.s_tmax is None else self.s_tmax
        if not (self.s_churn >= 0 and 0 <= self.s_noise < math.inf and 0 <= self.s_tmin <= s_tmax):
            raise InputError("Churn needs s_churn and a finite s_noise of zero or more, and 0 <= s_tmin <= s_tmax.")
        for name in ("order", "cost", "clocked"):
            object.__setattr__(self, name, getattr(self.solver, name))

    @property
    def stochastic(self) -> bool:
        return self.s_churn > 0

    def step(self, x: Tensor, step: Step) -> Evaluations:
        return self.solver.step(*self._raised(x, step))

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        return self.solver.last_step(*self._raised(x, step))

    def _raised(self, x: Tensor, step: Step) -> tuple[Tensor, Step]:
        # Drawn even when unused, so that a step's noise does not depend on the limits.
        noise = step.noise(x)
        inside = self.s_tmin <= step.sigma <= (math.inf if self.s_tmax is None else self.s_tmax)
        gamma = min(self.s_churn / (len(step.sigmas) - 1), math.sqrt(2) - 1)
        raised = ((1 + gamma) * step.sigma).clamp(max=step.schedule.sigma_limits[1])
        if not inside or raised <= step.sigma:
            return x, step
        return x + self.s_noise * (raised**2 - step.sigma**2).sqrt() * noise, replace(step, sigma=raised)
