"""Turning a job's matrices of values into the user's own numbers, cells or DataFrame."""

from typing import Any, cast

import numpy as np
import torch

from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError, require_extra
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.model.codec import TableCodec, schema_of

LIBRARIES = ("pandas", "polars")


def require_rows(samples: PendingSamples, remedy: str) -> None:
    if len(samples.codec.data_shape) != 1:
        raise InputError(f"Samples of shape {samples.codec.data_shape} are not rows of a table. {remedy}")


def require_numeric(samples: PendingSamples, remedy: str) -> None:
    if isinstance(samples.codec, TableCodec) and (column := samples.codec.schema.first_without_numbers):
        raise InputError(f"The column '{column.name}' does not hold plain numbers, and so fits no array. {remedy}")


def as_numbers(samples: PendingSamples, values: np.ndarray, first: int = 0) -> np.ndarray:
    """The samples from number `first` on, as an array. What was not sampled is exactly as it was given."""
    if not isinstance(codec := samples.codec, TableCodec):
        return values
    serial = samples.seeds.numbers[first]
    numbers = codec.schema.to_numbers(codec.schema.with_stand_ins(values, samples.seeds.seed, serial), serial)
    if originals := samples.originals:
        rows = originals.rows(first, len(values))
        numbers = np.where(originals.sampled[rows], numbers, originals.numbers[rows])
    return numbers.astype(numbers_type(samples))


def numbers_type(samples: PendingSamples) -> str:
    """A given value may be finer than the training data's type."""
    if not isinstance(codec := samples.codec, TableCodec):
        return codec.dtype
    if not samples.originals:
        return codec.numbers
    table = samples.originals.table
    return "float64" if isinstance(table, Sheet) else np.result_type(table.dtype, codec.numbers, np.float32).name


def as_sheet(samples: PendingSamples, values: np.ndarray, first: int = 0) -> Sheet:
    """The samples from number `first` on, as cells. A table that was given keeps all of its other cells."""
    originals = samples.originals
    schema = schema_of(samples.codec, originals.names if originals else ())
    if originals and not isinstance(originals.table, Sheet):
        numbers = as_numbers(samples, values, first)
        return Schema.of_numbers(schema.names, [False] * len(schema.names), numbers.dtype.name).sheet(numbers)
    serial = samples.seeds.numbers[first]
    values = schema.with_stand_ins(values, samples.seeds.seed, serial)
    if originals is None:
        return schema.sheet(values, serial)
    rows = originals.rows(first, len(values))
    sheet = cast(Sheet, originals.table).filled(schema, values, originals.sampled[rows], rows, serial)
    return sheet.in_order(schema.names) if originals.is_partial else sheet


def returned(samples: PendingSamples, frame: bool | str | None) -> Any:
    """Make all of the samples: a tensor, or a DataFrame if that is asked for or no tensor could hold them."""
    if frame not in (None, True, False, *LIBRARIES):
        raise InputError(f"frame is True, False, 'pandas' or 'polars', and not {frame!r}.")
    if frame is None and isinstance(samples.codec, TableCodec):
        frame = not samples.codec.schema.is_numeric
    if not frame:
        require_numeric(samples, "Remove frame=False.")
        return torch.from_numpy(as_numbers(samples, samples.run().numpy()))
    require_rows(samples, "Remove frame.")
    given = getattr(samples.originals and samples.originals.table, "library", None)
    library = frame if isinstance(frame, str) else given or getattr(samples.codec, "library", "pandas")
    require_extra(library, "tables" if library == "pandas" else library)
    return as_sheet(samples, samples.run().numpy()).frame(library)
