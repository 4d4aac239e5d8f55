"""Signals, images and volumes as a kind of data."""

from dataclasses import dataclass

from sigmaspace.arrays.facet_read import ArraysReading
from sigmaspace.arrays.facet_sample import ArraysSampling
from sigmaspace.arrays.facet_score import ArraysScoring
from sigmaspace.arrays.facet_train import ArraysTraining
from sigmaspace.modality import Modality
from sigmaspace.registry import register


@register("arrays")
@dataclass(frozen=True)
class Arrays(ArraysReading, ArraysTraining, ArraysSampling, ArraysScoring, Modality):
    """Examples with channels on a grid of one or more axes."""
