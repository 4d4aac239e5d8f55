"""Non-leaking augmentation, whose labels the network is given (Karras et al. 2022, appendix F.2)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.data.conditioners.base import AUGMENTATION, Conditioners
from sigmaspace.devices import send
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.objectives import Draws
from sigmaspace.training.batches import moved
from sigmaspace.training.randomising import StepRandomness

SCALE_STD = 0.2
STRETCH_STD = 0.2
SHIFT_STD = 0.125


@dataclass(frozen=True)
class Augment:
    """Applies each geometric transform to an image with this `probability`, and tells the network which it did."""

    probability: float
    conditioners: Conditioners

    def __call__(self, batch: Batch, draws: Draws, randomness: StepRandomness) -> tuple[Batch, Draws]:
        labels = draw_labels(randomness.batch_size, self.probability, randomness.generator)[randomness.share]
        batch = moved(batch, self.conditioners, lambda images: augment(images, labels))
        return batch._replace(condition={**batch.condition, AUGMENTATION: labels}), draws


def draw_labels(count: int, probability: float, generator: torch.Generator) -> Tensor:
    """[count, 9]: a flip about each axis, scale, rotation (2), stretch (2) and shift (2). Zeros change nothing."""
    uniform = torch.rand(count, 10, generator=generator, device=generator.device)
    normal = torch.randn(count, 4, generator=generator, device=generator.device)
    is_applied = uniform[:, :6] < probability
    rotation_angle, stretch_angle = (math.pi * (2 * uniform[:, 6:8] - 1)).unbind(1)

    flips = is_applied[:, :2] * (uniform[:, 8:] < 0.5)
    scale = is_applied[:, 2] * normal[:, 0]
    angle = is_applied[:, 3] * rotation_angle
    stretch = is_applied[:, 4] * normal[:, 1]
    shift = is_applied[:, 5:] * normal[:, 2:]
    linear = [scale, angle.cos() - 1, angle.sin(), stretch * stretch_angle.cos(), stretch * stretch_angle.sin()]
    return torch.cat([flips, torch.stack(linear, dim=1), shift], dim=1)


def augment(images: Tensor, labels: Tensor) -> Tensor:
    """Images [B, C, H, W], transformed as their labels say. Those whose labels are zero come back exactly."""
    if images.is_mps:  # whose grid_sample refuses the bicubic mode in releases that we support
        return augment(images.cpu(), labels.cpu()).to(images.device)
    sides = send(torch.tensor(images.shape[:1:-1]), images.device)  # the grid's unit differs between the axes
    shift = 2 * SHIFT_STD * labels[:, 7:, None]
    theta = torch.cat([_linear_part(labels) * sides / sides[:, None], shift], dim=2)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    transformed = functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
    return transformed.where(labels.any(1)[:, None, None, None], images)


def _linear_part(labels: Tensor) -> Tensor:
    """The matrices [B, 2, 2] that flip, stretch, rotate and scale."""
    signs = 1 - 2 * labels[:, :2]
    log_scale, cos_minus_one, sin, stretch_x, stretch_y = labels[:, 2:7].unbind(1)
    cos = cos_minus_one + 1
    rotation = torch.stack([cos, -sin, sin, cos], dim=1).reshape(-1, 2, 2)

    # A stretch along half the angle of (stretch_x, stretch_y), and its inverse across that.
    amount = (math.log(2) * STRETCH_STD * stretch_x.hypot(stretch_y))[:, None, None]
    angle = stretch_y.atan2(stretch_x)
    shear = torch.stack([angle.cos(), angle.sin(), angle.sin(), -angle.cos()], dim=1).reshape(-1, 2, 2)
    stretch = amount.cosh() * torch.eye(2, device=labels.device) + amount.sinh() * shear

    scale = (SCALE_STD * log_scale).exp2()[:, None, None]
    return scale * rotation @ stretch * signs[:, None]
