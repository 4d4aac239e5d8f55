"""Loss weightings: lambda(sigma) in the denoising loss lambda(sigma) |D(x; sigma) - y|^2."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from sigmaspace.errors import require_positive
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.tensors import to_like
from sigmaspace.registry import create_named_fields, register

__all__ = ["EDM", "SNR", "Constant", "Learned", "MinSNR", "Native", "Weight"]


class Weight:
    """Base class for loss weightings lambda(sigma).

    The weight multiplies the squared error of the x0 prediction, whatever the network's prediction type.
    """

    kind: ClassVar[str] = "weight"

    def __call__(self, sigma: Tensor) -> Tensor:
        """Return the loss weight at each noise level, elementwise."""
        raise NotImplementedError


@register("edm")
@dataclass(frozen=True)
class EDM(Weight):
    """EDM's loss weighting, lambda = (sigma^2 + sigma_data^2) / (sigma sigma_data)^2.

    See Karras et al. 2022 (arXiv 2206.00364), Table 1.
    """

    sigma_data: float = 0.5

    def __post_init__(self) -> None:
        require_positive(sigma_data=self.sigma_data)

    def __call__(self, sigma: Tensor) -> Tensor:
        return sigma**-2 + self.sigma_data**-2


@register("learned")
class Learned(Weight, nn.Module):
    """EDM2's uncertainty weighting, which divides EDM's weight by a learned estimate of the loss.

        loss = lambda_EDM(sigma) exp(-u(sigma)) |D - y|^2 + u(sigma)

    The optimal u is the log of the EDM-weighted loss at that noise level (Karras et al. 2024, arXiv 2312.02696,
    appendix B.2). Here u is linear in fixed Fourier features of ln(sigma).
    """

    def __init__(self, sigma_data: float = 0.5) -> None:
        super().__init__()
        self.base = EDM(sigma_data)
        self.amplitudes = nn.Parameter(torch.zeros(2, 16))

    def uncertainty(self, sigma: Tensor) -> Tensor:
        """Return the learned log-variance u(sigma), elementwise."""
        angles = sigma.log()[..., None] * torch.arange(self.amplitudes.shape[1], device=sigma.device) / 8
        cosines, sines = to_like(self.amplitudes, sigma)
        return (cosines * angles.cos() + sines * angles.sin()).sum(-1)

    def __call__(self, sigma: Tensor) -> Tensor:
        return self.base(sigma) * (-self.uncertainty(sigma)).exp()


@register("snr")
@dataclass(frozen=True)
class SNR(Weight):
    """The SNR weighting lambda = 1 / sigma^2, which gives DDPM's unweighted epsilon-prediction loss."""

    def __call__(self, sigma: Tensor) -> Tensor:
        return sigma**-2


@register("min-snr")
@dataclass(frozen=True)
class MinSNR(Weight):
    """The Min-SNR-gamma weighting, lambda = min(1 / sigma^2, gamma).

    See Hang et al. 2023 (arXiv 2303.09556).
    """

    gamma: float = 5.0

    def __post_init__(self) -> None:
        require_positive(gamma=self.gamma)

    def __call__(self, sigma: Tensor) -> Tensor:
        return (sigma**-2).clamp(max=self.gamma)


@register("constant")
@dataclass(frozen=True)
class Constant(Weight):
    """The constant weighting lambda = 1, which gives the unweighted x0-prediction loss."""

    def __call__(self, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma)


@register("native", context=["preconditioning"])
@dataclass(frozen=True)
class Native(Weight):
    """The weighting lambda = 1 / c_out^2, which gives the unweighted error of the network's own output."""

    preconditioning: Preconditioning

    def __post_init__(self) -> None:
        create_named_fields(self)

    def __call__(self, sigma: Tensor) -> Tensor:
        return self.preconditioning.c_out(sigma) ** -2
