"""Non-leaking augmentation, whose labels the network is given (Karras et al. 2022, appendix F.2)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.devices import send
from sigmaspace.maths.batch import Batch

SCALE_STD, STRETCH_STD, SHIFT_STD = 0.2, 0.2, 0.125


def draw_augmentation(count: int, probability: float, generator: torch.Generator) -> Tensor:
    """[count, 9]: a flip about each axis, scale, rotation (2), stretch (2) and shift (2), each with this chance."""
    uniform = torch.rand(count, 10, generator=generator, device=generator.device)
    normal = torch.randn(count, 4, generator=generator, device=generator.device)
    on, (turn, axis) = uniform[:, :6] < probability, (math.pi * (2 * uniform[:, 6:8] - 1)).unbind(1)
    flips, turn, stretch = on[:, :2] * (uniform[:, 8:] < 0.5), on[:, 3] * turn, on[:, 4] * normal[:, 1]
    middle = [on[:, 2] * normal[:, 0], turn.cos() - 1, turn.sin(), stretch * axis.cos(), stretch * axis.sin()]
    return torch.cat([flips, torch.stack(middle, dim=1), on[:, 5:] * normal[:, 2:]], dim=1)


def augment(images: Tensor, labels: Tensor) -> Tensor:
    """Images [B, C, H, W], transformed as their labels say. Those whose labels are zero come back exactly."""
    if images.is_mps:  # whose grid_sample refuses the bicubic mode in releases that we support
        return augment(images.cpu(), labels.cpu()).to(images.device)
    flips, (scale, cos, sin, a, b), shift = labels[:, :2], labels[:, 2:7].unbind(1), labels[:, 7:]
    rotation = torch.stack([cos + 1, -sin, sin, cos + 1], dim=1).reshape(-1, 2, 2)
    # A stretch along half the angle of (a, b), and its inverse across that.
    amount, angle = math.log(2) * STRETCH_STD * a.hypot(b), b.atan2(a)
    shear = torch.stack([angle.cos(), angle.sin(), angle.sin(), -angle.cos()], dim=1).reshape(-1, 2, 2)
    stretch = amount.cosh()[:, None, None] * torch.eye(2, device=images.device) + amount.sinh()[:, None, None] * shear
    matrix = (SCALE_STD * scale).exp2()[:, None, None] * rotation @ stretch * (1 - 2 * flips)[:, None]
    sides = send(torch.tensor(images.shape[:1:-1]), images.device)  # the grid's unit differs between the axes
    theta = torch.cat([matrix * sides / sides[:, None], 2 * SHIFT_STD * shift[..., None]], dim=2)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
    return moved.where(labels.any(1)[:, None, None, None], images)


def moved(batch: Batch, conditioners: Conditioners, move: Callable[[Tensor], Tensor]) -> Batch:
    """A batch after a geometric change, which its mask, its weights and the conditions on its grid undergo too."""
    on_grid = {name: move(one) for name, one in batch.condition.items() if conditioners[name].argument == "maps"}
    mask = None if batch.mask is None else move(batch.mask.float()) > 0.5
    weight = None if batch.weight is None else move(batch.weight).clamp(0, 1)  # bicubic interpolation overshoots
    return Batch(move(batch.y), {**batch.condition, **on_grid}, mask, weight)
