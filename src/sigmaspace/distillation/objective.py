"""The objective that turns a denoiser into a map from noise to samples, for one step or two."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.integration import solve
from sigmaspace.maths.objectives import Draws, Objective, TrainingState
from sigmaspace.maths.priors import Prior
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.model.boosting import boosted
from sigmaspace.networks.pyramid import pyramid_in
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import register

#: The share of the examples that train the second step.
SECOND_SHARE = 0.2
#: An example's uniform number picks its start. Its multiple by this prime picks the step that it trains.
SCRAMBLE = 997


@register("distillation")
class Distillation(Objective):
    """The student maps a point on the teacher's probability-flow ODE to that path's end, as a consistency model does.

        x ~ prior(sigma_max)        L = |D(x_sigma; sigma) - x_0| per element

    The norm is not squared, so that a few paths that are hard to follow do not blur the rest. sigma is sigma_max, or
    that of the second step. See Luhman and Luhman 2021 (arXiv 2101.02388), and Song et al. 2023 (arXiv 2303.01469).

    Args:
        sigma_max: the noise level at which paths begin.
        sigma_min: the last noise level of the teacher's steps.
        teacher_steps: the steps of UniPC that solve each path.
        boost: the teacher's boost.
    """

    needs_teacher = True

    def __init__(
        self,
        sigma_max: float | None = None,
        sigma_min: float | None = None,
        teacher_steps: int | None = None,
        boost: float = 1.0,
    ) -> None:
        super().__init__()
        require_positive(sigma_max=sigma_max, sigma_min=sigma_min, teacher_steps=teacher_steps, boost=boost)
        if teacher_steps == 1:
            raise InputError("A teacher of one step has nothing to teach. Raise --teacher-steps.")
        self.sigma_max = sigma_max
        self.sigma_min = sigma_min
        self.teacher_steps = teacher_steps
        self.boost = boost

    def completed(self, teacher: Sampler) -> Self:
        """With this sampler's choices for those that were left open."""
        sigma_max = self.sigma_max or teacher.sigma_max
        sigma_min = self.sigma_min or min(teacher.sigma_min, sigma_max / 4)
        return type(self)(sigma_max, sigma_min, self.teacher_steps or teacher.steps, teacher.boost)

    def as_teacher(self, denoiser: nn.Module) -> nn.Module:
        """Only the student runs every scale of a pyramid."""
        pyramid = pyramid_in(denoiser)
        if pyramid:
            pyramid.set_cascade(False)
        return denoiser

    def refusal(self, capability: Capability) -> str | None:
        if capability != "denoising":
            return None
        return (
            "needs a denoiser, and this model is distilled: it only samples, in one or two steps. "
            "Use the model that it was distilled from."
        )

    @property
    def sigmas(self) -> Tensor:
        """The teacher's noise levels."""
        if not (self.teacher_steps and self.sigma_min and self.sigma_max):
            raise InputError("Outside `distill`, distillation needs its sigma_max, sigma_min and teacher_steps.")
        return grids.Geometric()(self.teacher_steps, self.sigma_min, self.sigma_max)

    @property
    def sampler(self) -> Sampler:
        """The student's. Its second step adds fresh noise, at the middle one of the teacher's noise levels."""
        first, second = self.sigmas[[0, self._middle]].tolist()
        return Sampler(solvers.DDPM(), grids.Geometric(), schedules.EDM(), second, first, steps=2, clamp=True)

    @property
    def _middle(self) -> int:
        return (len(self.sigmas) - 1) // 2

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> Tensor:
        if state.teacher is None or state.prior is None:
            raise InputError("Distillation needs a teacher and a prior in its TrainingState.")
        path = self._teacher_path(state.teacher, state.prior, batch.condition, draws)
        first_sigma, second_sigma = self.sigmas[[0, self._middle]].tolist()
        is_second_step = SCRAMBLE * draws.uniform % 1 < SECOND_SHARE
        x = torch.where(per_example(is_second_step, path[0]), path[self._middle], path[0])
        sigma = torch.where(is_second_step, second_sigma, first_sigma)
        error = denoiser(x, sigma, **batch.condition) - path[-1]
        return flat(error).square().mean(1).add(1e-8).sqrt()

    @torch.no_grad()
    def _teacher_path(self, teacher: Denoise, prior: Prior, condition: Mapping[str, Tensor], draws: Draws) -> Tensor:
        """The states of the teacher's ODE at each of its noise levels, from a draw of the prior: [levels, B, ...]."""
        sigmas = self.sigmas
        guided = boosted(teacher, self.boost)
        normal = (2 * draws.uniform - 1).erfinv()[:, None] * 2**0.5  # with which a mixture picks its component
        start = prior.sample(draws.noise, float(sigmas[0]), lambda like: normal, **condition)
        return solve(lambda x, sigma: guided(x, sigma, **condition), start, sigmas, "unipc", trajectory=True)
