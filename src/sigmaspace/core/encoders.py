"""Telling a model where its autoencoder and its text encoder are now."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sigmaspace.core.base_model import BaseModel
from sigmaspace.data.autoencoder import Autoencoder
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.conditioners.text import Text
from sigmaspace.data.pretrained import full_name
from sigmaspace.errors import InputError


def relocate_encoders(model: BaseModel, options: Mapping[str, Any]) -> None:
    """Use the options `autoencoder` and `text_encoder`, which must name the weights that the model was trained with."""
    if name := options.get("autoencoder"):
        if not isinstance(model.codec, Autoencoder):
            raise InputError("This model was trained without an autoencoder. Remove --autoencoder.")
        model.codec = model.codec.changed(name=full_name(name))
        model.codec.pretrained.require_same_weights()
    if name := options.get("text_encoder"):
        if not isinstance(text := model.conditioners.get(TEXT), Text):
            raise InputError("This model was trained without a text encoder. Remove --text-encoder.")
        model.conditioners[TEXT] = text = replace(text, name=full_name(name))
        text.pretrained.require_same_weights()
