"""The members of `Arrays` for training."""

from sigmaspace.modality.facet_train import Training


class ArraysTraining(Training):
    pass
