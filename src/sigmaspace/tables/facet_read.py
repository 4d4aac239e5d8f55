"""The members of `Vectors` and `Tables` for reading."""

from sigmaspace.modality.facet_read import Reading


class VectorsReading(Reading):
    pass


class TablesReading(VectorsReading):
    pass
