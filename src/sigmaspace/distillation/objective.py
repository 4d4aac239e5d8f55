"""The objective that turns a denoiser into a map from noise to samples, for one step or two."""

from typing import Self

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.integration import solve
from sigmaspace.maths.objectives import Draws, Objective, TrainingState
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.mixture.parts import boosted
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import describe, register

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
        self.sigma_max, self.sigma_min, self.teacher_steps, self.boost = sigma_max, sigma_min, teacher_steps, boost

    def completed(self, teacher: Sampler) -> Self:
        """With this sampler's choices for those that were left open."""
        given = {name: value for name, value in describe(self)["options"].items() if value and name != "boost"}
        first = given.get("sigma_max", teacher.sigma_max)
        chosen = {"sigma_max": first, "sigma_min": min(teacher.sigma_min, first / 4), "teacher_steps": teacher.steps}
        return type(self)(**chosen | given, boost=teacher.boost)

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
        sigmas, teacher, condition = self.sigmas, boosted(state.teacher, self.boost), batch.condition
        first, second = sigmas[[0, self._middle]].tolist()
        with torch.no_grad():
            normal = (2 * draws.uniform - 1).erfinv()[:, None] * 2**0.5
            start = state.prior.sample(draws.noise, first, lambda like: normal, **condition)
            path = solve(lambda x, sigma: teacher(x, sigma, **condition), start, sigmas, "unipc", trajectory=True)
        later = SCRAMBLE * draws.uniform % 1 < SECOND_SHARE
        x, sigma = path[self._middle].where(per_example(later, start), start), torch.where(later, second, first)
        return flat(denoiser(x, sigma, **condition) - path[-1]).square().mean(1).add(1e-8).sqrt()
