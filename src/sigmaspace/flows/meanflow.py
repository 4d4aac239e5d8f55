"""MeanFlow (Geng et al. 2025, arXiv 2505.13447), whose network learns the average velocity over a whole step.

It works in the flow schedule's time t = sigma / (1 + sigma), on z = (1 - t) x. The denoiser is also told the jump
t - r to an earlier time r, and stands for the velocity

    u(z, t, r) = (z - D(x; sigma, t - r)) / t        so that        z_r = z - (t - r) u

That is DDIM's step with this D. With no jump, D is the ordinary denoiser, so every other solver works too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths import densities, schedules
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.objectives import Draws, Objective, TrainingState
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.tensors import batched_sigma, per_example
from sigmaspace.recipes.design import RECIPES, Recipe
from sigmaspace.registry import create, register

FLOW = schedules.Flow()
#: It keeps the adaptive weight finite.
ERROR_FLOOR = 1e-3

RECIPES["meanflow"] = Recipe(
    "flow", "flow:time_scale=1", "uniform", None, "flow-map", "trailing", 1, objective="meanflow"
)


def jump_input(jump: Tensor) -> dict[str, Tensor]:
    """The denoiser's keywords for jumps t - r [B]. No jump is zeros, which is what a network takes for no input."""
    return {"extra_values": JUMP_GAIN * jump[:, None]}


JUMP_GAIN = 4.0


@register("meanflow", context=["density"])
class MeanFlow(Objective):
    """The MeanFlow identity as a loss, in which v = noise - y is the velocity of each example's own straight path.

        target = v - (t - r) (du/dt + (du/dz) v)        e = mean((u - stopgrad target)^2)
        L = e / stopgrad(e + 0.001)^power

    The bracket is one Jacobian-vector product. The term "plain_loss" is e.

    Args:
        density: that of the noise level at t.
        jump_share: the share of the examples that jump. The rest have r = t, which is plain flow matching.
        power: that of the adaptive weight, which keeps the large errors of long jumps from drowning the rest.
    """

    sampling = MappingProxyType({"solver": "flow-map", "schedule": "flow", "grid": "trailing", "steps": 1})

    def __init__(
        self, density: densities.Density | str | None = None, jump_share: float = 0.5, power: float = 0.5
    ) -> None:
        super().__init__()
        if not (0 < jump_share <= 1 and 0 <= power <= 1):
            raise InputError(
                f"jump_share is above 0, power at least 0, and both at most 1, not {jump_share} and {power}."
            )
        self.density: densities.Density = create("density", density or densities.Uniform(FLOW))
        self.jump_share = jump_share
        self.power = power

    def extra_inputs(self, shape: Sequence[int]) -> Mapping[str, int]:
        return {"extra_values": 1}

    def draw(self, y: Tensor, generator: torch.Generator) -> Draws:
        draws = super().draw(y, generator)
        jumps, other = torch.rand(2, len(y), generator=generator, device=generator.device)
        return draws.adding(jumps=jumps < self.jump_share, other=other)

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> dict[str, Tensor]:
        if batch.mask is not None:
            raise InputError("MeanFlow needs every value of an example, and these have gaps. Use another recipe.")
        t, r = self._times(draws)
        velocity = draws.noise - batch.y
        z = batch.y + per_example(t, batch.y) * velocity

        def average_velocity(z: Tensor, t: Tensor) -> Tensor:
            x = z / per_example(1 - t, z)
            denoised = denoiser(x, FLOW.sigma(t), **batch.condition, **jump_input(t - r))
            return (z - denoised) / per_example(t, z)

        u, derivative = torch.func.jvp(average_velocity, (z, t), (velocity, torch.ones_like(t)))[:2]
        target = velocity - per_example(t - r, z) * derivative
        error = batch.mean((u - target.detach()).square())
        return {"loss": error / (error.detach() + ERROR_FLOOR) ** self.power, "plain_loss": error}

    def _times(self, draws: Draws) -> tuple[Tensor, Tensor]:
        first = FLOW.time(self.density.quantile(draws.uniform))
        second = FLOW.time(self.density.quantile(draws.extra["other"])).where(draws.extra["jumps"], first)
        return first.maximum(second), first.minimum(second)


@register("flow-map")
@dataclass(frozen=True)
class FlowMap(Solver):
    """The solver of a MeanFlow model, which crosses each step, however long, in one function evaluation (NFE).

    x_next = D + (sigma_next / sigma) (x - D)        with D told where the step ends
    """

    takes_noise_maps = False
    passes_inputs = True

    def step(self, x: Tensor, step: Step) -> Evaluations:
        jump = FLOW.time(step.sigma) - FLOW.time(step.sigma_next)
        x, denoised = yield x, step.sigma, jump_input(batched_sigma(jump, x))
        return denoised + step.sigma_next / step.sigma * (x - denoised)

    last_step = step
