"""A pushed model must name its autoencoder and its text encoder where others can find them."""

import copy
from dataclasses import replace
from pathlib import Path

from sigmaspace.core.base_model import BaseModel
from sigmaspace.data.autoencoder import Autoencoder
from sigmaspace.data.conditioners.base import TEXT, Conditioners
from sigmaspace.data.conditioners.text import Text
from sigmaspace.data.pretrained import HUB_ID
from sigmaspace.errors import InputError


def with_hub_encoders(model: BaseModel, autoencoder: str | None, text_encoder: str | None) -> BaseModel:
    """A copy that shares the weights, and names these repositories. They must hold the same weights as its own do."""
    shared = copy.copy(model)
    if autoencoder:
        if not isinstance(model.codec, Autoencoder):
            raise InputError("This model has no autoencoder. Remove --autoencoder.")
        shared.codec = model.codec.changed(name=str(autoencoder))
    if text_encoder:
        if not isinstance(text := model.conditioners.get(TEXT), Text):
            raise InputError("This model has no text encoder. Remove --text-encoder.")
        shared.conditioners = Conditioners(model.conditioners | {TEXT: replace(text, name=str(text_encoder))})
    for part in shared.pretrained:
        if not HUB_ID.fullmatch(part.name) or Path(part.name).is_dir():
            raise InputError(
                f"The {part.title} {part.name} is a folder here, so others could not open the model. Upload it with "
                f"`hf upload USER/NAME FOLDER`, unless it came from the Hub, and give its id with {part.flag}."
            )
    for part, original in zip(shared.pretrained, model.pretrained, strict=True):
        if part.name != original.name:
            part.device = original.device
            _ = part.network  # which checks its hash
    return shared
