"""The interface of a kind of data."""

from typing import ClassVar

from sigmaspace.modality.facet_read import Reading
from sigmaspace.modality.facet_sample import Sampling
from sigmaspace.modality.facet_score import Scoring
from sigmaspace.modality.facet_train import Training
from sigmaspace.model.base import BaseModel


class Modality(Reading, Training, Sampling, Scoring):
    """A kind of data: how it is read, modelled, completed, measured, shown and written."""

    kind: ClassVar[str] = "modality"


def modality_of(model: BaseModel) -> Modality:
    return model.modality
