"""Stochastic samplers: Euler-Maruyama, and EDM's churn (Karras et al. 2022, arXiv 2206.00364, section 4)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.dynamics import Dynamics
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.runge_kutta import Heun
from sigmaspace.registry import create_named_fields, register


@register("euler-maruyama")
@dataclass(frozen=True)
class EulerMaruyama(Solver):
    """The Euler-Maruyama solver for the SDE of `Dynamics`, in a schedule's time parameterisation.

    It runs the reverse SDE if the noise levels decrease, and the forward SDE if they increase.

    Attributes:
        eta: Sets beta = eta sigma' / sigma. Zero gives the probability-flow ODE, and 1 the SDE of Song et al. 2021.
        beta: The rate at which noise is replaced, as a number or a function of t. It is an alternative to `eta`.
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
        t = schedule.time(step.sigma)
        t_next = schedule.time(step.sigma_next)

        def beta_from_eta(t: Tensor) -> Tensor:
            return self.eta * schedule.sigma_slope(t) / schedule.sigma(t)

        beta = beta_from_eta if self.beta is None else self.beta
        scaled = schedule.s(t) * x
        change = Dynamics(schedule, beta).increment(scaled, t, denoised, t_next - t, step.noise(x))
        return (scaled + change) / schedule.s(t_next)


@register("churn")
@dataclass(frozen=True)
class Churn(Solver):
    """EDM's stochastic sampler, which adds noise before each step of a deterministic solver.

    The noise level is first raised from sigma to sigma_hat, with standard normal z:

        sigma_hat = (1 + gamma) sigma        gamma = min(s_churn / steps, sqrt(2) - 1)
        x_hat = x + s_noise sqrt(sigma_hat^2 - sigma^2) z

    See Karras et al. 2022 (arXiv 2206.00364), Algorithm 2. The parameters have the same names in k-diffusion's
    `sample_euler` and `sample_heun`.

    Attributes:
        s_churn: The total amount of churn, which is divided among the steps.
        s_tmin: The lowest noise level at which noise is added.
        s_tmax: The highest noise level at which noise is added, or None for no limit.
        s_noise: A multiplier of the added noise's standard deviation.
        solver: The deterministic single-step solver that steps from sigma_hat.
    """

    s_churn: float = 40.0
    s_tmin: float = 0.0
    s_tmax: float | None = None
    s_noise: float = 1.0
    solver: Solver = field(default_factory=Heun)

    def __post_init__(self) -> None:
        create_named_fields(self)
        if self.solver.multistep or self.solver.stochastic or self.solver.cost is None:
            raise InputError(
                f"{type(self.solver).__name__} cannot use churn, which needs a deterministic one-step solver: "
                "euler, heun, rk2 or ddim. The dpmpp solvers take eta instead."
            )
        if not (self.s_churn >= 0 and 0 <= self.s_noise < math.inf and 0 <= self.s_tmin <= self._highest_sigma):
            raise InputError("Churn needs s_churn and a finite s_noise of zero or more, and 0 <= s_tmin <= s_tmax.")
        for name in ("order", "cost", "clocked"):
            object.__setattr__(self, name, getattr(self.solver, name))

    @property
    def stochastic(self) -> bool:
        return self.s_churn > 0

    @property
    def _highest_sigma(self) -> float:
        return math.inf if self.s_tmax is None else self.s_tmax

    def step(self, x: Tensor, step: Step) -> Evaluations:
        return self.solver.step(*self._add_churn(x, step))

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        return self.solver.last_step(*self._add_churn(x, step))

    def _add_churn(self, x: Tensor, step: Step) -> tuple[Tensor, Step]:
        # The noise is drawn even when unused, so that a step's noise does not depend on s_tmin and s_tmax.
        noise = step.noise(x)
        inside = (self.s_tmin <= step.sigma) & (step.sigma <= self._highest_sigma)
        gamma = min(self.s_churn / (len(step.sigmas) - 1), math.sqrt(2) - 1)
        raised = ((1 + gamma) * step.sigma).clamp(max=step.schedule.sigma_limits[1])
        is_churned = inside & (raised > step.sigma)
        if not is_churned.any():
            return x, step
        raised = raised.where(is_churned, step.sigma)
        return x + self.s_noise * (raised**2 - step.sigma**2).sqrt() * noise, replace(step, sigma=raised)
