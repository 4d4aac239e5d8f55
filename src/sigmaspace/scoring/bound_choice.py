"""Choosing a bound's ends, decoder and noise levels. Any choice gives a true bound, so the tightest is taken."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths import grids, variational
from sigmaspace.maths.objectives import VariationalBound
from sigmaspace.maths.schedules import Learned, Schedule, Table
from sigmaspace.model.base import BaseModel
from sigmaspace.scoring.bound import Bound, BoundDecoder, PilotEstimate, pilot_size
from sigmaspace.scoring.scored_data import ScoredData

DECODERS = ("vdm", "ddpm")
MAX_STEPS = 10**6
#: In continuous time, noise levels are drawn from a histogram with this many bins.
BINS = 256
#: Choices fitted to fewer examples would flatter them, so the model's own samples are used instead.
MIN_PILOT_EXAMPLES = 50
#: Reduced precision is kept only if it moves the bound by less than this, in nats per dimension.
MAX_PRECISION_BIAS = 0.001


@dataclass(frozen=True)
class BoundRequest:
    """What the user has fixed of a bound. With `paper`, that is all of it, as in the paper that the model follows."""

    paper: bool = False
    steps: int | None = None
    decoder: str | None = None
    decoder_std: float | None = None
    sigma_min: float | None = None
    sigma_max: float | None = None

    def require_valid(self) -> None:
        if self.steps and self.steps > MAX_STEPS:
            raise InputError(
                f"A bound has at most {MAX_STEPS:,} steps. Remove --steps for the limit of infinitely many."
            )
        if self.decoder not in (None, *DECODERS) or (self.decoder == "vdm" and self.decoder_std):
            raise InputError("The decoder is vdm, which has no std of its own, or ddpm.")
        if self.paper and (self.steps or self.decoder or self.decoder_std or self.sigma_min or self.sigma_max):
            raise InputError("The paper's bound has its own steps, decoder and ends. Remove those flags.")


class BoundEnds(NamedTuple):
    sigma_min: float
    sigma_max: float
    decoder: BoundDecoder


def choose_bound(examples: ScoredData, request: BoundRequest, seed: int, check_precision: bool) -> Bound:
    """The tightest bound that the request allows. With `check_precision`, float32 replaces one that biases it."""
    request.require_valid()
    low, high = examples.sigma_range(request.sigma_min, request.sigma_max)
    if request.paper:
        request = _request_of_paper(examples.model, low, high)
    elif request.decoder_std:
        request = replace(request, decoder="ddpm")

    pilot_data = examples
    if len(examples) < MIN_PILOT_EXAMPLES:
        pilot_data = examples.replaced_by_samples(pilot_size(examples), seed, evals=20, tuned=False)
    pilot = PilotEstimate(pilot_data, low, high, seed)
    if check_precision and examples.precision != "float32":
        precise = PilotEstimate(pilot_data.with_precision("float32"), low, high, seed)
        if not abs(precise.diffusion[-1] - pilot.diffusion[-1]) < MAX_PRECISION_BIAS:
            examples = examples.with_precision("float32")
            pilot = precise
    if not pilot.rates.isfinite().all():
        raise InputError("The denoiser returned values that are not finite, so the data cannot be scored.")
    return _importance_sampled(examples, request, pilot, _tightest_ends(pilot, request))


def step_sigmas(schedule: Schedule | None, steps: int, low: float, high: float) -> Tensor:
    """The rising noise levels of a bound with T steps. They are geometric, unless the model has steps of its own."""
    grid = grids.Uniform(schedule) if isinstance(schedule, Table | Learned) else grids.Geometric()
    return grid(steps + 1, low, high)[:-1].flip(0)


def _request_of_paper(model: BaseModel, low: float, high: float) -> BoundRequest:
    """DDPM's bound for a model with a list of betas, and otherwise VDM's. Both span all of the noise levels."""
    request = BoundRequest(paper=True, sigma_min=low, sigma_max=high)
    if isinstance(model.schedule, Table):
        sigmas = model.schedule.sigmas
        steps = int(((sigmas > low * 1.000001) & (sigmas <= high * 1.000001)).sum())
        first, second = step_sigmas(model.schedule, steps, low, high)[:2]
        _, variance = variational.posterior(first, first, second, first)
        return replace(request, steps=steps, decoder="ddpm", decoder_std=float(variance.sqrt()))
    if isinstance(model.objective, VariationalBound):
        request = replace(request, steps=model.objective.timesteps)
    return replace(request, decoder="vdm")


def _tightest_ends(pilot: PilotEstimate, request: BoundRequest) -> BoundEnds:
    """The two of the pilot's noise levels between which its bound is least. An end that was asked for stays."""
    top = len(pilot.sigmas) - 1
    firsts = [0] if request.sigma_min else range(top)
    candidates = []
    for first in firsts:
        reconstruction = pilot.reconstruction(first, request.decoder, request.decoder_std)
        lasts = [top] if request.sigma_max else range(first + 1, top + 1)
        for last in lasts:
            nats = reconstruction.nats + pilot.diffusion[last] - pilot.diffusion[first] + pilot.prior[last]
            ends = BoundEnds(float(pilot.sigmas[first]), float(pilot.sigmas[last]), reconstruction.decoder)
            candidates.append((float(nats), ends))
    _, tightest = min(candidates)
    return tightest


def _importance_sampled(examples: ScoredData, request: BoundRequest, pilot: PilotEstimate, ends: BoundEnds) -> Bound:
    """The estimator that draws each interval of noise levels in proportion to what the pilot expects it to cost."""
    schedule = examples.model.schedule
    if request.steps:
        sigmas = step_sigmas(schedule, request.steps, ends.sigma_min, ends.sigma_max)
    else:
        sigmas = step_sigmas(None, BINS, ends.sigma_min, ends.sigma_max)
    uppers = sigmas[1:]
    lowers = sigmas[:-1]
    variance = None
    if request.paper and isinstance(schedule, Table):
        variance = variational.ddpm_variance(uppers, lowers)

    # A step's KL divergence is affine in the squared error.
    constants = variational.step_kl(torch.zeros_like(uppers), uppers, lowers, variance)
    weights = variational.step_kl(torch.ones_like(uppers), uppers, lowers, variance) - constants
    expected = weights * pilot.squared_errors(uppers)
    # A tenth of the draws ignore the pilot, in case it missed something.
    probabilities = 0.9 * expected / expected.sum() + 0.1 / len(expected)
    if not request.steps:
        return Bound(examples, sigmas, probabilities, ends.decoder)
    return Bound(examples, sigmas, probabilities, ends.decoder, weights, float(constants.sum()))
