"""Making a model that exists ready for a run: to be fine-tuned, to be distilled, or to begin again."""

from dataclasses import replace
from typing import cast

from torch import nn

from sigmaspace import registry
from sigmaspace.data.conditioners import Learned
from sigmaspace.devices import CPU
from sigmaspace.distillation import student
from sigmaspace.distillation.no_data import NoData
from sigmaspace.distillation.objective import Distillation
from sigmaspace.errors import InputError
from sigmaspace.maths import densities, preconditioning, schedules, weights
from sigmaspace.maths.coupling import changes_coupling
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.objectives import DenoisingLoss, Objective
from sigmaspace.maths.partial import PartialDenoising
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.priors import Isotropic
from sigmaspace.mixture.factors import FactorPreconditioning
from sigmaspace.mixture.window_loss import WindowDenoising
from sigmaspace.modality import Modality
from sigmaspace.model import adapters
from sigmaspace.model.base import BaseModel
from sigmaspace.options.training import TrainOptions
from sigmaspace.recipes.default_samplers import along_the_ode, plain_sampler, suited_to
from sigmaspace.training.batches import encoded
from sigmaspace.training.defaults import notify_of_filled_gaps
from sigmaspace.training.networks import takes_noise_maps
from sigmaspace.training.task import Task

EXAMPLES_TO_PAIR = 256


def adapt(model: BaseModel, task: Task, modality: Modality) -> None:
    """Change, in place, a model that a run starts from."""
    model.objective = modality.defaults().finetuning_objective(model)
    objective = objective_for(model, task.options.get("objective"))
    if task.data.present is not None and "objective" not in task.options:
        objective = with_gaps_allowed(model, objective)
    if objective.needs_teacher:  # which shares the conditioners
        model.trained_conditioners.requires_grad_(False)
    if isinstance(objective, Distillation):
        _prepare_to_distil(model, objective, task)
    else:
        _prepare_to_finetune(model, objective, task, modality)


def _prepare_to_distil(model: BaseModel, objective: Distillation, task: Task) -> None:
    is_coupled = _is_coupled(model)
    model.objective = None
    model.coupling = None  # a student learns paths, and its second step adds fresh noise
    set_boost(model, task.options)
    student.prepare(model.to(task.compute.device), objective, task, is_coupled)


def _prepare_to_finetune(model: BaseModel, objective: Objective, task: Task, modality: Modality) -> None:
    if isinstance(task.training, NoData):
        raise InputError("Only `distill` can do without data. Give the data to train on.")
    defaults = modality.defaults()
    _require_same_inputs(model, objective)
    denoiser = cast(Denoiser, model.denoiser)
    require_noise_maps(objective, denoiser.preconditioning, denoiser.network)
    model.objective = objective
    model.coupling = registry.create("coupling", task.options.get("coupling", model.coupling))
    model.codec = modality.finetuned_codec(model.codec, task.data, task.options)
    for name, condition in task.data.conditions.items():
        model.conditioners[name] = model.conditioners[name].measured_on(condition.examples)
    if not objective.needs_teacher:  # which is a copy of this model, and must be as it was
        defaults.refit(model, replace(task, codec=model.codec))
    require_pairable(model, replace(task, codec=model.codec))
    changes_loss = "objective" in task.options or "coupling" in task.options
    if changes_loss and _is_coupled(model):
        del model.prior  # torch lets only a module replace a module
        model.prior = Isotropic(model.sigma_data)
        model.saved_sampler = along_the_ode(model.sampler)
    if "objective" in task.options:
        model.saved_sampler = suited_to(plain_sampler(model.saved_sampler), objective)
    defaults.reset_sampler(model)
    set_boost(model, task.options)


def _require_same_inputs(model: BaseModel, objective: Objective) -> None:
    shape = model.codec.shape
    wanted = objective.extra_inputs(shape)
    if wanted and wanted != (model.objective.extra_inputs(shape) if model.objective else {}):
        raise InputError(
            f"The objective {objective.summary()} passes inputs that the network to start from does not take. "
            "Train a new model with it."
        )


def require_noise_maps(objective: Objective, preconditioning: Preconditioning, network: nn.Module) -> None:
    if isinstance(objective, PartialDenoising) and not _takes_noise_maps(preconditioning, network):
        raise InputError(
            f"The partial objective gives each value a noise level, which {type(network).__name__} with the "
            f"preconditioning {preconditioning.summary()} does not take. Use a built-in network, or let yours take "
            "c_noise for each value and set takes_noise_maps."
        )


def _takes_noise_maps(preconditioning: Preconditioning, network: nn.Module) -> bool:
    hides_them = isinstance(preconditioning, FactorPreconditioning) and preconditioning.one_level
    return preconditioning.takes_noise_maps and (hides_them or takes_noise_maps(adapters.unwrapped(network)))


def with_gaps_allowed(model: BaseModel, objective: Objective) -> Objective:
    """The objective for data that has gaps. In place of the plain one, that is the partial one if the model can."""
    denoiser = model.denoiser
    if type(objective) not in (DenoisingLoss, WindowDenoising) or not isinstance(denoiser, Denoiser):
        return objective
    if not _takes_noise_maps(denoiser.preconditioning, denoiser.network):
        notify_of_filled_gaps()
        return objective
    loss = cast(DenoisingLoss, objective)
    return PartialDenoising(loss.density, loss.weight, denoiser.sigma_range[1], given=0.0)


def require_pairable(model: BaseModel, task: Task) -> None:
    if model.coupling is not None:
        model.coupling.require_suitable(
            encoded(task.training.head(EXAMPLES_TO_PAIR), task.codec, task.conditioners, CPU)
        )


def restore_fits(model: BaseModel, task: Task, modality: Modality) -> None:
    """For a run that has no checkpoint yet. A part that is a module keeps its fit in buffers, which a record lacks."""
    for part in (model.prior, model.preconditioning):
        if isinstance(part, nn.Module) and hasattr(part, "fit") and part.state_dict():
            modality.defaults().restore_fit(part, task)
    for name, conditioner in model.conditioners.items():
        if isinstance(conditioner, Learned):
            conditioner.initialised_on(task.data.conditions[name].examples)


def set_boost(model: BaseModel, options: TrainOptions) -> None:
    boost = options.get("boost")
    if boost:
        model.boosted(model.denoiser, boost)  # which refuses a model that cannot be
        model.saved_sampler = model.saved_sampler.changed(boost=boost)


def _is_coupled(model: BaseModel) -> bool:
    if model.coupling is not None:
        return True
    objective = model.objective
    return objective is not None and changes_coupling(objective, model.codec.shape, model.null_condition(1))


def objective_for(model: BaseModel, choice: str | Objective | None) -> Objective:
    """The objective that is chosen, with the model's own density and weight, or else the model's own."""
    if choice is None and model.objective is not None:
        return model.objective
    loss = model.objective if isinstance(model.objective, DenoisingLoss) else _likely_loss(model)
    denoiser = cast(Denoiser, model.denoiser)
    sigma_min, sigma_max = denoiser.sigma_range
    return registry.create(
        "objective",
        choice or loss,
        schedule=model.schedule,
        preconditioning=denoiser.preconditioning,
        support=model.codec.support,
        density=loss.density,
        weight=loss.weight,
        sigma_min=sigma_min,
        sigma_max=sigma_max,
    )


def _likely_loss(model: BaseModel) -> DenoisingLoss:
    """An imported checkpoint names no objective. Most were trained on the plain error of their own output."""
    denoiser = cast(Denoiser, model.denoiser)
    schedule = model.schedule
    density: densities.Density
    if isinstance(denoiser.preconditioning, preconditioning.EDM):
        density = densities.LogNormal()
    elif isinstance(schedule, schedules.Table | schedules.Flow):
        density = densities.Uniform(schedule)
    else:
        density = densities.LogUniform(*denoiser.sigma_range)
    if isinstance(schedule, schedules.VE):
        return DenoisingLoss(density, weights.SNR())
    return DenoisingLoss(density, weights.Native(denoiser.preconditioning))
