"""The members of `Arrays` for sampling."""

from sigmaspace.modality.facet_sample import Sampling


class ArraysSampling(Sampling):
    pass
