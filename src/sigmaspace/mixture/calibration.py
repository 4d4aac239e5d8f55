"""Fitting a model's default sampler to what its network has learnt beyond its mixture."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.devices import send
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.grids import Geometric
from sigmaspace.maths.tensors import flat
from sigmaspace.mixture.parts import MixturePreconditioning, MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.recipes.sampler import FEW_STEPS, Sampler, Starts
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.training.batches import encoded, for_denoiser

#: The gain is measured at this many noise levels from the lowest given here, on a count of examples within these.
LEVELS, LOWEST_LEVEL, MIN_FOR_GAINS, MAX_FOR_GAINS = 12, 0.02, 4, 64
#: Small examples tell less each, so more are taken, up to this many values.
ELEMENTS_FOR_GAINS = 2**13
#: Sampling starts this many standard deviations above the mean of the gain, for each unit of ln(steps).
STDS_FOR_LOG_STEPS = 0.72
#: From this many steps, sampling covers the whole range.
STEPS_FOR_THE_WHOLE_RANGE = 1000
LOW_START = 0.1
TRIAL_BOOST, MAX_BOOST, TRIAL_STEPS = 1.25, 1.5, 10
#: Fewer examples than the first count could not tell one boost from another.
MIN_FOR_A_BOOST, MAX_FOR_A_BOOST = 64, 512
#: Structure is measured at these multiples of the noise level where the gain is centred.
STRUCTURE_LEVELS = (0.3, 1.0)
#: Far from the samples that people ask for.
FIRST_SEED = 2**31


class Calibration(NamedTuple):
    """The fields of a `Sampler` that a run chooses."""

    starts: Starts
    boost: float

    def __str__(self) -> str:
        (_, one_step, _), _, (steps, first, _), _ = self.starts
        start = f"Sampling starts from the mixture at sigma {one_step:g} for one step, and at {first:g} for {steps:g}"
        return f"{start}, with --boost {self.boost:g}."


def can_be_calibrated(model: BaseModel) -> bool:
    mixed = isinstance(getattr(model.denoiser, "preconditioning", None), MixturePreconditioning)
    lent = isinstance(model.prior, MixturePrior) and model.prior.fitted is None
    return mixed and lent and bool(model.sampler.starts) and model.sampler.solver.cost is not None


@dataclass
class Calibrator:
    """It takes about so many forward `passes`, and draws the same random numbers each time.

    A mixture is `inherited` if it came with a model that was trained on other data.
    """

    model: BaseModel
    precision: str
    passes: float
    inherited: bool = False

    @torch.no_grad()
    def calibration(self, training: Source, held_out: Source | None, boost: float | None) -> Calibration:
        """A `boost` that is given is kept."""
        starts = self.starts(training, self.model.sampler)
        return Calibration(starts, boost or self._boost(held_out, replace(self.model.sampler, starts=starts)))

    @torch.no_grad()
    def starts(self, training: Source, sampler: Sampler) -> Starts:
        """Steps are spent where the network gains on the mixture, which can be sampled exactly above that.

        The gain is |M - y|^2 - |D - y|^2, and is summarised by its mean and its standard deviation over ln(sigma).
        Without any gain the mixture is as good as the network, and sampling starts low.
        """
        low, high, batch = sampler.sigma_min, sampler.sigma_max, self._encoded(training.head(self._count_for_gains))
        sigmas = Geometric()(LEVELS, min(max(LOWEST_LEVEL, low), high / 10), high)[:-1]
        gains = torch.tensor([self._gain(batch, float(sigma)) for sigma in sigmas], dtype=torch.float64)
        logs = sigmas.log()
        shares = gains / gains.sum() if gains.sum() > 0 else (-((logs - math.log(LOW_START)) ** 2)).softmax(0)
        mean = float(shares @ logs)
        std = max(float(shares @ (logs - mean) ** 2) ** 0.5, 1.0)
        # A last step from high up shrinks the spread, which matters more in a table than the mixture's small errors do.
        is_table = len(self.model.codec.shape) == 1 and not set(self.model.conditioners.from_data) - {LABEL}
        one_step = _rounded(min(math.exp(mean), LOW_START) if is_table and not self.inherited else math.exp(mean))
        usual = min(max(sampler.steps, 2 * FEW_STEPS), STEPS_FOR_THE_WHOLE_RANGE // 2)
        first = _rounded(min(math.exp(mean + STDS_FOR_LOG_STEPS * math.log(usual) * std), high))
        few = _rounded(one_step * (max(first, one_step) / one_step) ** math.log(FEW_STEPS, usual))
        rows = (1, one_step, one_step), (FEW_STEPS, few, one_step / FEW_STEPS), (usual, first, low)
        return *rows, (STEPS_FOR_THE_WHOLE_RANGE, high, low)

    @property
    def _count_for_gains(self) -> int:
        most = max(ELEMENTS_FOR_GAINS // math.prod(self.model.codec.shape), MAX_FOR_GAINS)
        return int(min(max(self.passes / 2 / LEVELS, MIN_FOR_GAINS), most))

    def _gain(self, batch: Batch, sigma: float) -> float:
        """It is lowered by two standard errors, and to |D - M|^2, which it equals if D is exact."""
        ours, mixtures = self._denoised(batch, sigma)
        gains = batch.mean((mixtures - batch.y).square() - (ours - batch.y).square())
        sure = gains.mean() - 2 * gains.std() / len(gains) ** 0.5
        return float(sure.minimum((ours - mixtures).square().mean()).clamp(min=0).nan_to_num(0))

    def _boost(self, held_out: Source | None, sampler: Sampler) -> float:
        """The largest boost at which samples have no more structure beyond the mixture's than held-out examples do.

        A briefly trained network adds too little. It stays 1 unless the shortfall is over its standard error.
        """
        cost = 2 * TRIAL_STEPS + 3 * len(STRUCTURE_LEVELS)
        available = len(held_out.rows) if isinstance(held_out, ArraySource) else math.inf
        count = int(min((self.passes - LEVELS * self._count_for_gains) / cost, available, MAX_FOR_A_BOOST))
        if held_out is None or count < MIN_FOR_A_BOOST or len(self.model.codec.shape) == 1:
            return 1.0
        raw, centre = checked(held_out.head(count)), sampler.starts[0][1]
        real, conditioning = self._encoded(raw), Conditioning(self.model, dict(raw.condition))

        def structure(boost: float) -> Tensor:
            trial = sampler.changed(steps=TRIAL_STEPS, boost=boost)
            options = {"sampler": trial, "first": FIRST_SEED, "guidance": 1, "precision": self.precision}
            job = SamplingJob(self.model, len(real.y), conditioning, **options)  # type: ignore[arg-type]
            return self._structure(real._replace(y=torch.cat([job.integrate(rows) for rows in job.batches()])), centre)

        wanted, plain = self._structure(real, centre), structure(1.0)
        shortfall = wanted.mean(0) - plain.mean(0)
        if not (shortfall > ((wanted.var(0) + plain.var(0)) / len(wanted)).sqrt()).all():
            return 1.0
        slope = (structure(TRIAL_BOOST).mean(0) - plain.mean(0)) / (TRIAL_BOOST - 1)
        rise = float((slope / shortfall).max())
        return min(round(1 + 1 / rise, 2), MAX_BOOST) if rise > 0 else 1.0

    def _structure(self, batch: Batch, centre: float) -> Tensor:
        """The root mean square of D - M once noise is added: [examples, noise levels]."""
        pairs = (self._denoised(batch, factor * centre) for factor in STRUCTURE_LEVELS)
        return torch.stack([flat(ours - theirs).square().mean(1).sqrt() for ours, theirs in pairs], dim=1)

    def _denoised(self, batch: Batch, sigma: float) -> tuple[Tensor, Tensor]:
        """D and M."""
        noise = torch.randn(batch.y.shape, generator=torch.Generator().manual_seed(0))
        x, ours = batch.y + sigma * send(noise, self.model.device), Evaluator.of(self.model, self.precision)
        theirs = replace(ours, denoiser=cast(MixturePrior, self.model.prior).denoised)
        return ours(x, torch.tensor(sigma), **batch.condition), theirs(x, torch.tensor(sigma), **batch.condition)

    def _encoded(self, raw: Batch) -> Batch:
        model = self.model
        return for_denoiser(encoded(raw, model.codec, model.conditioners, model.device), model.conditioners)


def _rounded(sigma: float) -> float:
    return float(f"{sigma:.2g}")
