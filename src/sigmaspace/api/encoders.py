"""The options that say where a model's autoencoder and its text encoder are now."""

from collections.abc import Mapping
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.pretrained.encoder import full_name

#: Each option, and its refusal by a model that has no such encoder.
REFUSALS = {
    "autoencoder": "This model was trained without an autoencoder. Remove --autoencoder.",
    "text_encoder": "This model was trained without a text encoder. Remove --text-encoder.",
}


def relocate_encoders(model: BaseModel, options: Mapping[str, Any]) -> None:
    """Use the options `autoencoder` and `text_encoder`, which must name those that the model was trained with."""
    encoders = {encoder.option: encoder for encoder in model.pretrained}
    for option, refusal in REFUSALS.items():
        if not options.get(option):
            continue
        if option not in encoders:
            raise InputError(refusal)
        reference = encoders[option].reference.at(full_name(options[option]))
        encoder = encoders[option].moved(reference)
        encoder.pin()
        model.use_pretrained(encoder)
