"""Derivatives, integrals and inverses of elementwise functions of time."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]


def derivative(function: Function, t: Tensor) -> Tensor:
    """Return d function / dt by autograd. The result is differentiable if t requires a gradient."""
    tracked = t.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        if not tracked:
            t = t.detach().clone().requires_grad_()
        # Adding 0 * t keeps a constant function in the autograd graph.
        (slope,) = torch.autograd.grad((function(t) + 0 * t).sum(), t, create_graph=tracked)
    return slope


@functools.cache
def _gauss_legendre(count: int) -> list[list[float]]:
    index = torch.arange(1, count, dtype=torch.float64, device="cpu")
    nodes, vectors = torch.linalg.eigh(torch.diag(index / (4 * index**2 - 1).sqrt(), -1))
    return [((nodes + 1) / 2).tolist(), (vectors[0] ** 2).tolist()]


def quadrature(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return Gauss-Legendre nodes and weights on [0, 1], from the Jacobi matrix (Golub and Welsch 1969)."""
    nodes, weights = like.new_tensor(_gauss_legendre(count))
    return nodes, weights


def lagrange_means(knots: list[Tensor], nodes: Tensor, weights: Tensor) -> list[Tensor]:
    """For each knot, the weighted sum over the nodes of the polynomial that is 1 at it, and 0 at the other knots."""
    knots = [knot[..., None] for knot in knots]
    means = []
    for index, knot in enumerate(knots):
        lagrange = weights
        for other in knots[:index] + knots[index + 1 :]:
            lagrange = lagrange * (nodes - other) / (knot - other)
        means.append(lagrange.sum(-1))
    return means


def integral(function: Function, t: Tensor) -> Tensor:
    """Integrate a smooth function from 0 to each t."""
    nodes, weights = quadrature(64, t)
    return t * (function(t[..., None] * nodes) * weights).sum(-1)


def bracket(knots: Tensor, x: Tensor) -> Tensor:
    """Return the index of the interval between increasing knots that holds each x, or of the nearest one."""
    return (torch.searchsorted(knots, x.detach().contiguous()) - 1).clamp(0, len(knots) - 2)


def _take(values: Tensor, index: Tensor) -> Tensor:
    """Return values[index]. Indexing would copy a 0-d index to the host, and `Tensor.take` has no MPS kernel."""
    return values.gather(0, index.flatten()).reshape(index.shape)


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Interpolate linearly between increasing knots, and hold the end values beyond them."""
    knots = knots.to(x, non_blocking=x.is_cuda)
    values = values.to(x, non_blocking=x.is_cuda)
    x = x.clamp(knots[0], knots[-1])
    left = bracket(knots, x)
    start = _take(knots, left)
    end = _take(knots, left + 1)
    return torch.lerp(_take(values, left), _take(values, left + 1), (x - start) / (end - start))


def smooth_interpolate(t: Tensor, values: Tensor) -> Tensor:
    """Interpolate increasing values at t = 0, 1, 2, ... with a monotone cubic that has a continuous derivative.

    The slope at a knot is the harmonic mean of the differences on its two sides (Fritsch and Butland 1984).
    """
    rises = values.diff()
    slopes = torch.cat([rises[:1], 2 / (1 / rises[1:] + 1 / rises[:-1]), rises[-1:]])
    t = t.clamp(0, len(rises))
    left = t.detach().long().clamp(max=len(rises) - 1)
    at_knots = (values, rises, slopes, slopes[1:])
    start, rise, first, last = (_take(each.to(t, non_blocking=t.is_cuda), left) for each in at_knots)
    u = t - left
    return start + u * rise + u * (1 - u) * ((1 - u) * (first - rise) - u * (last - rise))


def invert(function: Function, target: Tensor, times: Tensor, values: Tensor) -> Tensor:
    """Solve function(t) = target for an increasing function, given its `values` at closely spaced `times`.

    Bisection narrows the interval between two times until Newton's method is sure to converge in it. Autograd records
    only the last iteration, which gives the gradient of the implicit function.
    """
    with torch.no_grad():
        left = bracket(values.to(target), target)
        low = _take(times.to(target), left)
        high = _take(times.to(target), left + 1)
        for _ in range(6):
            t = (low + high) / 2
            below = function(t) < target
            low = t.where(below, low)
            high = high.where(below, t)
        t = (low + high) / 2
        for _ in range(4):
            t = (t - ((function(t) - target) / derivative(function, t)).nan_to_num(0)).clamp(low, high)
    slope = derivative(function, t).nan_to_num(torch.inf).clamp(min=torch.finfo(t.dtype).tiny)
    return (t - (function(t) - target) / slope).clamp(float(times[0]), float(times[-1]))
