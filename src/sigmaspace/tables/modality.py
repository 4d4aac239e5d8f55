"""Rows as a kind of data."""

from dataclasses import dataclass

from sigmaspace.modality import Modality
from sigmaspace.registry import register
from sigmaspace.tables.facet_read import TablesReading, VectorsReading
from sigmaspace.tables.facet_sample import TablesSampling, VectorsSampling
from sigmaspace.tables.facet_score import TablesScoring, VectorsScoring
from sigmaspace.tables.facet_train import TablesTraining, VectorsTraining


@register("vectors")
@dataclass(frozen=True)
class Vectors(VectorsReading, VectorsTraining, VectorsSampling, VectorsScoring, Modality):
    """Rows of plain numbers, which are standardised."""


@register("tables")
@dataclass(frozen=True)
class Tables(TablesReading, TablesTraining, TablesSampling, TablesScoring, Vectors):
    """Rows whose columns have types, such as categories, dates and money."""
