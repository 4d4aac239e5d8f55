"""The one loop that runs every solver."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.tensors import at_least_float32, levels_for
from sigmaspace.registry import create

Noise = Callable[[Tensor], Tensor]
Callback = Callable[[Tensor, Tensor], object]


def solve(
    denoiser: Denoise,
    x: Tensor,
    sigmas: Tensor | Sequence[float],
    solver: Solver | str = "heun",
    schedule: Schedule | str = "edm",
    *,
    noise: torch.Generator | Noise | None = None,
    callback: Callback | None = None,
    trajectory: bool = False,
    host_sigma: bool = False,
) -> Tensor:
    """Carry the unscaled state x [B, ...] from the level sigmas[0] to sigmas[-1].

    Falling levels sample; rising ones invert data into noise. The result is differentiable, and in
    float32 or better.

    Args:
        denoiser: any callable (x, sigma [B]) -> the estimate of clean data.
        x: the start.
        sigmas: levels that fall or rise strictly. Only the last may be zero.
        solver: a name such as "heun" or "ddim:eta=0.5", or a Solver.
        schedule: the clock that Runge-Kutta and Euler-Maruyama steps are taken in.
        noise: for a stochastic solver, a generator, or a function like `torch.randn_like`. Without
            one, the noise is fresh each time. The global random state is never used.
        callback: called with (x, sigma) after each step.
        trajectory: return the state at every level, [len(sigmas), B, ...].
        host_sigma: hand the denoiser each level as one number on the host, to branch on without
            waiting for a GPU. An adaptive solver still gives one for each sample.
    """
    x = at_least_float32(x)
    solver, schedule = create("solver", solver), create("schedule", schedule)
    sigmas = _checked(sigmas, schedule, x.dtype)
    states = [x] if trajectory else []

    def after_step(state: Tensor, sigma: Tensor) -> None:
        if trajectory:
            states.append(state)
        if callback:
            callback(state, sigma)

    requests = integrate(solver, x, sigmas, schedule, noise if callable(noise) else _gaussian(noise), after_step)
    reply: Any = None
    while True:
        try:
            x, sigma = requests.send(reply)
        except StopIteration as finished:
            return torch.stack(states) if trajectory else finished.value
        denoised = denoiser(x, sigma if host_sigma else levels_for(sigma, x))
        if denoised.shape != x.shape:
            raise InputError(f"The denoiser returned shape {tuple(denoised.shape)} for x of shape {tuple(x.shape)}.")
        reply = x, denoised.to(x.dtype)


def integrate(
    solver: Solver, x: Tensor, sigmas: Tensor, schedule: Schedule, noise: Noise, after_step: Callback
) -> Evaluations:
    """A solver's requests over a whole grid, for whoever owns the denoiser to answer."""
    history: list[Any] = []
    for index, (sigma, sigma_next) in enumerate(pairwise(sigmas)):
        take = solver.last_step if sigma_next == 0 else solver.step
        x = yield from take(x, Step(sigma, sigma_next, index, sigmas, schedule, noise, history))
        after_step(x, sigma_next)
    return x


def evaluation_levels(
    sigmas: Tensor | Sequence[float], solver: Solver | str = "heun", schedule: Schedule | str = "edm"
) -> list[float]:
    """Every level at which a fixed-grid solver will evaluate the denoiser, in order, churn included."""
    chosen = create("solver", solver)
    if chosen.cost is None:
        raise InputError("An adaptive solver chooses its levels as it goes, so they cannot be listed.")
    levels = []

    def record(x: Tensor, sigma: Tensor) -> Tensor:
        levels.append(float(sigma.detach()))
        return x

    solve(
        record,
        torch.zeros(1, *chosen.example_shape, dtype=torch.float64),
        sigmas,
        chosen,
        schedule,
        noise=torch.zeros_like,
    )
    return levels


def _checked(levels: Tensor | Sequence[float], schedule: Schedule, dtype: torch.dtype) -> Tensor:
    """The levels in the state's precision, and on the host, so that branching on them never stalls a GPU."""
    sigmas = torch.as_tensor(levels, dtype=dtype, device="cpu")
    if sigmas.ndim != 1 or len(sigmas) < 2:
        raise InputError(f"sigmas must list at least two levels, and has shape {tuple(sigmas.shape)}.")
    if not (sigmas.isfinite().all() and (sigmas[:-1] > 0).all() and sigmas[-1] >= 0):
        raise InputError("sigmas must be finite and positive, but for a final zero. Start an inversion at sigma_min.")
    if (stalled := sigmas.diff() * (sigmas[-1] - sigmas[0]).sign() <= 0).any():
        at = int(stalled.nonzero()[0])
        before, after = sigmas[at : at + 2].tolist()
        raise InputError(f"sigmas must fall or rise strictly, but level {at} is {before:.6g} and the next {after:.6g}.")
    schedule.check()
    low, high = schedule.sigma_limits
    least, most = (float(end) for end in sigmas.detach()[sigmas > 0].aminmax())
    if least < low * (1 - 1e-5) or most > high * (1 + 1e-5):
        raise InputError(
            f"The levels run from {least:.5g} to {most:.5g}, but the schedule {type(schedule).__name__} "
            f"covers only {low:.5g} to {high:.5g}. Narrow the grid, or use the edm schedule."
        )
    return sigmas


def _gaussian(generator: torch.Generator | None) -> Noise:
    if generator is None:
        generator = torch.Generator()
        generator.seed()
    return lambda x: torch.randn(x.shape, generator=generator, dtype=x.dtype, device=generator.device).to(x.device)
