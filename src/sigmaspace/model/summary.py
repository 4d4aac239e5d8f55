"""A model's parts in words, for `repr` and for the summary of a run."""

from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.data.wording import abbreviate, shape_text
from sigmaspace.maths.capabilities import Part, name_and_options
from sigmaspace.maths.denoiser import Denoiser, sigma_range_of
from sigmaspace.model.base import BaseModel
from sigmaspace.registry import CONTEXT, describe, is_registered, spell

#: A network's options that follow from the data, or are too long for one line.
UNLISTED_OPTIONS = (*CONTEXT["network"], "config", "origin")


def model_summary(model: BaseModel) -> str:
    """A line for each part that the model has."""
    codec = model.codec
    rows = {"data": codec.format.data_summary()}
    if codec.format.names:
        rows["data"] += f" ({abbreviate(codec.format.names)})"
    if isinstance(codec, TransformCodec):
        rows["codec"] = f"{codec.summary()}, to {shape_text(codec.shape)}"
    rows["conditions"] = "; ".join(f"{name} ({part.summary()})" for name, part in model.conditioners.items())
    if model.preconditioning is None:
        rows["denoiser"] = network(model)
    else:
        rows["network"] = network(model)
        rows["preconditioning"] = model.preconditioning.summary()
    sigma_min, sigma_max = sigma_range_of(model.denoiser)
    rows["sigma_range"] = f"{sigma_min:.4g} to {sigma_max:.4g}"
    rows["sampler"] = str(model.sampler)
    if model.guidance is not None:
        rows["guidance"] = guidance(model.guidance)
    rows["device"] = str(model.device)
    lines = [f"  {name}: {text}" for name, text in rows.items() if text]
    return "\n".join([f"{type(model).__name__}(", *lines, ")"])


def choice(part: object) -> str:
    """One line about any choice, whether or not it is a `Part`."""
    if isinstance(part, Part):
        return part.summary()
    return name_and_options(part)


def guidance(steering: object) -> str:
    """A weight, a name, a reward function, a `Guidance`, or several of those."""
    if isinstance(steering, list | tuple):
        return ", ".join(map(guidance, steering))
    if isinstance(steering, int | float | str):
        return str(steering)
    return getattr(steering, "__name__", None) or choice(steering)


def network(model: BaseModel) -> str:
    """Its name, the options that set its size, and the model's number of parameters."""
    module = model.denoiser.network if isinstance(model.denoiser, Denoiser) else model.denoiser
    name = type(module).__name__
    if is_registered(module):
        description = describe(module)
        options = {key: value for key, value in description["options"].items() if value and key not in UNLISTED_OPTIONS}
        name = spell({**description, "options": options})
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return f"{name} ({parameters:,} parameters)"
