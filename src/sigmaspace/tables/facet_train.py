"""The members of `Vectors` and `Tables` for training."""

from sigmaspace.modality.facet_train import Training


class VectorsTraining(Training):
    pass


class TablesTraining(VectorsTraining):
    pass
