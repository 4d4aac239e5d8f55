"""Solvers that integrate the linear part exactly, and so are the same on every clock.

Each is the exact step for a constant denoiser, handed a better and better constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.calculus import quadrature
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.runge_kutta import mix
from sigmaspace.registry import register


class Evaluation(NamedTuple):
    """A state that a solver passed through, and the denoiser's output there."""

    sigma: Tensor
    x: Tensor
    denoised: Tensor


def mean_denoised(history: Sequence[Evaluation], sigma: Tensor, sigma_next: Tensor, eta: float = 0.0) -> Tensor:
    """The constant that stands for D over a step, from its polynomial in ln(sigma) through the history.

    The exact step weights D by sigma^-(1 + eta), so that is the mean to take. Through two history,
    DPM-Solver++ and UniPC take the line's value halfway instead, which is steadier over long steps.
    """
    h = (sigma / sigma_next).log()
    knots = [(sigma / evaluation.sigma).log() / h for evaluation in history]
    nodes, weights = quadrature(1 if len(history) <= 2 else 16, h)
    weights = (weights.log() + (1 + eta) * h * nodes).softmax(0)
    shares = []
    for index, knot in enumerate(knots):
        lagrange = weights
        for other in knots[:index] + knots[index + 1 :]:
            lagrange = lagrange * (nodes - other) / (knot - other)
        shares.append(lagrange.sum())
    return mix(torch.stack(shares), [evaluation.denoised for evaluation in history])


def usable(history: Sequence[Evaluation], step: Step) -> Sequence[Evaluation]:
    """Fewer history just before the step to zero, where steps are long in ln(sigma) and polynomials swing."""
    return history[: len(step.sigmas) - 1 - step.index] if step.sigmas[-1] == 0 else history


@dataclass(frozen=True)
class ExactStep(Solver):
    """x' = D + q^(1 + eta) (x - D) + sigma' sqrt(1 - q^(2 eta)) z, where q = sigma' / sigma.

    This solves the reverse SDE with beta = eta sigma' / sigma exactly while D is constant.
    """

    eta: float = 0.0
    clocked = False

    def __post_init__(self) -> None:
        if not 0 <= self.eta < torch.inf:
            raise InputError(f"eta must be zero or more, not {self.eta}.")

    @property
    def stochastic(self) -> bool:
        return self.eta > 0

    def step(self, x: Tensor, step: Step) -> Evaluations:
        x, denoised = yield x, step.sigma
        history = step.remember(Evaluation(step.sigma, x, denoised), keep=self.order)
        denoised = mean_denoised(usable(history, step), step.sigma, step.sigma_next, self.eta)
        ratio = step.sigma_next / step.sigma
        x = denoised + ratio ** (1 + self.eta) * (x - denoised)
        if not self.stochastic:
            return x
        if ratio > 1:
            raise InputError("With eta, the levels must fall. To run the SDE forward, use euler-maruyama.")
        return x + step.sigma_next * (-(2 * self.eta * ratio.log()).expm1()).sqrt() * step.noise(x)


@register("ddim")
class DDIM(ExactStep):
    """D is frozen over the step. eta = 0 is DDIM (Song et al. 2021, arXiv 2010.02502), and eta = 1 is DDPM."""


@register("ddpm")
@dataclass(frozen=True)
class DDPM(DDIM):
    """The ancestral sampler: each step draws from the posterior q(x' | x, y = D) (Ho et al. 2020)."""

    eta: float = 1.0


@register("dpmpp-2m")
class DPMpp2M(ExactStep):
    """DPM-Solver++ (Lu et al. 2022, arXiv 2211.01095), with D + (D - D_previous) h / (2 h_previous) for D."""

    order, multistep = 2, True


@register("dpmpp-3m")
class DPMpp3M(ExactStep):
    """DPM-Solver++ with a parabola through the last three evaluations.

    Its first step has only one. That costs the order nothing from the top of the range, where D barely moves.
    """

    order, multistep = 3, True


@register("unipc")
@dataclass(frozen=True)
class UniPC(Solver):
    """UniPC-2 (Zhao et al. 2023, arXiv 2302.04867): DPM-Solver++, with each step redone once its end is evaluated.

    The correction reuses the evaluation that the next step needs anyway, and gains an order for free.
    """

    order, multistep, clocked = 3, True, False

    def depth(self, steps: int) -> int:
        """How many evaluations it predicts from."""
        return 2

    def step(self, x: Tensor, step: Step) -> Evaluations:
        evaluated, denoised = yield x, step.sigma
        evaluation = Evaluation(step.sigma, evaluated, denoised)
        if step.history:
            # Adding the correction, not replacing the state, keeps any edit that the driver made.
            corrected = self._cross(step.history[0], [evaluation, *step.history], step.sigma)
            evaluation = evaluation._replace(x=evaluated + (corrected - x))
        history = step.remember(evaluation, keep=self.depth(len(step.sigmas) - 1))
        return self._cross(evaluation, usable(history, step), step.sigma_next)

    @staticmethod
    def _cross(start: Evaluation, history: Sequence[Evaluation], sigma_next: Tensor) -> Tensor:
        denoised = mean_denoised(history, start.sigma, sigma_next)
        return denoised + sigma_next / start.sigma * (start.x - denoised)


@register("unipc-3")
class UniPC3(UniPC):
    """UniPC that predicts from three evaluations."""

    order = 4

    def depth(self, steps: int) -> int:
        return 3


ADAMS_BASHFORTH = [[1.0], [3 / 2, -1 / 2], [23 / 12, -16 / 12, 5 / 12], [55 / 24, -59 / 24, 37 / 24, -9 / 24]]


@register("ipndm")
@dataclass(frozen=True)
class IPNDM(Solver):
    """DDIM with an Adams-Bashforth mix of the last four noise estimates (Zhang and Chen 2023, arXiv 2204.13902).

    The coefficients are those for even steps, as in the paper, so on other grids its order is two.
    """

    order, multistep, clocked = 2, True, False

    def step(self, x: Tensor, step: Step) -> Evaluations:
        x, denoised = yield x, step.sigma
        slopes = step.remember((x - denoised) / step.sigma, keep=len(ADAMS_BASHFORTH))
        return x + (step.sigma_next - step.sigma) * mix(ADAMS_BASHFORTH[len(slopes) - 1], slopes)
