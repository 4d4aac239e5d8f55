"""A network and a preconditioning, joined into D(x; sigma)."""

import math
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn

from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.support import FourierFeatures
from sigmaspace.maths.tensors import at_least_float32, levels_for, per_example
from sigmaspace.registry import create

#: Any callable (x [B, ...], sigma [B], **condition) -> the estimate of clean data, shaped like x.
Denoise: TypeAlias = Callable[..., Tensor]
#: What a denoiser is told beside x and sigma, each [B, ...].
Condition: TypeAlias = dict[str, Tensor]


class Denoiser(nn.Module):
    """D(x; sigma) = c_skip x + c_out F(c_in x; c_noise), where F is `network(x, c_noise, **condition)`.

    The coefficients stay in float32 or better, whatever the network computes in. `sigma_range` holds
    the levels that the network is good for, or a learned schedule whose ends they follow. Any
    `features` reach the network as the first channels of the condition `maps`.
    """

    def __init__(
        self,
        network: nn.Module,
        preconditioning: Preconditioning | str = "edm",
        sigma_range: tuple[float, float] | Schedule = (0.002, 80.0),
        features: FourierFeatures | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.preconditioning: Preconditioning = create("preconditioning", preconditioning)
        self.span, self.features = sigma_range, features

    @property
    def sigma_range(self) -> tuple[float, float]:
        return self.span.sigma_range if isinstance(self.span, Schedule) else self.span

    def forward(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        return self.preconditioning.to_denoised(self.predict(x, sigma, **condition), x, sigma)

    def predict(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        """The network's own output F, at the unscaled state x."""
        sigma = levels_for(sigma, x)
        scaled = per_example(self.preconditioning.c_in(sigma), x) * x
        c_noise = self.preconditioning.c_noise(sigma)
        weights = next(self.network.parameters(), scaled)
        if c_noise.itemsize > weights.itemsize:
            c_noise = c_noise.float()
        if self.features is not None:
            maps = [self.features(x, sigma), *([condition["maps"]] if "maps" in condition else [])]
            condition = {**condition, "maps": torch.cat(maps, dim=1)}
        return at_least_float32(self.network(scaled.to(weights.dtype), c_noise, **condition))


def sigma_range_of(denoiser: Denoise) -> tuple[float, float]:
    """The levels that a denoiser is valid for. A bare function is taken to be valid for all."""
    return getattr(denoiser, "sigma_range", (0.0, math.inf))
