"""A model's parts as JSON, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.conditioners.extent import Extent
from sigmaspace.data.conditioners.learned import Learned as LearnedConditioner
from sigmaspace.data.conditioners.learned import OwnModule
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.schedules import Learned, Schedule
from sigmaspace.model import adapters
from sigmaspace.model.base import BaseModel
from sigmaspace.model.guidance import build_guidance, describe_guidance
from sigmaspace.registry import create, describe, is_registered
from sigmaspace.store import tensorfile
from sigmaspace.store.migrations import Json

ModelClass = TypeVar("ModelClass", bound=BaseModel)


def describe_model(model: BaseModel) -> Json:
    """Return all that `build_model` needs to make the model again, except its weights."""
    denoiser = model.denoiser
    if not isinstance(denoiser, Denoiser):
        raise InputError(f"Only a sigmaspace.Denoiser can be saved, not a {type(denoiser).__name__}.")
    description = _describe_network(model, denoiser.network) | describe_data(model)
    description["sigma_data"] = model.sigma_data
    description["has_null_condition"] = model.has_null_condition

    schedule = model.schedule
    if isinstance(denoiser.span, Learned):  # the range of noise levels is then trained with the schedule
        description["sigma_range"] = None
        schedule = schedule or denoiser.span
    else:
        description["sigma_range"] = list(denoiser.sigma_range)

    choices = {
        "preconditioning": denoiser.preconditioning,
        "features": denoiser.features,
        "prior": model.prior,
        "sampler": model.saved_sampler,
        "paper_sampler": model.saved_paper_sampler,
        "schedule": schedule,
        "objective": model.objective,
        "coupling": model.coupling,
    }
    description |= {name: describe(choice) for name, choice in choices.items() if choice is not None}
    if model.guidance is not None:
        description["guidance"] = describe_guidance(model.guidance)
    return description


def describe_for_training(model: BaseModel) -> Json:
    """Also name the frozen weights, which matter to further training and are no part of what the model computes."""
    return describe_model(model) | {"frozen": model.frozen_weights}


def save_model(model: BaseModel, path: Path) -> None:
    """Write a model file, whatever is in its way. `files.outputs` has the rule for what may be replaced."""
    tensorfile.write(path, "model", describe_model(model), model.state_dict())


def _describe_network(model: BaseModel, network: nn.Module) -> Json:
    """A network that cannot be built again is named by its class, and has to be passed to `load`."""
    base = adapters.unwrapped(network)
    described_adapters = adapters.describe(model)
    description: Json = {"network": {"class": type(network).__name__}}
    if is_registered(base) and described_adapters is not None:
        description["network"] = describe(base)
    if described_adapters:
        description["adapters"] = described_adapters
    return description


def describe_data(model: BaseModel) -> Json:
    """Describe the parts that say what the model's data and conditions are."""
    modality = None if model.modality is None else describe(model.modality)
    conditioners = {name: describe_conditioner(conditioner) for name, conditioner in model.conditioners.items()}
    return {"modality": modality, "codec": describe_codec(model.codec), "conditioners": conditioners}


def describe_conditioner(conditioner: Conditioner) -> Json:
    """What a learned one was fitted to is kept beside its options, which are a subclass's own."""
    if isinstance(conditioner, OwnModule):
        raise InputError(
            f"A conditioner that is a bare {type(conditioner.module).__name__} cannot be saved. Register a subclass of "
            "sigmaspace.conditioners.Learned whose `build` returns it, or train with no folder."
        )
    if isinstance(conditioner, LearnedConditioner):
        return describe(conditioner) | {"format": describe(conditioner.codec), "extent": conditioner.extent}
    return describe(conditioner)


def _build_conditioner(description: Mapping[str, Any]) -> Conditioner:
    conditioner = create("conditioner", description)
    if "format" not in description:
        return conditioner
    conditioner = conditioner.with_codec(create("codec", description["format"]))
    conditioner.extent = description["extent"] and Extent(*description["extent"])
    return conditioner


def describe_codec(codec: BaseCodec) -> Json:
    if isinstance(codec, TransformCodec):
        return describe(codec) | {"format": describe(codec.data_codec), "latent": describe(codec.latent)}
    if isinstance(codec, Codec) and not is_registered(codec):  # a subclass is saved as the affine codec
        codec = Codec(**codec._arguments)
    return describe(codec)


def build_codec(description: Mapping[str, Any]) -> BaseCodec:
    codec = create("codec", description)
    if "latent" not in description:
        return codec
    return codec.with_codecs(create("codec", description["format"]), create("codec", description["latent"]))


def build_model(cls: type[ModelClass], description: Mapping[str, Any], network: nn.Module | None = None) -> ModelClass:
    """Return the model that `describe_model` described, with fresh weights. A given `network` replaces its own."""
    if network is None and "class" in description["network"]:
        name = description["network"]["class"]
        raise InputError(
            f"This model has a network of your own, {name}. In Python, pass one: load(path, network={name}(...))."
        )
    schedule = create("schedule", description.get("schedule"))

    def create_on_schedule(kind: str, key: str) -> Any:
        return create(kind, _sharing(description.get(key), description.get("schedule"), schedule))

    model = cls(
        _build_denoiser(description, network, schedule),
        build_codec(description["codec"]),
        conditioners={name: _build_conditioner(part) for name, part in description["conditioners"].items()},
        prior=create("prior", description["prior"]),
        sigma_data=description["sigma_data"],
        sampler=create_on_schedule("sampler", "sampler"),
        paper_sampler=create_on_schedule("sampler", "paper_sampler"),
        schedule=schedule,
        objective=create_on_schedule("objective", "objective"),
        coupling=create("coupling", description.get("coupling")),
        guidance=build_guidance(description.get("guidance")),
        modality=create("modality", description["modality"]),
    )
    model.has_null_condition = description["has_null_condition"]
    adapters.restore(model, description.get("adapters", []))
    if network is None and "frozen" in description:
        model._freeze_only(description["frozen"])
    return model


def _build_denoiser(description: Mapping[str, Any], network: nn.Module | None, schedule: Learned) -> Denoiser:
    if network is None:
        network = create("network", description["network"])
    preconditioning = create("preconditioning", description["preconditioning"])
    span = tuple(description["sigma_range"]) if description["sigma_range"] else schedule
    return Denoiser(network, preconditioning, span, create("features", description.get("features")))


def _sharing(description: Any, schedule_description: Json | None, schedule: Schedule | None) -> Any:
    """Put the model's schedule in place of each description of it. It may have parameters, so there must be one."""
    if not isinstance(description, dict):
        return description
    if description == schedule_description:
        return schedule
    return {key: _sharing(part, schedule_description, schedule) for key, part in description.items()}
