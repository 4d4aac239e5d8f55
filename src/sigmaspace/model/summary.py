"""A model's parts in words, for `repr` and for the summary of a run."""

from collections.abc import Sequence
from typing import Any

from sigmaspace.data.conditioners import Classes, Conditioner
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.denoiser import Denoiser, sigma_range_of
from sigmaspace.mixture.parts import Fitted
from sigmaspace.model.base import BaseModel
from sigmaspace.registry import CONTEXT, describe, is_registered, kind_of, spell
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning
from sigmaspace.text.conditioners import Text, Tokens


def model_summary(model: BaseModel) -> str:
    format, denoiser, (low, high) = model.codec.format, model.denoiser, sigma_range_of(model.denoiser)
    is_network, is_table = isinstance(denoiser, Denoiser), isinstance(format, TableCodec)
    rows = {
        "data": (f"{len(format.names)} columns" if is_table else f"{by(format.data_shape)} {format.dtype}")
        + f" ({some(format.names)})" * bool(format.names),
        "codec": model.codec is not format and f"{choice(model.codec)}, to {by(model.codec.shape)}",
        "conditions": "; ".join(f"{name} ({conditioner(one)})" for name, one in model.conditioners.items()),
        "network" if is_network else "denoiser": network(model),
        "preconditioning": is_network and choice(denoiser.preconditioning),
        "sigma_range": f"{low:.4g} to {high:.4g}",
        "sampler": str(model.sampler),
        "guidance": model.guidance is not None and guidance(model.guidance),
        "device": str(model.device),
    }
    return "\n".join([f"{type(model).__name__}(", *(f"  {name}: {text}" for name, text in rows.items() if text), ")"])


def choice(part: Any) -> str:
    """Its name and options, or its class if it is not registered."""
    if isinstance(part, Fitted):
        return str(part)
    if isinstance(part, Autoencoder):
        return part.name
    if isinstance(part, Tokens):
        return (
            f"{part.name}, " if isinstance(part, Text) else ""
        ) + f"up to {part.length} tokens of width {part.width}"
    if isinstance(part, ColumnPreconditioning):
        return f"columns, with {sum(part.lengths):,} components"
    return spell(describe(part), kind_of(type(part))) if is_registered(part) else type(part).__name__


def guidance(part: Any) -> str:
    if isinstance(part, list | tuple):
        return ", ".join(map(guidance, part))
    return str(part) if isinstance(part, int | float | str) else getattr(part, "__name__", None) or choice(part)


def network(model: BaseModel) -> str:
    module = getattr(model.denoiser, "network", model.denoiser)
    parameters, name = sum(parameter.numel() for parameter in model.parameters()), type(module).__name__
    if is_registered(module):
        hidden, described = (*CONTEXT["network"], "config", "origin"), describe(module)
        options = {key: value for key, value in described["options"].items() if value and key not in hidden}
        name = spell({**described, "options": options})
    return f"{name} ({parameters:,} parameters)"


def conditioner(part: Conditioner) -> str:
    if isinstance(part, Classes):
        return f"{len(part)} classes: {some(part.names)}"
    return some(part.format.names) or by(part.format.data_shape) if part.format else choice(part)


def by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def some(texts: Sequence[str]) -> str:
    return ", ".join([*texts[:10], *(["..."] if len(texts) > 10 else [])])
