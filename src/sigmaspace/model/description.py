"""A model's parts as JSON, and back."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import nn

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners import Classes
from sigmaspace.data.conditioners.arrays import for_arrays
from sigmaspace.data.conditioners.base import LABEL, UNNAMED
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.schedules import Learned
from sigmaspace.model import adapters
from sigmaspace.model.base import BaseModel
from sigmaspace.model.guidance import build_guidance, describe_guidance
from sigmaspace.registry import create, describe, is_registered
from sigmaspace.tables.model import codec as table_codec  # noqa: F401 (which registers it)

Model = TypeVar("Model", bound=BaseModel)


def describe_model(model: BaseModel) -> dict[str, Any]:
    if not isinstance(denoiser := model.denoiser, Denoiser):
        raise InputError(f"Only a sigmaspace.Denoiser can be saved, not a {type(denoiser).__name__}.")
    learned = denoiser.span if isinstance(denoiser.span, Learned) else None
    choices = {
        "preconditioning": denoiser.preconditioning,
        "features": denoiser.features,
        "prior": model.prior,
        "sampler": model.saved_sampler,
        "paper_sampler": model.saved_paper_sampler,
        "schedule": model.schedule or learned,
        "objective": model.objective,
    }
    return {
        **_describe_network(model, denoiser.network),
        "sigma_range": None if learned else list(denoiser.sigma_range),
        "sigma_data": model.sigma_data,
        **describe_data(model),
        "has_null_condition": model.has_null_condition,
        **{name: describe(choice) for name, choice in choices.items() if choice is not None},
        **({} if model.guidance is None else {"guidance": describe_guidance(model.guidance)}),
    }


def describe_for_training(model: BaseModel) -> dict[str, Any]:
    """With its frozen weights, which matter to further training and are no part of what it computes."""
    return describe_model(model) | {"frozen": model.frozen_weights}


def _describe_network(model: BaseModel, network: nn.Module) -> dict[str, Any]:
    """What cannot be built again is named by its class, and has to be passed to `load`."""
    base, described = adapters.unwrapped(network), adapters.describe(model)
    is_buildable = is_registered(base) and described is not None
    parts = {"network": describe(base) if is_buildable else {"class": type(network).__name__}}
    return parts | ({"adapters": described} if described else {})


def describe_data(model: BaseModel) -> dict[str, Any]:
    """The parts that say what the model's data and conditions are."""
    conditioners = {name: describe(conditioner) for name, conditioner in model.conditioners.items()}
    return {"codec": describe_codec(model.codec), "conditioners": conditioners}


def describe_codec(codec: AnyCodec) -> dict[str, Any]:
    if isinstance(codec, Codec):
        return describe(codec if is_registered(codec) else Codec(**vars(codec)))
    return describe(codec) | {"format": describe(codec.format), "latent": describe(codec.latent)}


def build_codec(description: Mapping[str, Any]) -> AnyCodec:
    codec = create("codec", description)
    if "latent" not in description:
        return codec
    return codec.with_format(create("codec", description["format"]), create("codec", description["latent"]))


def build_model(cls: type[Model], description: Mapping[str, Any], network: nn.Module | None = None) -> Model:
    """The model that `describe_model` described, with fresh weights."""
    description = description if "conditioners" in description else _upgraded(description)
    if network is None and "class" in description["network"]:
        name = description["network"]["class"]
        raise InputError(
            f"This model has a network of your own, {name}. In Python, pass one: load(path, network={name}(...))."
        )
    schedule = create("schedule", description.get("schedule"))

    def shared(part: Any) -> Any:
        """Every choice that names the model's schedule gets that very object, since it may have parameters."""
        if not isinstance(part, dict):
            return part
        return schedule if part == description.get("schedule") else {key: shared(part[key]) for key in part}

    model = cls(
        Denoiser(
            create("network", description["network"]) if network is None else network,
            create("preconditioning", description["preconditioning"]),
            tuple(description["sigma_range"]) if description["sigma_range"] else schedule,
            create("features", description.get("features")),
        ),
        build_codec(description["codec"]),
        conditioners={name: create("conditioner", one) for name, one in description["conditioners"].items()},
        prior=create("prior", description.get("prior")),
        sigma_data=description["sigma_data"],
        sampler=create("sampler", shared(description["sampler"])),
        paper_sampler=create("sampler", shared(description.get("paper_sampler"))),
        schedule=schedule,
        objective=create("objective", shared(description.get("objective"))),
        guidance=build_guidance(description.get("guidance")),
    )
    model.has_null_condition = description.get("has_null_condition", True)
    adapters.restore(model, description.get("adapters", []))
    if network is None and "frozen" in description:
        model._freeze_only(description["frozen"])
    return model


def _upgraded(description: Mapping[str, Any]) -> dict[str, Any]:
    """Format version 1 had only the affine codec, and a fixed place for the classes and for one other condition."""
    codec, conditioners = Codec(**description["codec"]), {}
    if classes := Classes(**description["classes"]):
        conditioners[LABEL] = describe(classes)
    if given := description["given"]:
        conditioners[UNNAMED] = describe(for_arrays(Codec(**given), codec.shape[1:]))
    return {**description, "codec": describe(codec), "conditioners": conditioners}
