"""Recording where a model's pretrained encoders are, and finding them again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.pretrained.encoder import Pretrained, full_name

#: Each option, and its refusal by a model that has no such encoder.
REFUSALS = {
    "autoencoder": "This model was trained without an autoencoder. Remove --autoencoder.",
    "text_encoder": "This model was trained without a text encoder. Remove --text-encoder.",
}


def encoder_places(model: BaseModel) -> dict[str, str]:
    """For a run's record: each encoder's folder, or its Hub id with the commit, under its option."""
    return {encoder.option: encoder.reference.place for encoder in model.pretrained}


def locate_encoders(model: BaseModel, places: Mapping[str, str], beside: Path | None = None) -> None:
    """Find the folders that a saved model knows only by name: at its run's `encoder_places`, or `beside` its file."""
    for encoder in model.pretrained:
        model.use_pretrained(encoder.found(places.get(encoder.option), beside))


def find_encoders(model: BaseModel, record: Mapping[str, Any], beside: Path | None = None) -> None:
    locate_encoders(model, record.get("encoders", {}), beside)


def relocate_encoders(model: BaseModel, options: Mapping[str, Any]) -> None:
    """Use the options `autoencoder` and `text_encoder`, which must name those that the model was trained with."""
    encoders = {encoder.option: encoder for encoder in model.pretrained}
    for option, refusal in REFUSALS.items():
        if not options.get(option):
            continue
        if option not in encoders:
            raise InputError(refusal)
        encoder = encoders[option].moved(encoders[option].reference.at(full_name(options[option])))
        encoder.pin()
        use_encoder(model, encoder)


def use_encoder(model: BaseModel, encoder: Pretrained) -> None:
    model.use_pretrained(encoder)
