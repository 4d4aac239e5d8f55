"""Runge-Kutta steps in a schedule's own clock: Algorithm 1 of Karras et al. 2022 (arXiv 2206.00364)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.dynamics import Dynamics
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.registry import register


class Tableau(NamedTuple):
    """Butcher's coefficients. Row i of `stages` mixes slopes 0..i into the point of slope i + 1."""

    stages: Sequence[Sequence[float]]
    weights: Sequence[float]


EULER = Tableau(stages=[], weights=[1])


def mix(weights: Sequence[float] | Tensor, terms: Sequence[Tensor]) -> Tensor:
    first, *rest = (weight * term for weight, term in zip(weights, terms, strict=True))
    return sum(rest, first)


def runge_kutta(tableau: Tableau, x: Tensor, step: Step) -> Evaluations:
    """One explicit step of the probability-flow ODE, taken in the scaled state s(t) x."""
    schedule, ode = step.schedule, Dynamics(step.schedule)
    t, t_next = schedule.time(step.sigma), schedule.time(step.sigma_next)
    x, denoised = yield x, step.sigma
    start, dt = schedule.s(t) * x, t_next - t
    slopes = [ode.flow(start, t, denoised)]
    for row in tableau.stages:
        at_end = sum(row) == 1
        t_stage = t_next if at_end else t + sum(row) * dt
        scale = schedule.s(t_stage)
        trial = (start + dt * mix(row, slopes)) / scale
        trial, denoised = yield trial, step.sigma_next if at_end else schedule.sigma(t_stage)
        slopes.append(ode.flow(scale * trial, t_stage, denoised))
    return (start + dt * mix(tableau.weights, slopes)) / schedule.s(t_next)


class RungeKutta(Solver):
    """Ends with an Euler step if its clock reaches zero, since the slope there is 0 / 0."""

    @property
    def tableau(self) -> Tableau:
        raise NotImplementedError

    def step(self, x: Tensor, step: Step) -> Evaluations:
        return runge_kutta(self.tableau, x, step)

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        return runge_kutta(EULER, x, step) if step.schedule.reaches_zero else super().last_step(x, step)


@register("euler")
@dataclass(frozen=True)
class Euler(RungeKutta):
    """One slope a step. On the `edm` clock it is DDIM."""

    tableau = EULER


@register("heun")
@dataclass(frozen=True)
class Heun(RungeKutta):
    """The mean of the slopes at the two ends of the step."""

    order, cost = 2, 2
    tableau = Tableau(stages=[[1]], weights=[1 / 2, 1 / 2])


@register("rk2")
@dataclass(frozen=True)
class RK2(RungeKutta):
    """The general second-order step, whose second slope is at fraction `alpha` of it.

    alpha = 1 is Heun, 1/2 the midpoint rule and 2/3 Ralston's.
    """

    alpha: float = 0.5
    order, cost = 2, 2

    def __post_init__(self) -> None:
        if not 0 < self.alpha <= 1:
            raise InputError(f"alpha is a fraction of the step, above 0 and at most 1, not {self.alpha}.")

    @property
    def tableau(self) -> Tableau:
        return Tableau(stages=[[self.alpha]], weights=[1 - 1 / (2 * self.alpha), 1 / (2 * self.alpha)])
