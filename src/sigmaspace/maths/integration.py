"""The integration loop that drives every solver."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.noise_maps import checked_noise_maps, requests_per_value
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.solvers.base import Evaluations, Request, Solver, Step
from sigmaspace.maths.tensors import as_type, at_least_float32, batched_sigma, is_per_value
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
    """Integrate the probability-flow ODE or an SDE from the noise level sigmas[0] to sigmas[-1].

    Decreasing noise levels generate samples. Increasing ones invert data into noise, as in DDIM inversion.

    Args:
        denoiser: Any callable that maps (x [B, ...], sigma [B]) to the x0 prediction D(x; sigma).
        x: The initial unscaled state y + sigmas[0] noise, [B, ...].
        sigmas: Strictly decreasing or strictly increasing noise levels. Only the last may be zero. For a noise level
            for each value, give [levels, ...], in which each level broadcasts against x. A value may then wait at any
            level, and one that is at zero is known, and is kept. The denoiser's sigma is then shaped like x.
        solver: A `Solver`, or a name such as "heun" or "ddim:eta=0.5".
        schedule: The time parameterisation in which Runge-Kutta and Euler-Maruyama solvers take their steps.
        noise: The source of a stochastic solver's noise: a generator, or a function like `torch.randn_like`. By default
            each call draws different noise. The global random state is never used.
        callback: A function that is called with (x, sigma) after each step.
        trajectory: Whether to return the state at every noise level.
        host_sigma: Whether to pass sigma to the denoiser as a scalar on the CPU, so that it can branch on sigma without
            synchronising with the GPU. An adaptive solver still passes one value per sample.

    Returns:
        The final state [B, ...], or with `trajectory` all states [len(sigmas), B, ...]. The result is differentiable,
            and in at least float32.
    """
    x = at_least_float32(x)
    solver = create("solver", solver)
    schedule = create("schedule", schedule)
    sigmas = _validated_sigmas(sigmas, schedule, x, solver)
    if not callable(noise):
        noise = _gaussian(noise)
    states = [x] if trajectory else []

    def after_step(state: Tensor, sigma: Tensor) -> None:
        if trajectory:
            states.append(state)
        if callback:
            callback(state, sigma)

    requests = solver_requests(solver, x, sigmas, schedule, noise, after_step)
    reply: Any = None
    while True:
        try:
            x, sigma, inputs = Request(*requests.send(reply))
        except StopIteration as finished:
            return torch.stack(states) if trajectory else finished.value
        if not host_sigma:
            sigma = batched_sigma(sigma, x)
        denoised = denoiser(x, sigma, **inputs)
        if denoised.shape != x.shape:
            raise InputError(
                f"The denoiser returned shape {tuple(denoised.shape)} for x of shape {tuple(x.shape)}. It must return "
                "the shape of x."
            )
        reply = x, as_type(denoised, x.dtype)


def solver_requests(
    solver: Solver, x: Tensor, sigmas: Tensor, schedule: Schedule, noise: Noise, after_step: Callback
) -> Evaluations:
    """Run a solver over a whole grid, yielding each of its requests for a function evaluation to the caller."""
    history: list[Any] = []
    if is_per_value(sigmas):
        first = Step(sigmas[0], sigmas[1], 0, sigmas, schedule, noise, history)
        return (yield from requests_per_value(solver, x, first, after_step))
    for index, (sigma, sigma_next) in enumerate(pairwise(sigmas)):
        take = solver.last_step if not sigma_next else solver.step
        x = yield from take(x, Step(sigma, sigma_next, index, sigmas, schedule, noise, history))
        after_step(x, sigma_next)
    return x


def evaluation_levels(
    sigmas: Tensor | Sequence[float], solver: Solver | str = "heun", schedule: Schedule | str = "edm"
) -> list[float]:
    """List the noise level of each function evaluation (NFE) of a fixed-grid solver, in order and with churn."""
    chosen = create("solver", solver)
    if chosen.cost is None:
        raise InputError(
            "An adaptive solver chooses its noise levels as it runs, so they cannot be listed. Use a fixed-grid "
            "solver, such as heun."
        )
    levels = []

    def record(x: Tensor, sigma: Tensor, **inputs: Tensor) -> Tensor:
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


def _validated_sigmas(levels: Tensor | Sequence[float], schedule: Schedule, x: Tensor, solver: Solver) -> Tensor:
    """Validate the noise levels. A plain list goes to the CPU, so that branching on it never stalls a GPU."""
    if isinstance(levels, list | tuple) and levels and all(isinstance(level, Tensor) for level in levels):
        levels = torch.stack(levels)
    sigmas = torch.as_tensor(levels, dtype=x.dtype)
    if is_per_value(sigmas):
        sigmas = checked_noise_maps(sigmas, x, solver)
    else:
        sigmas = sigmas.cpu()
        _require_monotone(sigmas)
    _require_covered(sigmas, schedule)
    return sigmas


def _require_monotone(sigmas: Tensor) -> None:
    if sigmas.ndim != 1 or len(sigmas) < 2:
        raise InputError(f"sigmas must list at least two noise levels, but has shape {tuple(sigmas.shape)}.")
    *leading, last = (level.item() for level in sigmas.detach())
    if not (all(0 < level < math.inf for level in leading) and 0 <= last < math.inf):
        raise InputError(
            "sigmas must be finite and positive, except for a final zero. Start an inversion at sigma_min."
        )
    for at, (before, after) in enumerate(pairwise([*leading, last])):
        if (after - before) * (last - leading[0]) <= 0:
            raise InputError(
                f"sigmas must be strictly decreasing or increasing, but sigmas[{at}] is {before:.6g} and the next is "
                f"{after:.6g}."
            )


def _require_covered(sigmas: Tensor, schedule: Schedule) -> None:
    schedule.check()
    low, high = schedule.sigma_limits
    if (low, high) == (0, math.inf) or not sigmas.any():
        return
    least, most = (float(end) for end in sigmas.detach()[sigmas > 0].aminmax())
    if least < low * (1 - 1e-5) or most > high * (1 + 1e-5):
        raise InputError(
            f"The noise levels run from {least:.5g} to {most:.5g}, but the schedule {type(schedule).__name__} covers "
            f"only {low:.5g} to {high:.5g}. Keep sigma_min and sigma_max within that range, or use the edm schedule."
        )


def _gaussian(generator: torch.Generator | None) -> Noise:
    if generator is None:
        generator = torch.Generator()
        generator.seed()
    return lambda x: torch.randn(x.shape, generator=generator, dtype=x.dtype, device=generator.device).to(x.device)
