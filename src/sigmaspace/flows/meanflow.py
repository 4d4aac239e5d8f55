"""MeanFlow (Geng et al. 2025, arXiv 2505.13447), whose network learns the average velocity over a whole step.

It works in the flow schedule's time t = sigma / (1 + sigma), on z = (1 - t) x. The denoiser is also told an earlier
time r to jump to, and stands for the velocity

    u(z, t, r) = (z - D(x; sigma, r)) / t        so that        z_r = z - (t - r) u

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
from sigmaspace.registry import create, register

FLOW = schedules.Flow()
#: It brings the jump to the size of the features that it is added to.
JUMP_GAIN = 4.0
#: It keeps the adaptive weight finite.
ERROR_FLOOR = 1e-3


def jump_input(t: Tensor, r: Tensor) -> dict[str, Tensor]:
    """The denoiser's keywords for jumps from t to r, both [B]. No jump is zero, as a network takes a missing input."""
    return {"extra_values": JUMP_GAIN * (1 - r / t)[:, None]}


def average_velocity(denoiser: Denoise, z: Tensor, t: Tensor, r: Tensor, condition: Mapping[str, Tensor]) -> Tensor:
    """u(z, t, r), shaped like z [B, ...]."""
    denoised = denoiser(z / per_example(1 - t, z), FLOW.sigma(t), **condition, **jump_input(t, r))
    return (z - denoised) / per_example(t, z)


@register("meanflow", context=["density"])
class MeanFlow(Objective):
    """The MeanFlow identity as a loss, with v the velocity at t. The bracket is one Jacobian-vector product.

        target = v - (t - r) (du/dt + (du/dz) v)        e = mean((u - stopgrad target)^2)
        L = e / stopgrad(e + 0.001)^power

    Args:
        density: that of the noise level at t, and at r.
        jump_share: the share of the examples that jump. The rest have r = t, which is plain flow matching.
        end_share: the share of the jumps that go to r = 0, as a single step does.
        power: that of the adaptive weight. It makes the loss robust, and biases it where examples have few values.
        learnt_velocity: whether a jump's v is the EMA's u(z, t, t). Otherwise it is noise - y, which is far noisier.
    """

    sampling = MappingProxyType({"solver": "flow-map", "schedule": "flow", "grid": "trailing", "steps": 1})
    differentiates_network = True

    def __init__(
        self,
        density: densities.Density | str | None = None,
        jump_share: float = 0.5,
        end_share: float = 0.5,
        power: float = 0.0,
        learnt_velocity: bool = True,
    ) -> None:
        super().__init__()
        if not (0 < jump_share < 1 and 0 <= end_share <= 1 and 0 <= power <= 1):
            raise InputError("jump_share must lie between 0 and 1, and end_share and power from 0 to 1.")
        self.density: densities.Density = create("density", density or densities.Uniform(FLOW))
        self.jump_share = jump_share
        self.end_share = end_share
        self.power = power
        self.learnt_velocity = learnt_velocity

    def extra_inputs(self, shape: Sequence[int]) -> Mapping[str, int]:
        return {"extra_values": 1}

    def draw(self, y: Tensor, generator: torch.Generator) -> Draws:
        draws = super().draw(y, generator)
        jumps, ends, other = torch.rand(3, len(y), generator=generator, device=generator.device)
        return draws.adding(jumps=jumps < self.jump_share, ends=ends < self.end_share, other=other)

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> dict[str, Tensor]:
        if batch.mask is not None:
            raise InputError("MeanFlow needs every value of an example, and these have gaps. Use another recipe.")
        t, r = self._times(draws)
        target = draws.noise - batch.y
        z = batch.y + per_example(t, batch.y) * target
        u = average_velocity(denoiser, z, t, r, batch.condition)

        jumps = draws.extra["jumps"]
        rows = jumps.nonzero()[:, 0] if jumps.is_cpu else slice(None)  # picking them out would stall a GPU
        if len(z[rows]):
            own = target[rows]
            jumped = self._jump_target(denoiser, state, z[rows], t[rows], r[rows], own, batch.rows(rows).condition)
            target[rows] = jumped.where(per_example(jumps[rows], own), own)
        error = batch.mean((u - target).square())
        return {"loss": error / (error.detach() + ERROR_FLOOR) ** self.power, "plain_loss": error}

    def _times(self, draws: Draws) -> tuple[Tensor, Tensor]:
        jumps = draws.extra["jumps"]
        first = FLOW.time(self.density.quantile(draws.uniform))
        second = FLOW.time(self.density.quantile(draws.extra["other"])).where(jumps, first)
        return first.maximum(second), first.minimum(second).masked_fill(jumps & draws.extra["ends"], 0)

    @torch.no_grad()
    def _jump_target(
        self,
        denoiser: Denoise,
        state: TrainingState,
        z: Tensor,
        t: Tensor,
        r: Tensor,
        v: Tensor,
        condition: Mapping[str, Tensor],
    ) -> Tensor:
        if self.learnt_velocity:
            v = average_velocity(state.ema, z, t, t, condition)

        def to_r(z: Tensor, t: Tensor) -> Tensor:
            return average_velocity(denoiser, z, t, r, condition)

        derivative = torch.func.jvp(to_r, (z, t), (v, torch.ones_like(t)))[1]
        return v - per_example(t - r, z) * derivative


@register("flow-map")
@dataclass(frozen=True)
class FlowMap(Solver):
    """The solver of a MeanFlow model, which crosses each step, however long, in one function evaluation (NFE).

    x_next = D + (sigma_next / sigma) (x - D)        with D told where the step ends
    """

    takes_noise_maps = False
    passes_inputs = True
    jumps = True

    def step(self, x: Tensor, step: Step) -> Evaluations:
        t, r = (batched_sigma(FLOW.time(sigma), x) for sigma in (step.sigma, step.sigma_next))
        x, denoised = yield x, step.sigma, jump_input(t, r)
        return denoised + step.sigma_next / step.sigma * (x - denoised)

    last_step = step
