"""The members of `Arrays` for scoring."""

from sigmaspace.modality.facet_score import Scoring


class ArraysScoring(Scoring):
    pass
