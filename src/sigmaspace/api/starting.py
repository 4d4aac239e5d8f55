"""The model that a launch trains, and its plan: a new model, another one to fine-tune, or that of the run itself."""

import copy

from torch import nn

from sigmaspace.api import preparing
from sigmaspace.api.encoders import relocate_encoders
from sigmaspace.api.launch import Launch
from sigmaspace.api.model import Model
from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError
from sigmaspace.model.description import build_model
from sigmaspace.model.encoders import locate_encoders
from sigmaspace.planning import planner
from sigmaspace.planning.adapting import adapt, restore_fits
from sigmaspace.planning.data import TrainingData
from sigmaspace.store.document import interpreting
from sigmaspace.store.run_record import RunRecord
from sigmaspace.training import frozen
from sigmaspace.training.plan import Plan


def existing_model(launch: Launch) -> Model | None:
    """The model that `init` names, or else the run's own with fresh weights. None if a new one is to be built."""
    if "init" in launch.options and not launch.has_checkpoint:
        model = _initial_model(launch)
    elif launch.record:
        model = _rebuilt_model(launch, launch.record)
    else:
        return None
    relocate_encoders(model, launch.options)
    return model


def model_and_plan(launch: Launch, model: Model | None, data: TrainingData) -> tuple[Model, Plan]:
    """A model that is ready to train, or to take a checkpoint. `model` is the `existing_model`."""
    if model is None or launch.record is None:
        return preparing.first_plan(Model, model, data, launch.options, launch.device)
    plan = planner.plan_resuming(model, launch.record.settings, launch.options, launch.given, launch.device)
    if not launch.has_checkpoint:
        _prepare_again(launch, model, data, plan)
    preparing.make_ready(model, data, plan)
    return model, plan


def _prepare_again(launch: Launch, model: Model, data: TrainingData, plan: Plan) -> None:
    """The first launch stopped before it saved what it had fitted."""
    task = planner.task_of(model, data, plan, launch.options, launch.device)
    if plan.is_finetuning:
        with seeded(plan.seed, CPU):
            adapt(model, task, data.modality)
    else:
        restore_fits(model, task, data.modality)


def _initial_model(launch: Launch) -> Model:
    source = launch.given.get("init", launch.options["init"])
    if source is None:
        raise InputError("This run was given its first model from Python, and has no checkpoint. Pass that again.")
    return preparing.initial_model(Model, source, _given_network(launch), launch.options)


def _rebuilt_model(launch: Launch, record: RunRecord) -> Model:
    given = _given_network(launch)
    init = launch.given.get("init")
    if isinstance(init, Model):
        given = copy.deepcopy(init.denoiser.get_submodule("network")).cpu()
    # A network from Python may have been changed in ways that no description holds. Adapters are described.
    is_described = "adapters" in record.model and "class" not in record.model["network"]
    network = None if is_described and "net" not in launch.given else given

    with interpreting(launch.run.record), seeded(record.settings["seed"], CPU):
        model = build_model(Model, record.model, network)
    locate_encoders(model, record.encoders)
    if record.settings.get("trains_every_weight"):
        model._freeze_only([])
    elif "frozen" in record.model:
        frozen.freeze_as_recorded(model, record.model["frozen"], launch.run.folder, given)
    return model


def _given_network(launch: Launch) -> nn.Module | None:
    network = launch.given.get("net")
    return network if isinstance(network, nn.Module) else None
