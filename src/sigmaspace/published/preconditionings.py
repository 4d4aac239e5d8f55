"""The preconditionings that only diffusers' models use."""

import math
from dataclasses import dataclass

from torch import Tensor

from sigmaspace.maths import preconditioning
from sigmaspace.registry import register


@register("diffusers-edm")
@dataclass(frozen=True)
class DiffusersEDM(preconditioning.EDM):
    """EDM preconditioning as in diffusers, whose v-prediction negates c_out and whose cosine c_noise is an angle."""

    negated: bool = False
    angle: bool = False

    def c_out(self, sigma: Tensor) -> Tensor:
        if self.negated:
            return -super().c_out(sigma)
        return super().c_out(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        if self.angle:
            return sigma.atan() * 2 / math.pi
        return super().c_noise(sigma)


@register("diffusers-ve")
@dataclass(frozen=True)
class DiffusersVE(preconditioning.Preconditioning):
    """The preconditioning of diffusers' score SDE models: F is the score of the unscaled state, and c_noise = sigma."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma**2

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma
