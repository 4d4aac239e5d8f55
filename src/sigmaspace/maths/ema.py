"""The power-function average of weights (Karras et al. 2024, arXiv 2312.02696, section 3)."""

import copy
import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError

Module = TypeVar("Module", bound=nn.Module)
WIDEST = 12**-0.5  # the plain mean


def power_exponent(width: float) -> float:
    """The exponent g >= 0 of the profile tau^g whose relative width w has w^2 = (g+1) / ((g+2)^2 (g+3))."""
    if not 0 < width <= WIDEST:
        raise InputError(f"The EMA's width must be above 0 and at most {WIDEST:.4f}, not {width}.")
    width = max(width, 1e-12)  # which is already under one step of any run
    # The largest root of g^3 + 7 g^2 + (16 - w^-2) g + 12 - w^-2, by Viete's formula.
    p, q = -(width**-2 + 1 / 3), 4 / 3 * width**-2 + 2 / 27
    return 2 * math.sqrt(-p / 3) * math.cos(math.acos(1.5 * q / p * math.sqrt(-3 / p)) / 3) - 7 / 3


def mixing_weights(profiles: Sequence[tuple[int, float]], wanted: tuple[int, float]) -> Tensor:
    """The mix of stored averages that comes nearest to another. Each is (step, exponent).

    For t_a <= t_b, two profiles have the inner product (g_a+1) (g_b+1) (t_a/t_b)^g_b / ((g_a+g_b+1) t_b).
    """
    t, g = torch.tensor([*profiles, wanted], dtype=torch.float64).T
    later = t[:, None].maximum(t)
    products = (g[:, None] + 1) * (g + 1) / (g[:, None] + g + 1) / later
    products = products * (t[:, None].minimum(t) / later) ** g.where(t >= t[:, None], g[:, None])
    shares = torch.linalg.lstsq(products[:-1, :-1], products[:-1, -1:], driver="gelsd").solution[:, 0]
    return shares / shares.sum()


class EMA(Generic[Module]):
    """Keeps `average`, a copy of a module whose weights are the power-function average of its weights.

    At step t, the weights of step tau count as (g+1) tau^g / t^(g+1). The average's length is thus a
    fixed fraction of the run, `width`, and suits short and long runs alike. Call `update` after each
    optimiser step. The copy is held in float32 or better; buffers are copied, not averaged.
    """

    def __init__(self, module: Module, sigma_rel: float = 0.05, *, width: float | None = None) -> None:
        sigma_rel = sigma_rel if width is None else width  # its earlier name
        self.module, self.exponent, self.steps = module, power_exponent(sigma_rel), 0
        self.average = copy.deepcopy(module).eval().requires_grad_(False)
        if any(parameter.itemsize < 4 for parameter in module.parameters()):
            self.average.float()

    @torch.no_grad()
    def update(self) -> None:
        self.steps += 1
        share = 1 - (1 - 1 / self.steps) ** (self.exponent + 1)
        averages: list[Tensor] = list(self.average.parameters())
        weights = [new.to(old.dtype) for old, new in zip(averages, self.module.parameters(), strict=True)]
        torch._foreach_lerp_(averages, weights, share)
        for old, new in zip(self.average.buffers(), self.module.buffers(), strict=True):
            old.copy_(new)
