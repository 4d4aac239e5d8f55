"""The members of `Vectors` and `Tables` for scoring."""

from sigmaspace.modality.facet_score import Scoring


class VectorsScoring(Scoring):
    pass


class TablesScoring(VectorsScoring):
    pass
