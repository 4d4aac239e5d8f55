"""Solving with a noise level for each value, as in diffusion forcing (Chen et al. 2024, arXiv 2407.01392).

    dx_i = (x_i - D_i(x; sigma)) d(ln sigma_i)

That holds along any path of the vector sigma. A solver's formulas are elementwise, so they serve for the values that
move in a step. The others are held still here, and no solver need know of them.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.solvers.base import Evaluations, Request, Solver, Step
from sigmaspace.maths.tensors import broadcasts


def checked_noise_maps(sigmas: Tensor, x: Tensor, solver: Solver) -> Tensor:
    """Noise levels [levels, ...] as [levels, *x.shape], on the device of x."""
    if not solver.takes_noise_maps:
        raise InputError(f"The solver {type(solver).__name__} takes one noise level for all values. Use another.")
    if len(sigmas) < 2 or not broadcasts(sigmas.shape[1:], x.shape):
        raise InputError(
            f"sigmas has shape {list(sigmas.shape)}. Along its first axis it must list at least two noise levels, each "
            f"of which is a number or broadcasts against x, {list(x.shape)}."
        )
    if not (sigmas.isfinite() & (sigmas >= 0)).all():
        raise InputError("sigmas must be finite, and zero or more.")
    changes = sigmas.diff(dim=0)
    rises = (changes > 0).any()
    if rises and (changes < 0).any():
        raise InputError("The values' noise levels must all fall or stay, or else all rise or stay. Some do each.")
    if ((changes > 0) & (sigmas[:-1] == 0)).any():
        raise InputError("A noise level cannot rise from zero. Start an inversion at sigma_min.")
    missing_axes = [1] * (x.ndim + 1 - sigmas.ndim)
    return sigmas.to(x.device).reshape(len(sigmas), *missing_axes, *sigmas.shape[1:]).expand(-1, *x.shape)


def requests_per_value(
    solver: Solver, x: Tensor, first: Step, after_step: Callable[[Tensor, Tensor], object]
) -> Evaluations:
    """Run a solver over the whole grid of which `first` is the first step."""
    moved_before = None
    for index, (sigma, sigma_next) in enumerate(pairwise(first.sigmas)):
        step = replace(first, sigma=sigma, sigma_next=sigma_next, index=index)
        ends = (sigma > 0) & (sigma_next == 0)
        moves = (sigma_next != sigma) & ~ends
        if moves.any():
            # Where other values begin or cease to move, the path has a corner, and earlier evaluations would mislead.
            if moved_before is None or not torch.equal(moves, moved_before):
                step.history.clear()
            moved_before = moves
            x = yield from _masked_step(solver.step, x, step, moves, ends)
        elif ends.any():
            moved_before = None
            x = yield from _masked_step(solver.last_step, x, step, ends, ends=torch.zeros_like(ends))
        after_step(x, sigma_next)
    return x


def _masked_step(
    take: Callable[[Tensor, Step], Evaluations], x: Tensor, step: Step, moves: Tensor, ends: Tensor
) -> Evaluations:
    """A step of the values that `moves` marks. Those that `ends` marks reach zero, and take their first x0 prediction.

    For the rest, the solver is given the noise levels of a value that moves, and its results are dropped.
    """
    some_mover = moves.flatten().byte().argmax()

    def for_solver(sigma: Tensor) -> Tensor:
        return sigma.where(moves, sigma.flatten()[some_mover])

    requests = take(x, replace(step, sigma=for_solver(step.sigma), sigma_next=for_solver(step.sigma_next)))
    held = x
    request = Request(*next(requests))
    is_first = True
    while True:
        state = request.x.where(moves, x)
        state, denoised = yield state, request.sigma.where(moves, step.sigma), request.inputs
        if is_first:
            held = denoised.where(ends, x)
            is_first = False
        try:
            # With no slope, a value that is held adds nothing to an adaptive solver's error.
            request = Request(*requests.send((state, denoised.where(moves, state))))
        except StopIteration as finished:
            return finished.value.where(moves, held)
