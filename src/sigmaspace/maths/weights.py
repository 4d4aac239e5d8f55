"""Loss weights: lambda(sigma) in lambda |D - y|^2."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from sigmaspace.errors import require_positive
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.tensors import to_like
from sigmaspace.registry import register

__all__ = ["EDM", "SNR", "Constant", "Learned", "MinSNR", "Native", "Weight"]


class Weight:
    """An elementwise function of sigma. It weights the clean estimate's error, whatever the network predicts."""

    kind: ClassVar[str] = "weight"

    def __call__(self, sigma: Tensor) -> Tensor:
        raise NotImplementedError


@register("edm")
@dataclass(frozen=True)
class EDM(Weight):
    """(sigma^2 + sigma_data^2) / (sigma sigma_data)^2 (Karras et al. 2022, arXiv 2206.00364)."""

    sigma_data: float = 0.5

    def __post_init__(self) -> None:
        require_positive(sigma_data=self.sigma_data)

    def __call__(self, sigma: Tensor) -> Tensor:
        return sigma**-2 + self.sigma_data**-2


@register("learned")
class Learned(Weight, nn.Module):
    """EDM's weight, divided by a learned estimate exp(u) of the weighted loss at each level.

    The loss gains the term u(sigma), whose optimum is then the log of that loss (Karras et al. 2024,
    arXiv 2312.02696, appendix B.2). u is linear in fixed Fourier features of ln(sigma).
    """

    def __init__(self, sigma_data: float = 0.5) -> None:
        super().__init__()
        self.base, self.amplitudes = EDM(sigma_data), nn.Parameter(torch.zeros(2, 16))

    def uncertainty(self, sigma: Tensor) -> Tensor:
        angles = sigma.log()[..., None] * torch.arange(self.amplitudes.shape[1], device=sigma.device) / 8
        cosines, sines = to_like(self.amplitudes, sigma)
        return (cosines * angles.cos() + sines * angles.sin()).sum(-1)

    def __call__(self, sigma: Tensor) -> Tensor:
        return self.base(sigma) * (-self.uncertainty(sigma)).exp()


@register("snr")
@dataclass(frozen=True)
class SNR(Weight):
    """1 / sigma^2: the plain error of the noise estimate, as in DDPM and score matching."""

    def __call__(self, sigma: Tensor) -> Tensor:
        return sigma**-2


@register("min-snr")
@dataclass(frozen=True)
class MinSNR(Weight):
    """min(1 / sigma^2, gamma) (Hang et al. 2023, arXiv 2303.09556)."""

    gamma: float = 5.0

    def __post_init__(self) -> None:
        require_positive(gamma=self.gamma)

    def __call__(self, sigma: Tensor) -> Tensor:
        return (sigma**-2).clamp(max=self.gamma)


@register("constant")
@dataclass(frozen=True)
class Constant(Weight):
    """1: the plain error of the clean estimate."""

    def __call__(self, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma)


@register("native", context=["preconditioning"])
@dataclass(frozen=True)
class Native(Weight):
    """1 / c_out^2: the plain error of a prediction type's own output."""

    preconditioning: Preconditioning

    def __call__(self, sigma: Tensor) -> Tensor:
        return self.preconditioning.c_out(sigma) ** -2
