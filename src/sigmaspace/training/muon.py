"""Muon's update of hidden matrices, and what it costs."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from sigmaspace.networks.hidden_matrices import hidden_matrices

# A quintic that pushes every singular value in (0, 1] to near 1 in five applications (Jordan et al. 2024).
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
#: By default Muon takes layers of at least this width.
MUON_MIN_WIDTH = 32
MAX_BLOCK_EXPONENT = 12
MUON_WEIGHT_DECAY = 0.01
MOMENTUM = 0.9


def orthogonalise(matrices: Tensor, block: int | None = None) -> Tensor:
    """Roughly U V^T for each U S V^T in [B, m, n], by Newton-Schulz iteration.

    With `block`, the shorter side is cut into parts of at most that size, and each part is taken alone.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, block).mT
    rows = _block_size(matrices.shape[1], block)
    if rows < matrices.shape[1]:
        return orthogonalise(matrices.reshape(-1, rows, matrices.shape[2])).view(matrices.shape)
    a, b, c = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _block_size(side: int, block: int | None) -> int:
    """The largest divisor of `side` that is at most `block`."""
    return next(size for size in range(min(block or side, side), 0, -1) if side % size == 0)


def affordable_block(module: nn.Module, min_width: int, flops: float) -> int | None:
    """The largest block that Muon can orthogonalise in within these operations, or None if it needs none."""
    hidden = hidden_matrices(module, min_width).values()
    sides = [sorted((len(weight), weight[0].numel())) for weight in hidden]

    def cost(block: int | None) -> float:
        total = 0
        for short, long in sides:
            rows = _block_size(short, block)
            total += 5 * short * rows * (4 * long + 2 * rows)
        return total

    blocks = [None, *(2**exponent for exponent in range(MAX_BLOCK_EXPONENT, 0, -1))]
    return next((block for block in blocks if cost(block) <= flops), 1)


def muon_update(
    parameters: Sequence[Tensor],
    momenta: Sequence[Tensor],
    lr: float,
    weight_decay: float,
    dtype: torch.dtype,
    block: int | None,
) -> None:
    """Nesterov momentum, orthogonalised, and scaled to the size of Adam's steps (Liu et al. 2025, arXiv 2502.16982).

    The `parameters` have one shape, and are orthogonalised together in this `dtype`.
    """
    directions = torch.stack([_direction(*pair, dtype) for pair in zip(parameters, momenta, strict=True)])
    updates = orthogonalise(directions.flatten(2), block)
    adam_scale = 0.2 * max(updates.shape[1:]) ** 0.5
    torch._foreach_mul_(list(parameters), 1 - lr * weight_decay)
    for parameter, update in zip(parameters, updates.reshape(directions.shape), strict=True):
        parameter.movedim(1, -1).add_(update, alpha=-lr * adam_scale)


def _direction(parameter: Tensor, momentum: Tensor, dtype: torch.dtype) -> Tensor:
    """Inputs go last, which is how channels-last weights lie in memory."""
    gradient = cast(Tensor, parameter.grad)
    momentum.lerp_(gradient, 1 - MOMENTUM)
    return gradient.lerp(momentum, MOMENTUM).to(dtype).movedim(1, -1)
