"""From data and options to a model and its plan, with or without a run to keep them in."""

import copy
import os
import time
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

import torch
from torch import nn

from sigmaspace import registry
from sigmaspace.api.encoders import relocate_encoders
from sigmaspace.api.opening import open_model
from sigmaspace.api.train_options import with_token_conditioner
from sigmaspace.data.conditioners.arrays import Standardised
from sigmaspace.data.resampling import Resample
from sigmaspace.model.base import BaseModel
from sigmaspace.model.recent_examples import RecentExamples
from sigmaspace.options.training import TrainOptions
from sigmaspace.planning import planner
from sigmaspace.planning.data import TrainingData
from sigmaspace.reading.for_training import open_source
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.training import frozen
from sigmaspace.training.plan import Plan
from sigmaspace.training.settings import with_train_defaults

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Prepared(Generic[Model]):
    """`started` is the `time.monotonic()` from which a budget counts. Reading the data is not part of that."""

    model: Model
    plan: Plan
    data: TrainingData
    started: float


def prepared(cls: type[Model], data: Any, options: TrainOptions, device: torch.device) -> Prepared[Model]:
    """All that a first launch does before its first step, but for keeping a record."""
    plugins = registry.load_plugins(options.get("plugin"))
    options = with_token_conditioner(options)
    start = None
    if "init" in options:
        network = options.get("net")
        start = initial_model(cls, options["init"], network if isinstance(network, nn.Module) else None, options)
        relocate_encoders(start, options)

    source = open_source(data, options.get("labels"), options.get("condition"), options, start)
    training_data = TrainingData.of(source, start).through_encoders(start, with_train_defaults(options), device)
    started = time.monotonic()
    model, plan = first_plan(cls, start, training_data, options, device)
    model.sources = [*model.inputs, *plugins, *inputs_of(TrainOptions, {**options, "init": None}, data)]
    model.samplers_folder = model.file = model.ema = None  # those of the weights that it started from
    return Prepared(model, plan, training_data, started)


def initial_model(cls: type[Model], source: Any, network: nn.Module | None, options: TrainOptions) -> Model:
    """A copy of the model that `init` gives or names, on the CPU."""
    if isinstance(source, BaseModel):
        model = cast(Model, copy.deepcopy(source).cpu())
        vars(model).pop("plan", None)  # that of a loop that has ended
        model.recent_examples = RecentExamples()
    else:
        model = open_model(cls, os.fspath(source), network, token=None, options={"device": "cpu"})
    model.require("denoising", "Further training")
    model._thaw()
    resample = cast(Resample | None, options.get("resample"))
    for name, conditioner in model.conditioners.items():
        if resample and isinstance(conditioner, Standardised):
            model.conditioners[name] = replace(conditioner, codec=conditioner.codec.resizing(resample))
    return model


def first_plan(
    cls: type[Model], start: Model | None, data: TrainingData, options: TrainOptions, device: torch.device
) -> tuple[Model, Plan]:
    """A new model, or else the one to `start` from once it is adapted to the data."""
    if start is None:
        model, plan = planner.plan_new_model(cls, data, options, device)
    else:
        model = start
        plan = planner.plan_finetuning(start, data, options, device)
    make_ready(model, data, plan)
    return model, plan


def make_ready(model: BaseModel, data: TrainingData, plan: Plan) -> None:
    frozen.require_trainable(model)
    model.has_null_condition = plan.label_dropout > 0 or not data.dataset.condition_names
