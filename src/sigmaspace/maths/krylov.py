"""Solving a linear system for each example of a batch, when only products with its matrix can be had."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from sigmaspace.maths.tensors import flat, per_example

Linear: TypeAlias = Callable[[Tensor], Tensor]


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Each example's inner product, [B]."""
    return flat(a * b).sum(1)


def scaled(factors: Tensor, x: Tensor) -> Tensor:
    """Each example of x times its own factor."""
    return per_example(factors, x) * x


def ratio(above: Tensor, below: Tensor) -> Tensor:
    """Zero where `below` is not positive, as for a system that is already solved."""
    return (above / below).where(below > 0, 0)


def conjugate_gradients(matrix: Linear, b: Tensor, preconditioner: Linear, tolerance: float, most: int) -> Tensor:
    """The solution u of S u = b, for a positive definite S, after at most `most` products with it.

    An example stops once its residual has fallen by the factor `tolerance`, so its batch does not change it.
    """
    u = torch.zeros_like(b)
    residual = b
    direction = preconditioner(b)
    size = dot(residual, direction)
    enough = tolerance**2 * size
    for _ in range(most):
        unsolved = size > enough
        if not unsolved.any():
            break
        product = matrix(direction)
        step = ratio(size, dot(direction, product)) * unsolved
        u = u + scaled(step, direction)
        residual = residual - scaled(step, product)
        preconditioned = preconditioner(residual)
        previous_size = size
        size = dot(residual, preconditioned)
        direction = preconditioned + scaled(ratio(size, previous_size), direction)
    return u
