"""The members of `Arrays` for reading."""

from sigmaspace.modality.facet_read import Reading


class ArraysReading(Reading):
    pass
