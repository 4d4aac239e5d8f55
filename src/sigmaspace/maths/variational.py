"""The terms of the variational bound, or ELBO (Kingma et al. 2021, arXiv 2107.00630; Luo 2022, arXiv 2208.11970).

States are unscaled, x = y + sigma noise, so SNR = 1 / sigma^2. Each term is elementwise, in nats.
"""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr

from sigmaspace.maths.support import Support

__all__ = ["ddpm_decoder", "ddpm_variance", "posterior", "prior_kl", "step_kl", "vdm_decoder"]

MAX_NEIGHBOURS = 16


def posterior(x: Tensor, y: Tensor, sigma: Tensor, sigma_previous: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of the forward process's posterior q(x_previous | x, y).

    x is at the noise level `sigma`, and x_previous at the lower `sigma_previous`. With r = sigma_previous / sigma,

        mean = y + r^2 (x - y)
        variance = sigma_previous^2 (1 - r^2)

    For a process with a scale s, first divide its state by s(t), then multiply the mean by s(t - 1) and the variance by
    s(t - 1)^2. With the x0 prediction in place of y, this is a step of DDPM's ancestral sampler.
    """
    return y + (sigma_previous / sigma) ** 2 * (x - y), sigma_previous**2 * _removed_fraction(sigma, sigma_previous)


def ddpm_variance(sigma: Tensor, sigma_previous: Tensor) -> Tensor:
    """Return beta_t, the larger of DDPM's two reverse-step variances (`fixed_large`), for the unscaled state."""
    return _removed_fraction(sigma, sigma_previous) * sigma**2 * (1 + sigma_previous**2) / (1 + sigma**2)


def step_kl(error: Tensor, sigma: Tensor, sigma_previous: Tensor, variance: Tensor | None = None) -> Tensor:
    """Return one step's diffusion loss, KL(q(x_previous | x, y) || p(x_previous | x)).

    The mean of p is the posterior's, with the x0 prediction D in place of y. If p also has the posterior's variance,

        KL = (SNR_previous - SNR) (D - y)^2 / 2

    This holds for every prediction type, since each is converted to D first.

    Args:
        error: The squared error (D - y)^2.
        sigma: The noise level of x.
        sigma_previous: The lower noise level of x_previous.
        variance: The variance of p, if it differs from the posterior's.
    """
    removed = _removed_fraction(sigma, sigma_previous)
    if variance is None:
        return removed / sigma_previous**2 * error / 2
    ratio = sigma_previous**2 * removed / variance
    return (ratio - 1 - ratio.log() + removed**2 * error / variance) / 2


def prior_kl(y: Tensor, sigma: Tensor, sigma_data: float) -> Tensor:
    """Return the prior loss KL(N(y, sigma^2) || N(0, sigma^2 + sigma_data^2)), usually taken at sigma_max."""
    return ((y**2 - sigma_data**2) / (sigma**2 + sigma_data**2) + ((sigma_data / sigma) ** 2).log1p()) / 2


def vdm_decoder(y: Tensor, noise: Tensor, sigma: Tensor, support: Support) -> Tensor:
    """Return VDM's reconstruction loss -ln p(y | x) at x = y + sigma noise, which needs no network.

        p(y | x) is proportional to exp(-(x - y)^2 / (2 sigma^2))

    For quantised data, p is a softmax over the quantisation levels that `support` describes. For continuous data, the
    loss is the entropy of that Gaussian. See Kingma et al. 2021 (arXiv 2107.00630).
    """
    if support.width is None:
        return (sigma.log() + math.log(2 * math.pi * math.e) / 2 + support.log_scale).expand_as(y)
    width, low, high = support.lattice(y)
    spread = sigma / width
    # An infinite lattice has a larger normaliser, so it keeps the bound valid where the sum would be too long.
    unbounded = noise**2 / 2 + (spread * math.sqrt(2 * math.pi)).log()
    radius = (5 * spread.detach()).ceil() + 1
    # A sigma that is on a GPU would have to be waited for, so it takes the most.
    widest = math.inf
    if sigma.is_cpu:
        widest = float(sigma.detach().max()) / min(support.width)
    count = math.ceil(min(5 * widest + 1, MAX_NEIGHBOURS))
    # Quantisation levels are indexed from the true one, and the sum covers those around the one nearest to x.
    first, last = (((bound - y) / width).round()[..., None] for bound in (low, high))
    nearest = (spread * noise).detach().round()[..., None].clamp(first, last)
    levels = nearest + torch.arange(-count, count + 1, device=y.device)
    logits = -((noise[..., None] - levels / spread[..., None]) ** 2) / 2
    summed = noise**2 / 2 + logits.masked_fill((levels < first) | (levels > last), -math.inf).logsumexp(-1)
    return summed.where(radius <= MAX_NEIGHBOURS, unbounded)


def ddpm_decoder(y: Tensor, denoised: Tensor, std: Tensor | float, support: Support) -> Tensor:
    """Return DDPM's reconstruction loss -ln p(y | x), for a Gaussian centred on the x0 prediction `denoised`.

    For quantised data the Gaussian is integrated over each quantisation bin, and the two end bins extend to infinity
    (Ho et al. 2020, equation 13).
    """
    distance = (y - denoised) / std
    if support.width is None:
        return distance**2 / 2 + (math.sqrt(2 * math.pi) * torch.as_tensor(std)).log() + support.log_scale
    width, low, high = support.lattice(y)
    below = (distance - width / 2 / std).masked_fill(y < low + width / 2, -math.inf)
    above = (distance + width / 2 / std).masked_fill(y > high - width / 2, math.inf)
    # The normal CDF is precise in its lower tail, so bins above the mean are mirrored into it.
    outer = log_ndtr(below.minimum(-above))
    inner = log_ndtr(above.minimum(-below))
    return -(inner + (-(outer - inner).expm1()).log())


def _removed_fraction(sigma: Tensor, sigma_previous: Tensor) -> Tensor:
    """Return 1 - sigma_previous^2 / sigma^2, the fraction of the noise variance that a step removes."""
    return -(2 * (sigma_previous / sigma).log()).expm1()
