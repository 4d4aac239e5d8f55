"""Runge-Kutta solvers in a schedule's time parameterisation (Karras et al. 2022, arXiv 2206.00364, Algorithm 1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.dynamics import Dynamics
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.registry import register


class Tableau(NamedTuple):
    """A Butcher tableau. Row i of `stages` combines slopes 0..i into the point at which slope i + 1 is evaluated."""

    stages: Sequence[Sequence[float]]
    weights: Sequence[float]


EULER = Tableau(stages=[], weights=[1])


def mix(weights: Sequence[float | Tensor] | Tensor, terms: Sequence[Tensor]) -> Tensor:
    first, *rest = (weight * term for weight, term in zip(weights, terms, strict=True))
    return sum(rest, first)


def runge_kutta(tableau: Tableau, x: Tensor, step: Step) -> Evaluations:
    """Take one explicit Runge-Kutta step of the probability-flow ODE in the scaled state s(t) x."""
    schedule = step.schedule
    ode = Dynamics(schedule)
    t = schedule.time(step.sigma)
    t_next = schedule.time(step.sigma_next)
    x, denoised = yield x, step.sigma
    start = schedule.s(t) * x
    dt = t_next - t
    slopes = [ode.flow(start, t, denoised)]
    for row in tableau.stages:
        if sum(row) == 1:  # the step's end, which is known exactly
            t_stage = t_next
            sigma_stage = step.sigma_next
        else:
            t_stage = t + sum(row) * dt
            sigma_stage = schedule.sigma(t_stage)
        scale = schedule.s(t_stage)
        trial = (start + dt * mix(row, slopes)) / scale
        trial, denoised = yield trial, sigma_stage
        slopes.append(ode.flow(scale * trial, t_stage, denoised))
    return (start + dt * mix(tableau.weights, slopes)) / schedule.s(t_next)


class RungeKutta(Solver):
    """Base class for explicit Runge-Kutta solvers of the probability-flow ODE.

    If the schedule reaches sigma = 0, the last step is an Euler step, since the slope there is 0 / 0.
    """

    @property
    def tableau(self) -> Tableau:
        """The solver's Butcher tableau."""
        raise NotImplementedError

    def step(self, x: Tensor, step: Step) -> Evaluations:
        return runge_kutta(self.tableau, x, step)

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        if step.schedule.reaches_zero:
            return runge_kutta(EULER, x, step)
        return super().last_step(x, step)


@register("euler")
@dataclass(frozen=True)
class Euler(RungeKutta):
    """Euler's method, a first-order solver with one function evaluation (NFE) per step.

    In the `edm` time parameterisation it equals DDIM, and is `sample_euler` in k-diffusion and `EulerDiscreteScheduler`
    in diffusers. In the `flow` one it is `FlowMatchEulerDiscreteScheduler`.
    """

    tableau = EULER


@register("heun")
@dataclass(frozen=True)
class Heun(RungeKutta):
    """Heun's method, EDM's second-order solver with two function evaluations (NFE) per step.

    It averages the slopes at the two ends of the step (Karras et al. 2022, arXiv 2206.00364, Algorithm 1). In the `edm`
    time parameterisation it is `sample_heun` in k-diffusion and `HeunDiscreteScheduler` in diffusers.
    """

    order = 2
    cost = 2
    tableau = Tableau(stages=[[1]], weights=[1 / 2, 1 / 2])


@register("rk2")
@dataclass(frozen=True)
class RK2(RungeKutta):
    """The general second-order Runge-Kutta solver, which evaluates its second slope at fraction `alpha` of the step.

    alpha = 1 is Heun's method, 1/2 the midpoint method and 2/3 Ralston's method.
    """

    alpha: float = 0.5
    order = 2
    cost = 2

    def __post_init__(self) -> None:
        if not 0 < self.alpha <= 1:
            raise InputError(f"alpha is a fraction of the step, so it must be above 0 and at most 1, not {self.alpha}.")

    @property
    def tableau(self) -> Tableau:
        return Tableau(stages=[[self.alpha]], weights=[1 - 1 / (2 * self.alpha), 1 / (2 * self.alpha)])
