"""A noise schedule that is trained with the network (Kingma et al. 2021, arXiv 2107.00630)."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.schedules.published import VariancePreserving
from sigmaspace.maths.tensors import to_like
from sigmaspace.registry import register


@register("learned", context=["sigma_min", "sigma_max"])
class Learned(VariancePreserving, nn.Module):
    """The learned variance-preserving noise schedule of Variational Diffusion Models (VDM).

    For t from 0 to 1, SNR(t) = exp(-gamma(t)) and so sigma = exp(gamma / 2), where

        gamma(t) = gamma_0 + (gamma_1 - gamma_0) (h(t) - h(0)) / (h(1) - h(0))
        h(t) = t + mean over j of a_j sigmoid(c_j (t - m_j))

    Every a_j and c_j is positive, so h is monotonic. It starts nearly linear. The parameter `ends` holds gamma_0 and
    gamma_1. See Kingma et al. 2021 (arXiv 2107.00630).

    Args:
        sigma_min: The initial noise level at t = 0.
        sigma_max: The initial noise level at t = 1.
        units: The number of sigmoids in h.
    """

    t_min = 0.0

    def __init__(self, sigma_min: float = 0.00129, sigma_max: float = 12.2, units: int = 64) -> None:
        super().__init__()
        require_positive(sigma_min=sigma_min, sigma_max=sigma_max, units=units)
        if sigma_min >= sigma_max:
            raise InputError(f"sigma_min ({sigma_min:.4g}) must be below sigma_max ({sigma_max:.4g}).")
        self.ends = nn.Parameter(2 * torch.tensor([sigma_min, sigma_max]).log())
        # Stored as logarithms, these can change severalfold within a few hundred Adam steps.
        self.log_heights = nn.Parameter(torch.full([units], math.log(4)))
        self.log_steepness = nn.Parameter(torch.full([units], math.log(20)))
        self.centres = nn.Parameter(torch.linspace(-0.15, 1.15, units))

    def shape(self, t: Tensor) -> Tensor:
        """Return gamma(t) normalised to run from exactly 0 at t = 0 to exactly 1 at t = 1."""
        before = self._rise(torch.zeros_like(t), t)
        after = self._rise(t, torch.ones_like(t))
        return before / (before + after)

    def gamma(self, t: Tensor) -> Tensor:
        """Return the negative log-SNR, gamma(t) = 2 ln(sigma(t))."""
        first, last = to_like(self.ends, t)
        return torch.lerp(first, last, self.shape(t))

    def sigma(self, t: Tensor) -> Tensor:
        return (self.gamma(t) / 2).exp()

    def _rise(self, start: Tensor, end: Tensor) -> Tensor:
        """Return h(end) - h(start), writing each difference of sigmoids as a product to avoid cancellation."""
        heights = to_like(self.log_heights, end).exp()
        steepness = to_like(self.log_steepness, end).exp()
        centres = to_like(self.centres, end)
        low = steepness * (start[..., None] - centres)
        high = steepness * (end[..., None] - centres)
        return end - start - (heights * high.sigmoid() * (-low).sigmoid() * (low - high).expm1()).mean(-1)

    @property
    def _table(self) -> tuple[Tensor, Tensor]:
        """The table is never cached, since training changes the parameters."""
        return self._tabulate()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move to the model's device, but keep the dtype when the model is cast to half precision."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)
