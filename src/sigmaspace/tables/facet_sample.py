"""The members of `Vectors` and `Tables` for sampling."""

from sigmaspace.modality.facet_sample import Sampling


class VectorsSampling(Sampling):
    pass


class TablesSampling(VectorsSampling):
    pass
