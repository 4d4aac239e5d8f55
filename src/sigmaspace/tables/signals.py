"""A signal with one channel and no channel axis is also a row of numbers."""

from sigmaspace.arrays.modality import Arrays
from sigmaspace.modality import Modality, modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.tables.modality import Vectors


def sampling_modality(model: BaseModel) -> Modality:
    """The modality that samples, edits and writes for a model.

    It is the model's own, but for such signals. As `Vectors`, they can come from a CSV file, go to one, and have some
    of their values fixed by `where`.
    """
    modality = modality_of(model)
    if isinstance(modality, Arrays) and len(model.codec.format.data_shape) == 1:
        return Vectors()
    return modality
