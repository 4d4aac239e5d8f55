"""The members of `Vectors` and `Tables` for reading."""

from typing import Any

from sigmaspace.data.dataset import Dataset
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.modality.facet_read import Reading
from sigmaspace.tables.examples import TableRequest, read_table
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import is_table


class VectorsReading(Reading):
    def reads(self, source: Any) -> bool:
        return isinstance(source, Sheet) or is_table(source)

    def read(self, source: Any, request: ReadRequest) -> Dataset:
        return read_table(source, request.as_type(TableRequest))


class TablesReading(VectorsReading):
    pass
