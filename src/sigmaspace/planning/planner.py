"""Choosing what the user left open, from the data, the device and the budget. No choice rests on a timing."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from sigmaspace import cluster
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.conditioners.base import LABEL, Conditioners
from sigmaspace.devices import ABBREVIATIONS, CPU, can_compile, find_precision, require_memory, seeded, supports
from sigmaspace.distillation.objective import Distillation
from sigmaspace.errors import InputError
from sigmaspace.maths.objectives import VariationalBound
from sigmaspace.modality.codecs import require_croppable
from sigmaspace.model.base import BaseModel
from sigmaspace.options.training import TrainOptions
from sigmaspace.planning.adapting import adapt, set_boost
from sigmaspace.planning.building import new_model
from sigmaspace.planning.conditioners import new_conditioners
from sigmaspace.planning.data import Holdout, TrainingData
from sigmaspace.training.defaults import Defaults
from sigmaspace.training.disk import affordable_snapshots
from sigmaspace.training.muon import affordable_block
from sigmaspace.training.plan import PASSES_PER_STEP, Plan, RunBudget
from sigmaspace.training.settings import OPTIONS, with_train_defaults
from sigmaspace.training.task import Compute, Task

Model = TypeVar("Model", bound=BaseModel)

DEFAULT_BUDGET = RunBudget(minutes=10.0)
HOLDOUT = Holdout(0.02, max_count=1000)
HOLDOUT_IF_OVERFITTING = Holdout(0.1, max_count=1000)
#: Compiling repays itself in a run of so many seconds.
COMPILE_FROM_SECONDS = {"cpu": 1800, "cuda": 480}
#: However small a network is, a step's overhead allows no more than this.
MAX_STEPS_PER_SECOND = 200
#: What a Jacobian-vector product adds to a step, in forward passes.
DERIVATIVE_PASSES = 2
#: A whole batch is held at once, with its noise and its indices, however small the micro-batch.
BATCH_COPIES = 4
INDEX_BYTES = 64


def plan_new_model(
    model_class: type[Model], data: TrainingData, options: TrainOptions, device: torch.device
) -> tuple[Model, Plan]:
    """Build a model for the data, and plan its training."""
    _require_conditions_to_drop(data, options, has_classes=False)
    complete = with_train_defaults(options)
    with seeded(complete["seed"], CPU):
        codec = data.codec or data.modality.fit_codec(data.dataset, complete)
    task = _task(data, codec, complete, device)
    with seeded(complete["seed"], CPU):
        task = replace(task, conditioners=new_conditioners(data, codec, complete))
        model, sized_parts = new_model(model_class, task, data.modality)
        set_boost(model, complete)
        return model, _plan(model, data, task, options, sized_parts)


def plan_finetuning(model: BaseModel, data: TrainingData, options: TrainOptions, device: torch.device) -> Plan:
    """Make a model that exists ready for the data, in place, and plan its training."""
    _require_conditions_to_drop(data, options, has_classes=LABEL in model.conditioners)
    complete = with_train_defaults(options)
    task = replace(_task(data, model.codec, complete, device), conditioners=model.conditioners)
    sized_parts = {}
    init = options["init"]
    if isinstance(init, str | os.PathLike) and Path(init).exists():
        sized_parts["init"] = str(Path(init).absolute())
    with seeded(complete["seed"], CPU):
        adapt(model, task, data.modality)
        return _plan(model, data, task, options, sized_parts)


def plan_resuming(
    model: BaseModel, settings: dict[str, Any], options: TrainOptions, asked_now: TrainOptions, device: torch.device
) -> Plan:
    """The plan in a run's `settings`, with the changes that a later launch may make, on this machine.

    `options` are the run's, of which this launch gave those that are `asked_now`.
    """
    changes = {name: value for name, value in options.items() if OPTIONS[name].on_resume != "fixed"}
    precision = options.get("precision")
    # A precision that an earlier launch named is chosen again if this machine lacks it.
    if precision and "precision" not in asked_now and not supports(device, ABBREVIATIONS.get(precision, precision)):
        precision = None
    machine = {
        "precision": find_precision(precision, device, model.codec.shape),
        "compile": options.get("compile", settings["compile"] and can_compile(device)),
        "allows_tf32": _allows_tf32(model, options),
    }
    return Plan.of(settings | changes | machine | {"is_finetuning": "init" in options})


def task_of(model: BaseModel, data: TrainingData, plan: Plan, options: TrainOptions, device: torch.device) -> Task:
    """The task of a run that is already planned."""
    training = data.split_for(model, plan).training
    compute = Compute(plan.budget, device, plan.precision)
    return Task(data.dataset, training, model.codec, model.conditioners, with_train_defaults(options), compute)


def _require_conditions_to_drop(data: TrainingData, options: TrainOptions, has_classes: bool) -> None:
    if "label_dropout" in options and not (data.dataset.condition_names or has_classes):
        raise InputError("The data has no classes or conditions to drop. Give --labels, or remove --label-dropout.")


def _task(data: TrainingData, codec: BaseCodec, options: TrainOptions, device: torch.device) -> Task:
    """A task with no conditioners. The caller adds them, since new ones need the codec and a seed."""
    if codec.pretrained is None:  # an autoencoder's options were checked before the data went through it
        require_croppable(data.dataset, codec, options)
    budget = RunBudget.of(options) if "steps" in options or "minutes" in options else DEFAULT_BUDGET
    compute = Compute(budget, device, find_precision(options.get("precision"), device, codec.shape))
    training, held_out = data.split(codec.format, _holdout(data, options), options["workers"])
    if options.get("holdout") and held_out is None:
        raise InputError(
            f"A --holdout of {options['holdout']:g} holds nothing out of this data. Raise it, or remove it. "
            "A Source of your own needs a `split` for it."
        )
    return Task(data.dataset, training, codec, Conditioners(), options, compute)


def _holdout(data: TrainingData, options: TrainOptions) -> Holdout:
    if "holdout" in options:
        return Holdout(options["holdout"], max_count=None)
    defaults = data.modality.defaults()
    if defaults.overfits(data.dataset):
        return HOLDOUT_IF_OVERFITTING
    count = data.source.example_count
    if count is None:
        return HOLDOUT
    wanted = defaults.min_held_out(data.dataset)
    fraction = math.ceil(100 * wanted / count) / 100
    if HOLDOUT.fraction < fraction <= HOLDOUT_IF_OVERFITTING.fraction:
        return HOLDOUT._replace(fraction=fraction)
    return HOLDOUT


def _plan(model: BaseModel, data: TrainingData, task: Task, options: TrainOptions, sized_parts: dict[str, str]) -> Plan:
    """The defaults for a model that is ready to train, and over them the `options` that the user gave."""
    defaults = data.modality.defaults()
    compute = task.compute
    holdout = _holdout(data, options)
    choices = {
        "minutes": compute.budget.minutes,
        "holdout": holdout.fraction,
        "max_held_out": holdout.max_count,
        "is_finetuning": "init" in options,
        "keeps_best": defaults.overfits(data.dataset) and model.can("denoising"),
        "calibrates": defaults.calibrates(model, task),
        "oversamples": defaults.oversamples(model, task.training),
        "compile": _repays_compiling(compute),
        "allows_tf32": _allows_tf32(model, options),
        "sized_parts": sized_parts,
        **_optimisation(model, task, defaults),
    }
    plan = Plan.of({**choices, **options, "precision": compute.precision})
    if "snapshots" in options:
        return plan
    return replace(plan, snapshots=affordable_snapshots(model, plan, compute.device))


def _optimisation(model: BaseModel, task: Task, defaults: Defaults) -> dict[str, Any]:
    """The batch, the optimizer and the EMA."""
    compute = task.compute
    cost = defaults.example_cost(model)
    examples = compute.flops / (_passes_per_step(model) * cost)
    batch = task.options.get("batch")
    if batch is None:
        batch_per_device = defaults.batch_size(model, task, examples / compute.devices, cost)
        batch = max(batch_per_device * compute.devices, cluster.world_size())
    batch_bytes = batch * (BATCH_COPIES * 4 * math.prod(model.codec.shape) + INDEX_BYTES)
    require_memory(batch_bytes, compute.device, f"A batch of {batch:,}", "Lower --batch.")

    is_finetuning = "init" in task.options
    has_good_weights = is_finetuning and defaults.has_good_weights(model)
    steps = compute.budget.steps or min(examples / batch, MAX_STEPS_PER_SECOND * compute.seconds)
    choices: dict[str, Any] = {
        "batch": batch,
        "optimizer": "adam" if has_good_weights else "muon",
        "muon_lr_factor": defaults.muon_lr_factor(model),
        "lr": defaults.learning_rate(model, batch, steps, has_good_weights),
    }
    if not is_finetuning:
        choices["ema"] = defaults.ema(model)
    weight_decay = defaults.weight_decay(model, task, batch, steps, task.options.get("lr") or choices["lr"])
    if weight_decay is not None:
        choices["muon_weight_decay"] = weight_decay
    min_width = defaults.muon_min_width(model, task)
    if min_width is not None:
        step_flops = PASSES_PER_STEP * cost * batch / compute.devices  # and each device takes the whole update
        choices |= {"muon_min_width": min_width, "muon_block": affordable_block(model, min_width, step_flops)}
    return choices


def _passes_per_step(model: BaseModel) -> int:
    if isinstance(model.objective, Distillation):
        return PASSES_PER_STEP + (model.objective.teacher_steps or 0)
    if model.objective and model.objective.differentiates_network:
        return PASSES_PER_STEP + DERIVATIVE_PASSES
    return PASSES_PER_STEP


def _repays_compiling(compute: Compute) -> bool:
    is_long = compute.seconds >= COMPILE_FROM_SECONDS.get(compute.device.type, math.inf)
    return is_long and can_compile(compute.device)


def _allows_tf32(model: BaseModel, options: TrainOptions) -> bool:
    """Gradient noise drowns TF32's rounding, but the finest noise levels of a bound are below it."""
    return options.get("precision", "auto") == "auto" and not isinstance(model.objective, VariationalBound)
