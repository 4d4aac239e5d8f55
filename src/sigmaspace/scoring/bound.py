"""The variational bound of any denoiser, with the ends and the decoder that suit it best."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sigmaspace.devices import send
from sigmaspace.errors import InputError
from sigmaspace.maths import grids, variational
from sigmaspace.maths.calculus import interpolate
from sigmaspace.maths.schedules import Learned, Table
from sigmaspace.maths.tensors import batched_sigma, per_example
from sigmaspace.scoring.scored_data import ScoredData

DECODERS = ("vdm", "ddpm")
PILOT_LEVELS, PILOT_ELEMENTS = 24, 2**14
#: Choices fitted to fewer examples would flatter them, so the model's own samples are used instead.
MIN_TO_CHOOSE_BY = 50
BINS = 256
STRATA = 4
MAX_STEPS = 10**6
#: Reduced precision is kept only if it moves the bound by less than this, in nats per dimension.
LARGEST_BIAS = 0.001


class Decoder(NamedTuple):
    """VDM's needs no network. DDPM's is a Gaussian round the denoiser's output, with its own `std`."""

    name: str
    std: float | None = None


def _pilot_count(examples: ScoredData) -> int:
    return max(PILOT_ELEMENTS // math.prod(examples.model.codec.shape), 4)


class PilotEstimate:
    """A pilot estimate of the bound's terms from a few examples, at rising noise levels that share one noise."""

    def __init__(self, examples: ScoredData, low: float, high: float, seed: int, count: int = PILOT_LEVELS) -> None:
        self.examples, self.support = examples, examples.model.codec.support
        generator = torch.Generator().manual_seed(seed)
        rows = torch.randperm(len(examples), generator=generator)[torch.arange(_pilot_count(examples)) % len(examples)]
        y, self.condition = examples.batch(rows, generator)
        self.y = y.cpu()  # it is small, and many choices branch on it
        self.noise = torch.randn(self.y.shape, generator=generator)
        self.sigmas = grids.Geometric()(count, low, high)[:-1].flip(0)
        starts = [(self.y + sigma * self.noise, batched_sigma(sigma, self.y)) for sigma in self.sigmas]
        self.denoised = [examples.evaluator(x, sigma, **self.condition) for x, sigma in starts]
        #: The diffusion term for each unit of ln(sigma): [noise levels, examples].
        self.rates = (
            torch.stack([self.support.mean((d - self.y) ** 2) for d in self.denoised]) / self.sigmas[:, None] ** 2
        )

    @cached_property
    def diffusion(self) -> Tensor:
        """The diffusion term from the lowest noise level up to each."""
        return torch.cat([torch.zeros(1), torch.cumulative_trapezoid(self.rates.mean(1), self.sigmas.log())])

    @cached_property
    def prior(self) -> Tensor:
        """The prior term, were the bound to end at each noise level."""
        terms = [self.examples.model.prior.kl(self.y, self.noise, sigma, **self.condition) for sigma in self.sigmas]
        return torch.stack([self.support.per_dimension(term, self.y).mean() for term in terms])

    def reconstruction(self, index: int, name: str | None = None, std: float | None = None) -> tuple[float, Decoder]:
        """The least reconstruction term at one noise level, and the decoder that gives it."""
        y, sigma, denoised = self.y.double(), self.sigmas[index], self.denoised[index].double()
        spread = max(float(sigma * self.rates[index].mean().sqrt()), 1e-12)
        stds = [std] if std else [float(f"{spread * 1.07**power:.3g}") for power in range(-12, 4)]
        costs = {}
        if name != "ddpm":
            costs[Decoder("vdm")] = variational.vdm_decoder(y, self.noise.double(), sigma, self.support)
        if name != "vdm":
            costs |= {Decoder("ddpm", std): variational.ddpm_decoder(y, denoised, std, self.support) for std in stds}
        return min((float(self.support.mean(cost).mean()), decoder) for decoder, cost in costs.items())

    def errors(self, sigmas: Tensor) -> Tensor:
        """The mean squared error at any noise levels, by interpolation."""
        return interpolate(sigmas.log(), self.sigmas.log(), self.rates.mean(1).clamp(min=1e-30).log()).exp() * sigmas**2


@dataclass(frozen=True)
class Bound:
    """An unbiased estimator of the bound's terms, in nats per dimension.

    The diffusion term is a sum over the intervals between `sigmas`. With `weights` each is one step,
    which costs its weight times the error at its upper end, plus a share of `constant`. Without them it
    is the integral of (D - y)^2 / sigma^3. Intervals are drawn in proportion to `shares`.
    """

    examples: ScoredData
    sigmas: Tensor
    shares: Tensor
    decoder: Decoder
    weights: Tensor | None = None
    constant: float = 0.0
    terms = ("reconstruction", "prior", "diffusion")
    exact = False
    cost = STRATA + 1

    @property
    def details(self) -> dict[str, Any]:
        return {
            "decoder": self.decoder.name,
            "decoder_std": self.decoder.std,
            "sigma_min": float(self.sigmas[0]),
            "sigma_max": float(self.sigmas[-1]),
            "steps": None if self.weights is None else len(self.weights),
        }

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One draw for each of these examples: [rows, terms]."""
        (y, condition), model = self.examples.batch(rows, generator), self.examples.model
        support, low, high = model.codec.support, self.sigmas[0], self.sigmas[-1]

        def denoised(sigma: Tensor, noise: Tensor) -> Tensor:
            sigma = batched_sigma(sigma, y)
            return self.examples.evaluator(y + per_example(sigma, y) * noise, sigma, **condition).double()

        noise, *noises = send(torch.randn(STRATA + 1, *y.shape, generator=generator), y.device)
        if self.decoder.std is None:
            reconstruction = variational.vdm_decoder(y.double(), noise.double(), low, support)
        else:
            reconstruction = variational.ddpm_decoder(y.double(), denoised(low, noise), self.decoder.std, support)
        diffusion = torch.full([len(y)], self.constant, dtype=torch.float64, device=y.device)
        for stratum, noise in enumerate(noises):
            sigma, weight = self._draw((stratum + torch.rand(len(y), generator=generator).double()) / STRATA)
            diffusion += send(weight, y.device) * support.mean((denoised(sigma, noise) - y) ** 2) / STRATA
        prior = support.per_dimension(model.prior.kl(y.double(), noise.double(), high, **condition), y)
        return torch.stack([support.mean(reconstruction) - self.examples.log_det(rows, y), prior, diffusion], dim=1)

    def _draw(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Levels, and the weights that make their squared errors unbiased."""
        cumulative = self.shares.cumsum(0)
        index = torch.searchsorted(cumulative, uniform).clamp(max=len(cumulative) - 1)
        upper, share = self.sigmas[index + 1], self.shares[index]
        if self.weights is not None:
            return upper, self.weights[index] / share
        width = (upper / self.sigmas[index]).log()
        sigma = upper * (width * (uniform - cumulative[index]) / share).exp()
        return sigma, width / (share * sigma**2)


def step_sigmas(schedule: Any, steps: int, low: float, high: float) -> Tensor:
    """The rising noise levels of a bound with T steps. They are geometric, unless the model has steps of its own."""
    grid = grids.Uniform(schedule) if isinstance(schedule, Table | Learned) else grids.Geometric()
    return grid(steps + 1, low, high)[:-1].flip(0)


def choose_bound(
    examples: ScoredData,
    *,
    seed: int,
    check_precision: bool,
    paper: bool = False,
    steps: int | None = None,
    decoder: str | None = None,
    decoder_std: float | None = None,
    sigma_min: float | None = None,
    sigma_max: float | None = None,
) -> Bound:
    """The tightest bound that the given choices leave. Any choice gives a true bound."""
    if steps and steps > MAX_STEPS:
        raise InputError(f"A bound has at most {MAX_STEPS:,} steps. Remove --steps for the limit of infinitely many.")
    if decoder not in (None, *DECODERS) or (decoder == "vdm" and decoder_std):
        raise InputError("The decoder is vdm, which has no std of its own, or ddpm.")
    decoder, schedule = "ddpm" if decoder_std else decoder, examples.model.schedule
    low, high = examples.sigma_range(sigma_min, sigma_max)
    if paper:
        if steps or decoder or sigma_min or sigma_max:
            raise InputError("The paper's bound has its own steps, decoder and ends. Remove those flags.")
        if isinstance(schedule, Table):
            steps = int(((schedule.sigmas > low * 1.000001) & (schedule.sigmas <= high * 1.000001)).sum())
            first, second = step_sigmas(schedule, steps, low, high)[:2]
            decoder, decoder_std = "ddpm", float(variational.posterior(first, first, second, first)[1].sqrt())
        else:
            steps, decoder = getattr(examples.model.objective, "timesteps", None), "vdm"
    pilot_data = examples
    if len(examples) < MIN_TO_CHOOSE_BY:
        pilot_data = examples.imitated(_pilot_count(examples), seed, evals=20, tuned=False)
    pilot = PilotEstimate(pilot_data, low, high, seed)
    if check_precision and examples.precision != "float32":
        precise = PilotEstimate(pilot_data.at("float32"), low, high, seed)
        if not abs(precise.diffusion[-1] - pilot.diffusion[-1]) < LARGEST_BIAS:
            examples, pilot = examples.at("float32"), precise
    if not pilot.rates.isfinite().all():
        raise InputError("The denoiser returned values that are not finite, so the data cannot be scored.")
    highest = len(pilot.sigmas) - 1
    costs = [pilot.reconstruction(index, decoder, decoder_std) for index in range(1 if paper or sigma_min else highest)]
    _, first, last = min(
        (cost + pilot.diffusion[last] - pilot.diffusion[first] + pilot.prior[last], first, last)
        for first, (cost, _) in enumerate(costs)
        for last in range(highest if paper or sigma_max else first + 1, highest + 1)
    )
    low, high = float(pilot.sigmas[first]), float(pilot.sigmas[last])
    sigmas = step_sigmas(schedule if steps else None, steps or BINS, low, high)
    uppers, lowers = sigmas[1:], sigmas[:-1]
    variance = variational.ddpm_variance(uppers, lowers) if paper and isinstance(schedule, Table) else None
    constants = variational.step_kl(torch.zeros_like(uppers), uppers, lowers, variance)
    weights = variational.step_kl(torch.ones_like(uppers), uppers, lowers, variance) - constants
    expected = weights * pilot.errors(uppers)
    # A tenth of the draws ignore the pilot, in case it missed something.
    shares = 0.9 * expected / expected.sum() + 0.1 / len(expected)
    return Bound(examples, sigmas, shares, costs[first][1], weights if steps else None, float(constants.sum()))
