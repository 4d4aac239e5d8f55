"""Bringing data that has been read into the format of a model."""

import numpy as np

from sigmaspace.arrays.datasets import ImageDataset
from sigmaspace.data.conditioners.arrays import as_rows
from sigmaspace.data.conforming import require_like
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.shards import ShardDataset
from sigmaspace.tables.examples import as_typed_rows
from sigmaspace.tables.format import TableFormat


def conformed(format: Format, data: Dataset, missing: bool = False, cropped: bool = False) -> Dataset:
    """Examples that the format can encode, at once or after they are `cropped`. With `missing`, NaN is allowed."""
    is_lone_example = data.examples.shape == format.data_shape and len(format.shape) > 1
    if is_lone_example:
        data.examples = data.examples[None]
    if format.shape == (1,) and format.bounds is None:
        data.examples = as_rows(data.examples)
    if isinstance(format, TableFormat):
        return as_typed_rows(data, format.schema)
    if format.bounds is not None and _holds_integer_columns(data):
        data.examples = data.examples.astype(np.int64)
    if not cropped:
        resizable = isinstance(data, ImageDataset | ShardDataset)
        require_like(format, data.examples, resizable, missing)
    return data


def _holds_integer_columns(data: Dataset) -> bool:
    """Named columns are read as floats, whatever they hold."""
    return bool(data.names) and all(data.whole) and not np.isnan(data.examples).any()
