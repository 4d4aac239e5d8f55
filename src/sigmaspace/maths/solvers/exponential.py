"""Exponential integrators: DDIM, DDPM, DPM-Solver++, UniPC and iPNDM.

They integrate the linear part of the ODE exactly, so they do not depend on the time parameterisation. Each takes the
step that is exact for a constant x0 prediction, and they differ in how they estimate that constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.calculus import lagrange_means, quadrature
from sigmaspace.maths.shared_levels import remembered
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.runge_kutta import mix
from sigmaspace.registry import register


class PastEvaluation(NamedTuple):
    """A state that a solver passed through, with its noise level and its x0 prediction."""

    sigma: Tensor
    x: Tensor
    denoised: Tensor


def mean_denoised(history: Sequence[PastEvaluation], sigma: Tensor, sigma_next: Tensor, eta: float = 0.0) -> Tensor:
    """Return the weighted mean of D over a step, from its Lagrange polynomial in ln(sigma) through the history.

    The exact solution weights D by sigma^-(1 + eta). With only two evaluations, DPM-Solver++ and UniPC instead take the
    line's value at the midpoint, which is more stable over long steps.
    """
    if len(history) == 1:
        return history[0].denoised
    weights = _history_weights(eta, sigma, sigma_next, *(evaluation.sigma for evaluation in history))
    return mix(weights, [evaluation.denoised for evaluation in history])


@remembered
def _history_weights(eta: float, sigma: Tensor, sigma_next: Tensor, *earlier: Tensor) -> list[Tensor]:
    h = (sigma / sigma_next).log()
    knots = [(sigma / level).log() / h for level in earlier]
    node_count = 1 if len(earlier) <= 2 else 16
    nodes, weights = quadrature(node_count, h)
    weights = (weights.log() + (1 + eta) * h[..., None] * nodes).softmax(-1)
    return lagrange_means(knots, nodes, weights)


def usable(history: Sequence[PastEvaluation], step: Step) -> Sequence[PastEvaluation]:
    """Lower the order in the last steps before sigma = 0, like diffusers' `lower_order_final`.

    Those steps are long in ln(sigma), so polynomial extrapolation would overshoot.
    """
    steps_left = step.sigmas.shape[0] - 1 - step.index
    if steps_left >= len(history) or step.sigmas[-1].all():
        return history
    return history[:steps_left]


def exact_coefficients(step: Step, eta: float) -> tuple[Tensor, Tensor]:
    """The factors on x - D and on z in an `ExactStep`."""
    return _exact_coefficients(eta, step.sigma, step.sigma_next)


@remembered
def _exact_coefficients(eta: float, sigma: Tensor, sigma_next: Tensor) -> tuple[Tensor, Tensor]:
    ratio = sigma_next / sigma
    if eta > 0 and (ratio > 1).any():
        raise InputError(
            "With eta above 0, the noise levels must decrease. Set eta=0, or use euler-maruyama to run the SDE forward."
        )
    return ratio ** (1 + eta), sigma_next * (-(2 * eta * ratio.log()).expm1()).sqrt()


@dataclass(frozen=True)
class ExactStep(Solver):
    """Base class for exponential integrators of the reverse SDE, in which `eta` scales the added noise.

    With q = sigma_next / sigma and standard normal z, a step is

        x_next = D + q^(1 + eta) (x - D) + sigma_next sqrt(1 - q^(2 eta)) z

    For a constant D, this solves the SDE of `Dynamics` with beta = eta sigma' / sigma exactly.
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
        history = step.remember(PastEvaluation(step.sigma, x, denoised), keep=self.order)
        denoised = mean_denoised(usable(history, step), step.sigma, step.sigma_next, self.eta)
        decay, std = exact_coefficients(step, self.eta)
        x = denoised + decay * (x - denoised)
        if self.stochastic:
            x = x + std * step.noise(x)
        return x


@register("ddim")
class DDIM(ExactStep):
    """The first-order DDIM sampler, which holds the x0 prediction D constant over each step.

    With q = sigma_next / sigma and standard normal z, a step is

        x_next = D + q^(1 + eta) (x - D) + sigma_next sqrt(1 - q^(2 eta)) z

    eta = 0 is deterministic DDIM (Song et al. 2021, arXiv 2010.02502; `DDIMScheduler` in diffusers), and eta = 1 is
    DDPM. Values in between add a different amount of noise than the paper's eta does.
    """


@register("ddpm")
@dataclass(frozen=True)
class DDPM(DDIM):
    """DDPM's ancestral sampler, which draws each step from the posterior q(x_next | x, y = D).

    See Ho et al. 2020. This is `DDPMScheduler` in diffusers. It is also the same step as Euler ancestral ("Euler a"):
    `sample_euler_ancestral` in k-diffusion and `EulerAncestralDiscreteScheduler` in diffusers.
    """

    eta: float = 1.0


@register("dpmpp-2m")
class DPMpp2M(ExactStep):
    """DPM-Solver++(2M), a second-order multistep solver with one function evaluation (NFE) per step.

    It takes DDIM's step with an extrapolated x0 prediction, where h is the step's length in ln(sigma):

        D + (D - D_previous) h / (2 h_previous)

    See Lu et al. 2022 (arXiv 2211.01095). This is "DPM++ 2M": `sample_dpmpp_2m` in k-diffusion and
    `DPMSolverMultistepScheduler` in diffusers. With eta = 1 it is "DPM++ 2M SDE", `sample_dpmpp_2m_sde`.
    """

    order = 2
    multistep = True


@register("dpmpp-3m")
class DPMpp3M(ExactStep):
    """DPM-Solver++(3M), a third-order multistep solver that fits a parabola to the last three x0 predictions.

    Its counterparts are `sample_dpmpp_3m_sde` in k-diffusion and `DPMSolverMultistepScheduler` with `solver_order=3` in
    diffusers. The first step is first order, which does not lower the overall order when sampling starts at sigma_max,
    where D barely changes.
    """

    order = 3
    multistep = True


@register("unipc")
@dataclass(frozen=True)
class UniPC(Solver):
    """UniPC-2, a predictor-corrector solver of third order with one function evaluation (NFE) per step.

    It predicts with DPM-Solver++(2M), then corrects each step with the evaluation that the next step needs anyway (Zhao
    et al. 2023, arXiv 2302.04867). Its counterpart in diffusers is `UniPCMultistepScheduler`.
    """

    order = 3
    multistep = True
    clocked = False

    def depth(self, steps: int) -> int:
        """Return how many past evaluations the predictor uses on a grid of `steps` steps."""
        return 2

    def step(self, x: Tensor, step: Step) -> Evaluations:
        evaluated, denoised = yield x, step.sigma
        evaluation = PastEvaluation(step.sigma, evaluated, denoised)
        if step.history:
            # Adding the correction, not replacing the state, keeps any edit that the driver made.
            corrected = self._advance(step.history[0], [evaluation, *step.history], step.sigma)
            evaluation = evaluation._replace(x=evaluated + (corrected - x))
        history = step.remember(evaluation, keep=self.depth(len(step.sigmas) - 1))
        return self._advance(evaluation, usable(history, step), step.sigma_next)

    @staticmethod
    def _advance(start: PastEvaluation, history: Sequence[PastEvaluation], sigma_next: Tensor) -> Tensor:
        denoised = mean_denoised(history, start.sigma, sigma_next)
        return denoised + sigma_next / start.sigma * (start.x - denoised)


@register("unipc-3")
class UniPC3(UniPC):
    """UniPC-3, the fourth-order UniPC whose predictor uses the last three function evaluations.

    Its counterpart in diffusers is `UniPCMultistepScheduler` with `solver_order=3`.
    """

    order = 4

    def depth(self, steps: int) -> int:
        return 3


ADAMS_BASHFORTH = [[1.0], [3 / 2, -1 / 2], [23 / 12, -16 / 12, 5 / 12], [55 / 24, -59 / 24, 37 / 24, -9 / 24]]


@register("ipndm")
@dataclass(frozen=True)
class IPNDM(Solver):
    """The improved pseudo-numerical method (iPNDM), an Adams-Bashforth solver on epsilon predictions.

    It takes DDIM's step with a combination of the last four epsilon predictions (Zhang and Chen 2023, arXiv
    2204.13902), and differs from PLMS only in its first steps. As in the paper, the coefficients are those for equal
    steps, so on other grids it is second order.
    """

    order = 2
    multistep = True
    clocked = False

    def step(self, x: Tensor, step: Step) -> Evaluations:
        x, denoised = yield x, step.sigma
        slopes = step.remember((x - denoised) / step.sigma, keep=len(ADAMS_BASHFORTH))
        return x + (step.sigma_next - step.sigma) * mix(ADAMS_BASHFORTH[len(slopes) - 1], slopes)
