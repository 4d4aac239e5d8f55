"""The defaults of a model whose network corrects a Gaussian mixture, and where that is the default."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import Source
from sigmaspace.maths import densities
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.maths.objectives import DenoisingLoss, Objective
from sigmaspace.maths.partial import PartialDenoising
from sigmaspace.maths.preconditioning import EDM, Preconditioning
from sigmaspace.maths.priors import Prior
from sigmaspace.mixture import budget, refitting
from sigmaspace.mixture.calibration import Calibrate, Calibrator, can_be_calibrated, has_vectors, max_trials
from sigmaspace.mixture.factors import FactorPreconditioning
from sigmaspace.mixture.noise_levels import log_normal_beside_a_mixture, log_normal_with_captions
from sigmaspace.mixture.parts import MixturePart, MixturePreconditioning, MixturePrior
from sigmaspace.mixture.search import MAX_COMPONENTS
from sigmaspace.model.base import BaseModel
from sigmaspace.networks.sizing import Workload
from sigmaspace.recipes.default_samplers import with_starts
from sigmaspace.recipes.design import Design, Overrides, Tailoring, class_of, log_normal_up_to
from sigmaspace.registry import as_text, describe, with_options
from sigmaspace.training.defaults import MIN_EXAMPLES_TO_REFIT, Defaults, FittedPart, wants_partial_objective
from sigmaspace.training.hooks import Hook
from sigmaspace.training.networks import is_built_in, takes_noise_maps
from sigmaspace.training.plan import Plan
from sigmaspace.training.task import Task
from sigmaspace.training.trainer import Trainer

#: The mixture leaves the network less to get wrong, and so less for fresh noise to wash out.
ETA = 0.5
#: A network that learns only detail can have this many times fewer examples in a batch, since each holds much detail.
BATCH_DIVISOR = 2.5
#: A correction starts near its target, and bears a higher learning rate.
MAX_LEARNING_RATE_RATIO = 4
#: It does its main work in narrow layers, so Muon takes those too.
MUON_MIN_WIDTH = 16
#: The mixture is kept if this share of the examples has no gap.
MIN_SHARE_WHOLE = 0.95


def has_mixture(model: BaseModel) -> bool:
    return isinstance(model.preconditioning, MixturePreconditioning)


class MixtureDefaults(Defaults):
    """A model that has no mixture keeps the plain defaults."""

    def design(self, task: Task) -> Design:
        design = super().design(task)
        has_a_skip = isinstance(design.preconditioning, MixturePreconditioning | FactorPreconditioning)
        if has_a_skip and not is_built_in(task.options.get("net")):
            return replace(design, preconditioning=with_options(design.preconditioning, plain_input=True))
        return design

    def overrides(self, task: Task) -> Overrides:
        given = Overrides.among(task.options)
        if not _leaves_skip_open(task):
            return super().overrides(task)
        if wants_partial_objective(task):
            return _for_gaps(given, task)
        if given.objective is None and budget.has_whole_examples(task.training):
            return replace(given, preconditioning="mixture")
        if issubclass(class_of("objective", given.objective), PartialDenoising):
            return replace(given, preconditioning="factors")
        return super().overrides(task)

    def tailoring(self, task: Task, overrides: Overrides) -> Tailoring:
        tailoring = super().tailoring(task, overrides)
        preconditioning = class_of("preconditioning", overrides.preconditioning)
        if issubclass(preconditioning, FactorPreconditioning):
            return replace(tailoring, stand_in=EDM(), eta=ETA)
        if not issubclass(preconditioning, MixturePreconditioning):
            return tailoring
        # The mixture is not fitted yet, and would be saved again with each choice that held it.
        tailoring = replace(tailoring, log_normal=_log_normal_for(task), stand_in=EDM())
        if task.conditioners.has_tokens:  # whose one Gaussian leaves the network more to get wrong
            return tailoring
        return replace(tailoring, eta=ETA)

    def fitted(self, part: FittedPart, task: Task) -> FittedPart:
        if isinstance(part, MixturePart):
            return budget.fit(budget.within_budget(part, task, task.network_flops), task)
        return super().fitted(part, task)

    def prior(self, task: Task, design: Design, sigma_data: float) -> Prior | None:
        """A prior that shares the preconditioning's mixture needs no fitting."""
        choice = task.options.get("prior")
        is_default = choice is None and not (task.options["paper"] or design.is_coupled)
        if isinstance(design.preconditioning, MixturePart) and (is_default or choice == "mixture"):
            return MixturePrior(sigma_data=sigma_data, sigma_max=task.data_sigma_max)
        return super().prior(task, design, sigma_data)

    def workload(self, task: Task, preconditioning: Preconditioning) -> Workload:
        is_residual = isinstance(preconditioning, MixturePart | FactorPreconditioning)
        return replace(super().workload(task, preconditioning), is_residual=is_residual)

    def sized_parts(self, model: BaseModel) -> dict[str, str]:
        parts: list[object] = [model.preconditioning, model.prior]
        mixtures = [part for part in parts if isinstance(part, MixturePart)]
        return {part.kind: _as_typed(part) for part in mixtures if part.fitted is not None}

    def finetuning_objective(self, model: BaseModel) -> Objective | None:
        """A mixture that was kept, or fitted to few examples, is not exact at high noise levels, so train there too."""
        loss = model.objective
        if not can_be_calibrated(model) or not isinstance(loss, DenoisingLoss):
            return loss
        _, sigma_max = sigma_range_of(model.denoiser)
        if loss.density in (log_normal_beside_a_mixture(sigma_max), log_normal_with_captions(sigma_max)):
            return with_options(loss, density=log_normal_up_to(sigma_max))
        return loss

    def refit(self, model: BaseModel, task: Task) -> None:
        refitting.refit_mixtures(model, task)
        factors = model.preconditioning
        if isinstance(factors, FactorPreconditioning) and len(task.data) >= MIN_EXAMPLES_TO_REFIT:
            factors.load_state_dict(self.fitted(factors, task).state_dict())
        if not isinstance(model.prior, MixturePrior):
            super().refit(model, task)

    def reset_sampler(self, model: BaseModel) -> None:
        if can_be_calibrated(model):
            _, sigma_max = sigma_range_of(model.denoiser)
            model.saved_sampler = with_starts(model.sampler.changed(boost=1.0), sigma_max)

    def restore_fit(self, part: Any, task: Task) -> None:
        if isinstance(part, MixturePart):
            fitted = budget.fit(part, task)
            part.adopt(fitted.density, fitted.shrinkage)  # whose sizes may differ, if this is another machine
        else:
            super().restore_fit(part, task)

    def batch_divisor(self, model: BaseModel) -> float:
        learns_only_detail = has_mixture(model) and not model.conditioners.has_tokens
        return BATCH_DIVISOR if learns_only_detail else 1.0

    def has_good_weights(self, model: BaseModel) -> bool:
        """The small network beside a mixture has far to move, and little to lose, when it is distilled."""
        return model.can("denoising") or not has_mixture(model)

    def max_learning_rate_ratio(self, model: BaseModel) -> float:
        return MAX_LEARNING_RATE_RATIO if has_mixture(model) else 1.0

    def muon_min_width(self, model: BaseModel, task: Task) -> int | None:
        if has_mixture(model):
            return MUON_MIN_WIDTH
        return super().muon_min_width(model, task)

    def calibrates(self, model: BaseModel, task: Task) -> bool:
        return can_be_calibrated(model)

    def hooks(self, trainer: Trainer, training: Source, held_out: Source | None) -> list[Hook]:
        model = trainer.model
        if trainer.plan.calibrates and can_be_calibrated(model):
            example_passes = self.example_cost(model) / self.evaluation_cost(model)
            return [Calibrate(trainer, training, held_out, example_passes, self.finest_learnt)]
        return []

    def evaluation_cost(self, model: BaseModel) -> float:
        """The floating-point operations in a typical evaluation of a sampler."""
        return model.cost()

    def finest_learnt(self, model: BaseModel, y: Tensor) -> float:
        """A noise level below which a network that needs a boost only adds grain to examples like y, or else 0."""
        return 0.0

    def examples_for_calibration(self, model: BaseModel) -> int:
        if not can_be_calibrated(model) or has_vectors(model):
            return 0
        return max_trials(model)

    def calibrate(self, model: BaseModel, training: Source, held_out: Source, plan: Plan) -> None:
        if can_be_calibrated(model):
            calibrator = Calibrator(model, plan.precision, math.inf, plan.is_finetuning, self.finest_learnt)
            calibrator.calibration(training, held_out, plan.boost).give_to(model)


def _leaves_skip_open(task: Task) -> bool:
    """A closed-form skip is the default for EDM's design, on enough examples."""
    options = task.options
    names_a_part = any(name in options for name in ("preconditioning", "schedule", "coupling"))
    is_for_diffusers = str(options.get("net")).partition(":")[0] == "diffusers"  # whose pipelines have no place for it
    if names_a_part or is_for_diffusers or options["paper"] or options["recipe"] != "edm":
        return False
    return budget.available_examples(task.training) >= budget.MIN_EXAMPLES


def _for_gaps(overrides: Overrides, task: Task) -> Overrides:
    """Factors are fitted to examples with gaps. A few stray gaps are no reason to go without the better mixture."""
    if not takes_noise_maps(task.options.get("net")):  # it could not tell a value that is given from a noisy one
        return replace(overrides, preconditioning="factors:one_level=true", objective="partial:given=0")
    present = cast(np.ndarray, task.data.present)
    share_whole = present.reshape(len(present), -1).all(1).mean()
    if share_whole >= MIN_SHARE_WHOLE:
        return replace(overrides, preconditioning="mixture", objective="partial:given=0")
    return replace(overrides, preconditioning="factors", objective="partial")


def _log_normal_for(task: Task) -> Callable[[float], densities.LogNormal]:
    if task.conditioners.has_tokens:
        return log_normal_with_captions
    # Conditions that a mixture may not capture can matter at any noise level.
    has_other_conditions = bool(set(task.data.condition_names) - {LABEL})
    if has_other_conditions or len(task.data.classes) > MAX_COMPONENTS:
        return log_normal_up_to
    return log_normal_beside_a_mixture


def _as_typed(part: MixturePart) -> str:
    """What fits the same mixture again, whatever the budget and the machine."""
    description = describe(part)
    options = {name: value for name, value in description["options"].items() if value and name != "sizes"}
    return as_text(description | {"options": options})
