"""Recording where a model's pretrained encoders are, and finding them again."""

from collections.abc import Mapping
from pathlib import Path

from sigmaspace.model.base import BaseModel


def encoder_places(model: BaseModel) -> dict[str, str]:
    """For a run's record: each encoder's folder, or its Hub id with the commit, under its option."""
    return {encoder.option: encoder.reference.place for encoder in model.pretrained}


def locate_encoders(model: BaseModel, places: Mapping[str, str], beside: Path | None = None) -> None:
    """Find the folders that a saved model knows only by name: at its run's `encoder_places`, or `beside` its file."""
    for encoder in model.pretrained:
        model.use_pretrained(encoder.found(places.get(encoder.option), beside))
