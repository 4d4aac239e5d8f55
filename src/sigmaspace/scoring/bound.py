"""The variational bound on -ln p(y), for any denoiser (Kingma et al. 2021, arXiv 2107.00630).

    bound = reconstruction(sigma_min) + prior(sigma_max) + integral of E (D - y)^2 / sigma^3 d sigma

All terms are in nats per dimension.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.devices import send
from sigmaspace.maths import grids, variational
from sigmaspace.maths.calculus import interpolate
from sigmaspace.maths.tensors import batched_sigma, per_example
from sigmaspace.scoring.monte_carlo import Details
from sigmaspace.scoring.scored_data import ScoredData

PILOT_LEVELS = 24
PILOT_ELEMENTS = 2**14
#: Each draw of the diffusion term takes one noise level from each of this many strata.
STRATA = 4


class BoundDecoder(NamedTuple):
    """p(y | x) at the lowest noise level. "vdm" needs no network. "ddpm" is a Gaussian of this `std` round D(x)."""

    name: str
    std: float | None = None


class Reconstruction(NamedTuple):
    nats: float
    decoder: BoundDecoder


def pilot_size(examples: ScoredData) -> int:
    return max(PILOT_ELEMENTS // math.prod(examples.model.codec.shape), 4)


class PilotEstimate:
    """A rough estimate of the bound's terms from a few examples, at rising noise levels that share one noise."""

    def __init__(self, examples: ScoredData, low: float, high: float, seed: int, levels: int = PILOT_LEVELS) -> None:
        self.model = examples.model
        self.support = examples.model.codec.support
        self.sigmas = grids.Geometric()(levels, low, high)[:-1].flip(0)

        generator = torch.Generator().manual_seed(seed)
        shuffled = torch.randperm(len(examples), generator=generator)
        rows = shuffled[torch.arange(pilot_size(examples)) % len(examples)]
        y, self.condition = examples.batch(rows, generator)
        self.y = y.cpu()  # it is small, and many choices branch on it
        self.noise = torch.randn(self.y.shape, generator=generator)

        self.denoised = [
            examples.evaluator(self.y + sigma * self.noise, batched_sigma(sigma, self.y), **self.condition)
            for sigma in self.sigmas
        ]
        squared_errors = torch.stack([self.support.mean((denoised - self.y) ** 2) for denoised in self.denoised])
        #: The diffusion term for each unit of ln(sigma): [noise levels, examples].
        self.rates = squared_errors / self.sigmas[:, None] ** 2

    @cached_property
    def diffusion(self) -> Tensor:
        """The diffusion term from the lowest noise level up to each."""
        return torch.cat([torch.zeros(1), torch.cumulative_trapezoid(self.rates.mean(1), self.sigmas.log())])

    @cached_property
    def prior(self) -> Tensor:
        """The prior term, if the bound were to end at each noise level."""
        divergences = [self.model.prior.kl(self.y, self.noise, sigma, **self.condition) for sigma in self.sigmas]
        return torch.stack([self.support.per_dimension(kl, self.y).mean() for kl in divergences])

    def reconstruction(self, level: int, name: str | None = None, std: float | None = None) -> Reconstruction:
        """The least reconstruction term at one noise level, among the decoders with this `name` and `std`, if given."""
        decoders = []
        if name != "ddpm":
            decoders.append(BoundDecoder("vdm"))
        if std:
            decoders.append(BoundDecoder("ddpm", std))
        elif name != "vdm":
            decoders += [BoundDecoder("ddpm", candidate) for candidate in self._candidate_stds(level)]
        return min(Reconstruction(self._decoder_nats(level, decoder), decoder) for decoder in decoders)

    def _candidate_stds(self, level: int) -> list[float]:
        """Round numbers near the denoiser's root mean square error."""
        error = max(float(self.sigmas[level] * self.rates[level].mean().sqrt()), 1e-12)
        return [float(f"{error * 1.07**power:.3g}") for power in range(-12, 4)]

    def _decoder_nats(self, level: int, decoder: BoundDecoder) -> float:
        y = self.y.double()
        if decoder.std is None:
            nats = variational.vdm_decoder(y, self.noise.double(), self.sigmas[level], self.support)
        else:
            nats = variational.ddpm_decoder(y, self.denoised[level].double(), decoder.std, self.support)
        return float(self.support.mean(nats).mean())

    def squared_errors(self, sigmas: Tensor) -> Tensor:
        """The denoiser's mean squared error at any noise levels, by interpolation."""
        log_rates = self.rates.mean(1).clamp(min=1e-30).log()
        return interpolate(sigmas.log(), self.sigmas.log(), log_rates).exp() * sigmas**2


@dataclass(frozen=True)
class Bound:
    """An unbiased estimator of the bound's terms.

    The diffusion term is a sum over the intervals between the rising `sigmas`, which are drawn with the given
    `probabilities`. With `weights`, each interval is one step, which costs its weight times the squared error at its
    upper end, plus a share of `constant`. Without them, the term is the integral of (D - y)^2 / sigma^3.
    """

    examples: ScoredData
    sigmas: Tensor
    probabilities: Tensor
    decoder: BoundDecoder
    weights: Tensor | None = None
    constant: float = 0.0

    terms = ("reconstruction", "prior", "diffusion")
    is_exact = False

    @property
    def details(self) -> Details:
        steps = None if self.weights is None else len(self.weights)
        return {
            "decoder": self.decoder.name,
            "decoder_std": self.decoder.std,
            "sigma_min": float(self.sigmas[0]),
            "sigma_max": float(self.sigmas[-1]),
            "steps": steps,
        }

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One draw for each of these examples: [rows, terms]."""
        model = self.examples.model
        support = model.codec.support
        y, condition = self.examples.batch(rows, generator)
        end_noise, *strata_noises = send(torch.randn(STRATA + 1, *y.shape, generator=generator), y.device)

        def denoise(sigma: Tensor, noise: Tensor) -> Tensor:
            sigma = batched_sigma(sigma, y)
            return self.examples.evaluator(y + per_example(sigma, y) * noise, sigma, **condition).double()

        sigma_min = self.sigmas[0]
        if self.decoder.std is None:
            decoded = variational.vdm_decoder(y.double(), end_noise.double(), sigma_min, support)
        else:
            decoded = variational.ddpm_decoder(y.double(), denoise(sigma_min, end_noise), self.decoder.std, support)
        reconstruction = support.mean(decoded) - self.examples.log_det(rows, y)

        diffusion = torch.full([len(y)], self.constant, dtype=torch.float64, device=y.device)
        for stratum, noise in enumerate(strata_noises):
            uniform = (stratum + torch.rand(len(y), generator=generator).double()) / STRATA
            sigma, weight = self._draw_levels(uniform)
            diffusion += send(weight, y.device) * support.mean((denoise(sigma, noise) - y) ** 2) / STRATA

        kl = model.prior.kl(y.double(), strata_noises[-1].double(), self.sigmas[-1], **condition)
        prior = support.per_dimension(kl, y)
        return torch.stack([reconstruction, prior, diffusion], dim=1)

    def _draw_levels(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Noise levels, and the importance weights that make their squared errors unbiased."""
        cumulative = self.probabilities.cumsum(0)
        interval = torch.searchsorted(cumulative, uniform).clamp(max=len(cumulative) - 1)
        upper = self.sigmas[interval + 1]
        probability = self.probabilities[interval]
        if self.weights is not None:
            return upper, self.weights[interval] / probability
        log_width = (upper / self.sigmas[interval]).log()
        sigma = upper * (log_width * (uniform - cumulative[interval]) / probability).exp()
        return sigma, log_width / (probability * sigma**2)
