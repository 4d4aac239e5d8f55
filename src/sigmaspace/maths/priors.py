"""Priors: the distribution that sampling starts from, and that a likelihood ends in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Part
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.variational import prior_kl
from sigmaspace.registry import register

__all__ = ["Isotropic", "Prior"]


class Prior(Part):
    """The model's distribution p(x; sigma) of x = y + sigma noise at the first noise level.

    A subclass defines `sample`, and `log_prob` if it is to be scored. The closer it is to the
    noisy data, the lower `sigma_max` can be. Tensors are [B, ...] in the model's space, on any
    device and in any precision. `sigma` is a number in sampling, and a 0-d tensor in `log_prob`
    and `kl`, since training on the ELBO may learn it.
    """

    kind: ClassVar[str] = "prior"
    #: Whether `sample` only rescales its noise, so that one noise stands for one sample at every first noise level.
    is_rescaled_noise: ClassVar[bool] = True

    def fit(self, examples: Batch) -> "Prior":
        """Return the prior to use for these encoded training examples. By default that is this one."""
        return self

    def attach(self, preconditioning: Preconditioning | None) -> None:
        """Called with the preconditioning of the model that it joins, in case it shares what that has fitted."""

    def at_level(self, sigma: float) -> "Prior":
        """The simplest prior that is the same as this one at this noise level. By default that is this one."""
        return self

    def sample(
        self, noise: Tensor, sigma: float, randn_like: Callable[[Tensor], Tensor], **condition: Tensor
    ) -> Tensor:
        """Turn unit Gaussian `noise` into a draw of x. `randn_like` draws more from each sample's own stream."""
        raise NotImplementedError

    def from_noise(
        self, noise: Tensor, sigma: float, randn_like: Callable[[Tensor], Tensor], **condition: Tensor
    ) -> Tensor:
        """The x that the user's own `noise` stands for. Define it if `sample` depends on more than its noise."""
        return self.sample(noise, sigma, randn_like, **condition)

    def to_noise(self, x: Tensor, sigma: float, **condition: Tensor) -> Tensor:
        """The inverse of `from_noise`, which inversion and interpolation need."""
        raise InputError(f"The prior {type(self).__name__} cannot be inverted. Define its `to_noise` method.")

    def log_prob(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """ln p(x; sigma), for each example [B], or for each element if the elements are independent."""
        raise InputError(f"The prior {type(self).__name__} gives no likelihood. Define its `log_prob` method.")

    def kl(self, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """KL(N(y, sigma^2) || p), shaped as `log_prob` is. By default it is an unbiased estimate from `noise`."""
        log_p = self.log_prob(y + sigma * noise, sigma, **condition)
        log_q = -(noise**2 + math.log(2 * math.pi)) / 2 - sigma.log()
        if log_p.ndim <= 1:
            log_q = log_q.flatten(1).sum(1)
        return log_q - log_p


@register("isotropic", context=["sigma_data"])
@dataclass(frozen=True)
class Isotropic(Prior):
    """N(0, (sigma^2 + sigma_data^2) I), which has the variance of standardised data after noise is added."""

    sigma_data: float = 0.5

    def __post_init__(self) -> None:
        require_positive(sigma_data=self.sigma_data)

    def sample(
        self, noise: Tensor, sigma: float, randn_like: Callable[[Tensor], Tensor], **condition: Tensor
    ) -> Tensor:
        return noise * self._std(sigma)

    def to_noise(self, x: Tensor, sigma: float, **condition: Tensor) -> Tensor:
        return x / self._std(sigma)

    def log_prob(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        std = self._std(float(sigma))
        return -((x / std) ** 2 + math.log(2 * math.pi)) / 2 - math.log(std)

    def kl(self, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        return prior_kl(y, sigma, self.sigma_data)

    def _std(self, sigma: float) -> float:
        return math.hypot(sigma, self.sigma_data)
