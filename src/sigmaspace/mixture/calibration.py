"""Fitting a model's default sampler to what its network has learnt beyond its mixture.

D is the model's denoiser, and M is the mixture's exact one.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import Source, checked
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
from sigmaspace.training.hooks import Clock, Hook, State
from sigmaspace.training.plan import PASSES_PER_STEP
from sigmaspace.training.trainer import Trainer

#: The gain, |M - y|^2 - |D - y|^2, is measured at `LEVELS` noise levels, from `LOWEST_LEVEL` up.
LEVELS = 12
LOWEST_LEVEL = 0.02
#: The limits on how many examples measure the gain. The gain of an example with few values is noisy, so more of those
#: may be taken, up to `ELEMENTS_FOR_GAINS` values in all.
MIN_FOR_GAINS = 4
MAX_FOR_GAINS = 64
ELEMENTS_FOR_GAINS = 2**13
#: Sampling starts this many standard deviations above the mean of the gain, for each unit of ln(steps).
STDS_PER_LOG_STEPS = 0.72
#: From this many steps, sampling covers the whole range.
STEPS_FOR_THE_WHOLE_RANGE = 1000
LOW_START = 0.1

TRIAL_BOOST = 1.25
TRIAL_STEPS = 10
MAX_BOOST = 1.5
#: Fewer examples than this could not tell one boost from another.
MIN_FOR_A_BOOST = 64
MAX_FOR_A_BOOST = 512
#: Structure is measured at these multiples of the noise level where the gain is centred.
STRUCTURE_LEVELS = (0.3, 1.0)
#: The number of the first trial sample, which is far from those that people ask for.
FIRST_SAMPLE = 2**31


class Calibration(NamedTuple):
    """The fields of a `Sampler` that a run chooses."""

    starts: Starts
    boost: float

    def give_to(self, model: BaseModel) -> None:
        model.saved_sampler = replace(model.saved_sampler, starts=self.starts, boost=self.boost)

    def __str__(self) -> str:
        (_, one_step_start, _), _, (steps, start, _), _ = self.starts
        return (
            f"Sampling starts from the mixture at sigma {one_step_start:g} for one step, and at {start:g} for "
            f"{steps:g}, with --boost {self.boost:g}."
        )


def can_be_calibrated(model: BaseModel) -> bool:
    has_mixture = isinstance(model.preconditioning, MixturePreconditioning)
    shares_mixture = isinstance(model.prior, MixturePrior) and model.prior.shares_mixture
    has_fixed_steps = model.sampler.solver.cost is not None
    return has_mixture and shares_mixture and bool(model.sampler.starts) and has_fixed_steps


class Calibrate(Hook):
    """Ends a run by giving its result a calibrated sampler."""

    def __init__(self, trainer: Trainer, training: Source, held_out: Source | None) -> None:
        self.trainer = trainer
        self.training = training
        self.held_out = held_out
        self.calibration: Calibration | None = None

    def finish(self, clock: Clock) -> None:
        trainer = self.trainer
        plan = trainer.plan
        if not trainer.has_learnt:
            return
        # One process does this alone. A budget in steps gives one result for any count of them.
        batch = len(trainer.share) if plan.minutes else plan.batch
        passes = plan.calibration_share * PASSES_PER_STEP * (trainer.steps * batch)
        calibrator = Calibrator(trainer.result, plan.precision, passes, is_inherited=plan.is_finetuning)
        found = cluster.on_rank_zero(lambda: calibrator.calibration(self.training, self.held_out, plan.boost))
        self._adopt(Calibration(*found))

    def outcome(self) -> str | None:
        return str(self.calibration) if self.calibration else None

    def state_dict(self) -> State:
        if self.calibration is None:
            return State({}, {})
        return State({"calibration": self.calibration._asdict()}, {})

    def load_state_dict(self, state: State) -> None:
        if "calibration" in state.values:
            self._adopt(Calibration(**state.values["calibration"]))

    def _adopt(self, calibration: Calibration) -> None:
        self.calibration = calibration
        calibration.give_to(self.trainer.result)


@dataclass
class Calibrator:
    """It takes about so many forward `passes`, and draws the same random numbers each time.

    A mixture `is_inherited` if it came with a model that was trained on other data.
    """

    model: BaseModel
    precision: str
    passes: float
    is_inherited: bool = False

    @torch.no_grad()
    def calibration(self, training: Source, held_out: Source | None, boost: float | None) -> Calibration:
        """A `boost` that is given is kept."""
        starts = self.starts(training, self.model.sampler)
        return Calibration(starts, boost or self._boost(held_out, replace(self.model.sampler, starts=starts)))

    @torch.no_grad()
    def starts(self, training: Source, sampler: Sampler) -> Starts:
        """Steps are spent where the network gains on the mixture, which can be sampled exactly above that."""
        mean, std = self._where_it_gains(training, sampler)
        one_step_start = math.exp(mean)
        # One step from a high noise level gives too little spread. For vectors that is worse than the mixture's own
        # small errors, so they start low.
        has_only_classes = not set(self.model.conditioners.from_data) - {LABEL}
        if self._has_vectors and has_only_classes and not self.is_inherited:
            one_step_start = min(one_step_start, LOW_START)
        one_step_start = _rounded(one_step_start)

        usual_steps = min(max(sampler.steps, 2 * FEW_STEPS), STEPS_FOR_THE_WHOLE_RANGE // 2)
        usual_start = _rounded(
            min(math.exp(mean + STDS_PER_LOG_STEPS * math.log(usual_steps) * std), sampler.sigma_max)
        )
        ratio = max(usual_start, one_step_start) / one_step_start
        few_steps_start = _rounded(one_step_start * ratio ** math.log(FEW_STEPS, usual_steps))
        return (
            (1, one_step_start, one_step_start),
            (FEW_STEPS, few_steps_start, one_step_start / FEW_STEPS),
            (usual_steps, usual_start, sampler.sigma_min),
            (STEPS_FOR_THE_WHOLE_RANGE, sampler.sigma_max, sampler.sigma_min),
        )

    def _where_it_gains(self, training: Source, sampler: Sampler) -> tuple[float, float]:
        """The mean and the standard deviation of ln(sigma), weighted by the gain |M - y|^2 - |D - y|^2."""
        batch = self._encoded(training.head(self._count_for_gains))
        lowest = min(max(LOWEST_LEVEL, sampler.sigma_min), sampler.sigma_max / 10)
        sigmas = Geometric()(LEVELS, lowest, sampler.sigma_max)[:-1]
        gains = torch.tensor([self._gain(batch, float(sigma)) for sigma in sigmas], dtype=torch.float64)
        log_sigmas = sigmas.log()
        if gains.sum() > 0:
            weights = gains / gains.sum()
        else:  # the mixture is as good as the network, so sampling starts low
            weights = (-((log_sigmas - math.log(LOW_START)) ** 2)).softmax(0)
        mean = float(weights @ log_sigmas)
        std = float(weights @ (log_sigmas - mean) ** 2) ** 0.5
        return mean, max(std, 1.0)

    @property
    def _has_vectors(self) -> bool:
        return len(self.model.codec.shape) == 1

    @property
    def _count_for_gains(self) -> int:
        max_count = max(ELEMENTS_FOR_GAINS // math.prod(self.model.codec.shape), MAX_FOR_GAINS)
        return int(min(max(self.passes / 2 / LEVELS, MIN_FOR_GAINS), max_count))

    def _gain(self, batch: Batch, sigma: float) -> float:
        """A cautious estimate of g = |M - y|^2 - |D - y|^2 at one noise level.

            max(0, min(mean(g) - 2 standard_error(g), mean(|D - M|^2)))

        The second bound holds down a lucky batch, since the two means are equal if D is exact.
        """
        by_model, by_mixture = self._denoised(batch, sigma)
        gains = batch.mean((by_mixture - batch.y).square() - (by_model - batch.y).square())
        sure_gain = gains.mean() - 2 * gains.std() / len(gains) ** 0.5
        return float(sure_gain.minimum((by_model - by_mixture).square().mean()).clamp(min=0).nan_to_num(0))

    def _boost(self, held_out: Source | None, sampler: Sampler) -> float:
        """The largest boost at which samples have no more structure beyond the mixture's than held-out examples do.

        A briefly trained network adds too little. It stays 1 unless the shortfall is over its standard error.
        """
        if held_out is None or self._has_vectors:
            return 1.0
        count = self._count_for_a_boost(held_out)
        if count < MIN_FOR_A_BOOST:
            return 1.0
        raw = checked(held_out.head(count))
        real = self._encoded(raw)
        conditioning = Conditioning(self.model, dict(raw.condition))
        _, centre, _ = sampler.starts[0]

        def structure_at(boost: float) -> Tensor:
            y = self._samples(len(real.y), conditioning, sampler.changed(steps=TRIAL_STEPS, boost=boost))
            return self._structure(real._replace(y=y), centre)

        wanted = self._structure(real, centre)
        plain = structure_at(1.0)
        shortfall = wanted.mean(0) - plain.mean(0)
        standard_error = ((wanted.var(0) + plain.var(0)) / len(wanted)).sqrt()
        if not (shortfall > standard_error).all():
            return 1.0
        slope = (structure_at(TRIAL_BOOST).mean(0) - plain.mean(0)) / (TRIAL_BOOST - 1)
        shortfalls_per_boost = float((slope / shortfall).max())
        if not shortfalls_per_boost > 0:
            return 1.0
        return min(round(1 + 1 / shortfalls_per_boost, 2), MAX_BOOST)

    def _count_for_a_boost(self, held_out: Source) -> int:
        passes_left = self.passes - LEVELS * self._count_for_gains
        passes_each = 2 * TRIAL_STEPS + 3 * len(STRUCTURE_LEVELS)
        return int(min(passes_left / passes_each, held_out.example_count or math.inf, MAX_FOR_A_BOOST))

    def _samples(self, count: int, conditioning: Conditioning, sampler: Sampler) -> Tensor:
        job = SamplingJob(
            self.model, count, conditioning, sampler=sampler, first=FIRST_SAMPLE, guidance=1, precision=self.precision
        )
        return torch.cat([job.final_states(rows) for rows in job.batches()])

    def _structure(self, batch: Batch, centre: float) -> Tensor:
        """The root mean square of D - M once noise is added: [examples, noise levels]."""
        levels = []
        for factor in STRUCTURE_LEVELS:
            by_model, by_mixture = self._denoised(batch, factor * centre)
            levels.append(flat(by_model - by_mixture).square().mean(1).sqrt())
        return torch.stack(levels, dim=1)

    def _denoised(self, batch: Batch, sigma: float) -> tuple[Tensor, Tensor]:
        """D and M, of the batch with noise of this level."""
        noise = torch.randn(batch.y.shape, generator=torch.Generator().manual_seed(0))
        x = batch.y + sigma * send(noise, self.model.device)
        model = Evaluator.of(self.model, self.precision)
        mixture = replace(model, denoiser=cast(MixturePrior, self.model.prior).denoised)
        return model(x, torch.tensor(sigma), **batch.condition), mixture(x, torch.tensor(sigma), **batch.condition)

    def _encoded(self, raw: Batch) -> Batch:
        model = self.model
        return for_denoiser(encoded(raw, model.codec, model.conditioners, model.device), model.conditioners)


def _rounded(sigma: float) -> float:
    return float(f"{sigma:.2g}")
