"""Derivatives, integrals and inverses of elementwise functions of time."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]


def derivative(function: Function, t: Tensor) -> Tensor:
    """d function / dt by autograd. It can be differentiated in turn when t can."""
    tracked = t.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        t = t if tracked else t.detach().clone().requires_grad_()
        # Adding 0 t gives a constant function a slope.
        (slope,) = torch.autograd.grad((function(t) + 0 * t).sum(), t, create_graph=tracked)
    return slope


@functools.cache
def _gauss_legendre(count: int) -> list[list[float]]:
    index = torch.arange(1, count, dtype=torch.float64, device="cpu")
    nodes, vectors = torch.linalg.eigh(torch.diag(index / (4 * index**2 - 1).sqrt(), -1))
    return [((nodes + 1) / 2).tolist(), (vectors[0] ** 2).tolist()]


def quadrature(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Legendre nodes and weights on [0, 1], from the Jacobi matrix (Golub and Welsch 1969)."""
    nodes, weights = like.new_tensor(_gauss_legendre(count))
    return nodes, weights


def integral(function: Function, t: Tensor) -> Tensor:
    """The integral of a smooth function from 0 to each t."""
    nodes, weights = quadrature(64, t)
    return t * (function(t[..., None] * nodes) * weights).sum(-1)


def bracket(knots: Tensor, x: Tensor) -> Tensor:
    """The index of the interval between rising knots that holds each x; the first or last if none does."""
    return (torch.searchsorted(knots, x.detach().contiguous()) - 1).clamp(0, len(knots) - 2)


def _take(table: Tensor, index: Tensor) -> Tensor:
    """table[index]. Indexing would bring a 0-d index to the host, and `Tensor.take` has no MPS kernel."""
    return table.gather(0, index.flatten()).reshape(index.shape)


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Linear interpolation between rising knots, constant beyond them."""
    knots, values = (table.to(x, non_blocking=x.is_cuda) for table in (knots, values))
    x = x.clamp(knots[0], knots[-1])
    left = bracket(knots, x)
    start, end = _take(knots, left), _take(knots, left + 1)
    return torch.lerp(_take(values, left), _take(values, left + 1), (x - start) / (end - start))


def smooth_interpolate(t: Tensor, values: Tensor) -> Tensor:
    """A cubic through rising values at t = 0, 1, 2, ... that rises throughout and has no corners.

    The slope at an entry is the harmonic mean of the rises on its two sides (Fritsch and Butland 1984).
    """
    rises = values.diff()
    slopes = torch.cat([rises[:1], 2 / (1 / rises[1:] + 1 / rises[:-1]), rises[-1:]])
    t = t.clamp(0, len(rises))
    left = t.detach().long().clamp(max=len(rises) - 1)
    start, rise, first, last = (_take(table.to(t), left) for table in (values, rises, slopes, slopes[1:]))
    u = t - left
    return start + u * rise + u * (1 - u) * ((1 - u) * (first - rise) - u * (last - rise))


def invert(function: Function, target: Tensor, times: Tensor, values: Tensor) -> Tensor:
    """The t at which a rising function equals `target`, given its `values` at closely spaced `times`.

    Bisection narrows the table's interval until Newton's method is sure to converge in it. Only the
    last iteration is tracked, which gives the implicit function's gradient.
    """
    with torch.no_grad():
        left = bracket(values.to(target), target)
        low, high = _take(times.to(target), left), _take(times.to(target), left + 1)
        for _ in range(6):
            below = function(t := (low + high) / 2) < target
            low, high = t.where(below, low), high.where(below, t)
        t = (low + high) / 2
        for _ in range(4):
            t = (t - ((function(t) - target) / derivative(function, t)).nan_to_num(0)).clamp(low, high)
    slope = derivative(function, t).nan_to_num(torch.inf).clamp(min=torch.finfo(t.dtype).tiny)
    return (t - (function(t) - target) / slope).clamp(float(times[0]), float(times[-1]))
