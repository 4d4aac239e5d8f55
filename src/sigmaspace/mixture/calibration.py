"""Fitting a model's default sampler to what its network has learnt beyond its mixture.

D is the model's denoiser, and M is the mixture's exact one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.source import Source
from sigmaspace.devices import send
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.grids import Geometric
from sigmaspace.mixture import boost_fitting
from sigmaspace.mixture.parts import MixturePreconditioning, MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.recipes.sampler import FEW_STEPS, Sampler, Starts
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
#: Gains take this share of the passes, which leaves the rest for the boost. Vectors get no boost.
SHARE_FOR_GAINS = 0.25
SHARE_FOR_GAINS_OF_VECTORS = 0.5
#: Sampling starts this many standard deviations above the mean of the gain, for each unit of ln(steps).
STDS_PER_LOG_STEPS = 0.72
#: From this many steps, sampling covers the whole range.
STEPS_FOR_THE_WHOLE_RANGE = 1000
LOW_START = 0.1
EXAMPLES_FOR_DETAIL = 16

#: A boost is fitted to a count of trials within these limits. An example may serve in several, each with other noise.
MIN_FOR_A_BOOST = 8
MAX_FOR_A_BOOST = 512
TRIALS_PER_EXAMPLE = 4
MAX_ELEMENTS_HELD = 2**24
#: The number of the first trial sample, which is far from those that people ask for.
FIRST_SAMPLE = 2**31

#: As `MixtureDefaults.finest_learnt`.
FinestLearnt = Callable[[BaseModel, Tensor], float]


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


def has_vectors(model: BaseModel) -> bool:
    return len(model.codec.shape) == 1


def max_trials(model: BaseModel) -> int:
    """The most examples that a boost is fitted to, all of which are in memory at once."""
    count_that_fits = MAX_ELEMENTS_HELD // math.prod(model.codec.shape)
    return min(max(count_that_fits, MIN_FOR_A_BOOST), MAX_FOR_A_BOOST)


@dataclass
class Calibrate(Hook):
    """Ends a run by giving its result a calibrated sampler.

    In training, an example's forward pass costs as much as `example_passes` evaluations of the model.
    """

    trainer: Trainer
    training: Source
    held_out: Source | None
    example_passes: float
    finest_learnt: FinestLearnt
    calibration: Calibration | None = None

    def finish(self, clock: Clock) -> None:
        trainer = self.trainer
        plan = trainer.plan
        if not trainer.has_learnt:
            return
        # One process does this alone. A budget in steps gives one result for any count of them.
        batch = len(trainer.share) if plan.minutes else plan.batch
        passes = plan.calibration_share * PASSES_PER_STEP * (trainer.steps * batch) * self.example_passes
        calibrator = Calibrator(trainer.result, plan.precision, passes, plan.is_finetuning, self.finest_learnt)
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
    finest_learnt: FinestLearnt | None = None

    @torch.no_grad()
    def calibration(self, training: Source, held_out: Source | None, boost: float | None) -> Calibration:
        """A `boost` that is given is kept."""
        starts = self.starts(training, self.model.sampler)
        _, centre, _ = starts[0]
        boost = boost or self._boost(training, held_out, centre)
        if boost > 1 and self.finest_learnt:
            finest = self.finest_learnt(self.model, self._encoded(training.head(EXAMPLES_FOR_DETAIL)).y)
            *few, (steps, first, last), whole = starts
            starts = (*few, (steps, first, min(max(last, finest), first)), whole)
        return Calibration(starts, boost)

    @torch.no_grad()
    def starts(self, training: Source, sampler: Sampler) -> Starts:
        """Steps are spent where the network gains on the mixture, which can be sampled exactly above that."""
        mean, std = self._where_it_gains(training, sampler)
        one_step_start = math.exp(mean)
        # One step from a high noise level gives too little spread. For vectors that is worse than the mixture's own
        # small errors, so they start low.
        has_only_classes = not self.model.conditioners.has_more_than_classes
        if has_vectors(self.model) and has_only_classes and not self.is_inherited:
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
    def _count_for_gains(self) -> int:
        max_count = max(ELEMENTS_FOR_GAINS // math.prod(self.model.codec.shape), MAX_FOR_GAINS)
        share = SHARE_FOR_GAINS_OF_VECTORS if has_vectors(self.model) else SHARE_FOR_GAINS
        return int(min(max(share * self.passes / LEVELS, MIN_FOR_GAINS), max_count))

    def _gain(self, batch: Batch, sigma: float) -> float:
        """A cautious estimate of g = |M - y|^2 - |D - y|^2 at one noise level.

            max(0, min(mean(g) - 2 standard_error(g), mean(|D - M|^2)))

        The second bound holds down a lucky batch, since the two means are equal if D is exact.
        """
        noise = torch.randn(batch.y.shape, generator=torch.Generator().manual_seed(0))
        x = batch.y + sigma * send(noise, self.model.device)
        by_model, by_mixture = boost_fitting.denoised_by_both(self.model, self.precision, x, sigma, batch)
        gains = batch.mean((by_mixture - batch.y).square() - (by_model - batch.y).square())
        sure_gain = gains.mean() - 2 * gains.std() / len(gains) ** 0.5
        return float(sure_gain.minimum((by_model - by_mixture).square().mean()).clamp(min=0).nan_to_num(0))

    def _boost(self, training: Source, held_out: Source | None, centre: float) -> float:
        """Held-out examples tell whether the network has learnt anything, and training examples how much to boost it.

        Held-out ones would ask for too much, since they also lose what only more data could teach.
        """
        if held_out is None or has_vectors(self.model):
            return 1.0
        affordable = (self.passes - LEVELS * self._count_for_gains) / boost_fitting.PASSES
        available = TRIALS_PER_EXAMPLE * (training.example_count or MAX_FOR_A_BOOST)
        count = int(min(affordable, available, max_trials(self.model)))
        held_out_count = min(count, held_out.example_count or count)
        if held_out_count < MIN_FOR_A_BOOST:
            return 1.0

        def trial(examples: Batch) -> boost_fitting.BoostTrial:
            return boost_fitting.BoostTrial(self.model, self.precision, self._encoded(examples), centre)

        if not trial(held_out.head(held_out_count)).has_learnt():
            return 1.0
        return boost_fitting.fitted_boost(trial(training.head(count)))

    def _encoded(self, raw: Batch) -> Batch:
        model = self.model
        return for_denoiser(encoded(raw, model.codec, model.conditioners, model.device), model.conditioners)


def _rounded(sigma: float) -> float:
    return float(f"{sigma:.2g}")
