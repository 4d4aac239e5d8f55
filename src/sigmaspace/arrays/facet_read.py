"""The members of `Arrays` for reading."""

from pathlib import Path
from typing import Any

from sigmaspace.arrays.reading import is_readable, read_arrays
from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.modality.facet_read import Reading


class ArraysReading(Reading):
    def reads(self, source: Any) -> bool:
        """Files of images, scans or arrays. Anything in memory is tried as an array."""
        return not isinstance(source, Path) or is_readable(source)

    def read(self, source: Any, request: ReadRequest) -> Dataset:
        return read_arrays(source, request.as_type(ArrayRequest))
