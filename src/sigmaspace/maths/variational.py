"""The terms of the variational bound (Kingma et al. 2021, arXiv 2107.00630; Luo 2022, arXiv 2208.11970).

States are unscaled, x = y + sigma noise, so SNR = 1 / sigma^2. Each term is elementwise, in nats.
"""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr

from sigmaspace.maths.support import Support

__all__ = ["ddpm_decoder", "ddpm_variance", "posterior", "prior_kl", "step_kl", "vdm_decoder"]

MOST_NEIGHBOURS = 16


def posterior(x: Tensor, y: Tensor, sigma: Tensor, sigma_previous: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of q(x_previous | x, y), where x is at `sigma` and x_previous at the lower level.

        mean = y + q^2 (x - y)        variance = sigma_previous^2 (1 - q^2)        q = sigma_previous / sigma

    For a process with a scale s, divide its state by s(t) first, and multiply the mean by s(t - 1)
    and the variance by its square. With D in place of y this is the ancestral sampler's step.
    """
    return y + (sigma_previous / sigma) ** 2 * (x - y), sigma_previous**2 * _removed(sigma, sigma_previous)


def ddpm_variance(sigma: Tensor, sigma_previous: Tensor) -> Tensor:
    """DDPM's larger choice for a step's variance, beta_t, in the unscaled frame."""
    return _removed(sigma, sigma_previous) * sigma**2 * (1 + sigma_previous**2) / (1 + sigma**2)


def step_kl(error: Tensor, sigma: Tensor, sigma_previous: Tensor, variance: Tensor | None = None) -> Tensor:
    """KL(q(x_previous | x, y) || p), where p has the posterior's mean with D for y, and `error` is (D - y)^2.

    Unless p is given another `variance`, this is (SNR_previous - SNR) (D - y)^2 / 2. It is the same
    whatever the network predicts, since every type is read as D first.
    """
    removed = _removed(sigma, sigma_previous)
    if variance is None:
        return removed / sigma_previous**2 * error / 2
    ratio = sigma_previous**2 * removed / variance
    return (ratio - 1 - ratio.log() + removed**2 * error / variance) / 2


def prior_kl(y: Tensor, sigma: Tensor, sigma_data: float) -> Tensor:
    """KL(N(y, sigma^2) || N(0, sigma^2 + sigma_data^2)): the cost of starting where samplers start."""
    return ((y**2 - sigma_data**2) / (sigma**2 + sigma_data**2) + ((sigma_data / sigma) ** 2).log1p()) / 2


def vdm_decoder(y: Tensor, noise: Tensor, sigma: Tensor, support: Support) -> Tensor:
    """-ln p(y | x) with no network, for one level `sigma`: p is proportional to exp(-(x - y)^2 / 2 sigma^2).

    Quantised data gets a softmax over its levels. Real values get that Gaussian's expected cost.
    """
    if support.width is None:
        return (sigma.log() + math.log(2 * math.pi * math.e) / 2 + support.log_scale).expand_as(y)
    width, low, high = support.lattice(y)
    spread = sigma / width
    # An endless lattice has a larger normaliser, so it keeps the bound true where the sum would be long.
    endless = noise**2 / 2 + (spread * math.sqrt(2 * math.pi)).log()
    reach = (5 * spread.detach()).ceil() + 1
    count = int(reach.clamp(max=MOST_NEIGHBOURS).max())
    # Levels are counted from the true one, and those round the nearest to x are summed.
    first, last = (((bound - y) / width).round()[..., None] for bound in (low, high))
    nearest = (spread * noise).detach().round()[..., None].clamp(first, last)
    levels = nearest + torch.arange(-count, count + 1, device=y.device)
    logits = -((noise[..., None] - levels / spread[..., None]) ** 2) / 2
    summed = noise**2 / 2 + logits.masked_fill((levels < first) | (levels > last), -math.inf).logsumexp(-1)
    return summed.where(reach <= MOST_NEIGHBOURS, endless)


def ddpm_decoder(y: Tensor, denoised: Tensor, std: Tensor | float, support: Support) -> Tensor:
    """-ln p(y | x) for a Gaussian centred on D(x; sigma) (Ho et al. 2020, equation 13).

    For quantised data it is integrated over each level's bin, and the two end bins are open.
    """
    distance = (y - denoised) / std
    if support.width is None:
        return distance**2 / 2 + (math.sqrt(2 * math.pi) * torch.as_tensor(std)).log() + support.log_scale
    width, low, high = support.lattice(y)
    below = (distance - width / 2 / std).masked_fill(y < low + width / 2, -math.inf)
    above = (distance + width / 2 / std).masked_fill(y > high - width / 2, math.inf)
    # The normal's lower tail keeps its precision, so bins above the mean are mirrored into it.
    outer, inner = log_ndtr(below.minimum(-above)), log_ndtr(above.minimum(-below))
    return -(inner + (-(outer - inner).expm1()).log())


def _removed(sigma: Tensor, sigma_previous: Tensor) -> Tensor:
    """1 - sigma_previous^2 / sigma^2: the share of the noise's variance that a step removes."""
    return -(2 * (sigma_previous / sigma).log()).expm1()
