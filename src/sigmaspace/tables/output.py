"""Turning a job's matrices of values into the user's own numbers, cells or DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.format import Format
from sigmaspace.data.spooling import PendingSamples, Provenance
from sigmaspace.errors import InputError, require_extra
from sigmaspace.modality.writers import FileWriter
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.format import schema_of, typed
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.writing import require_room, write_sheets


@dataclass(frozen=True, eq=False)
class SourceRows(Provenance):
    """The rows that a job's samples complete or change. The samples take them in turn.

    Attributes:
        names: the model's columns.
        sampled: which cells of those columns are replaced, [rows, C].
        repeats: how many samples running take each row.
        is_partial: whether the table has only some of the model's columns.
        start: the row that the first sample takes.
    """

    table: Sheet | np.ndarray
    names: Sequence[str]
    sampled: np.ndarray
    repeats: int = 1
    is_partial: bool = False
    start: int = 0

    def rows(self, first: int, count: int) -> np.ndarray:
        """The row of each of so many samples, from the index `first` on."""
        return (self.start + np.arange(first, first + count)) // self.repeats % len(self.sampled)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The table's own numbers in the model's columns, with NaN in any that it lacks."""
        if not isinstance(self.table, Sheet):
            return self.table
        numbers = np.full((len(self.table), len(self.names)), np.nan)
        for place, name in enumerate(self.table.names_for(self.names)):
            if name:
                numbers[:, place] = self.table.numbers([name], missing=True).values[:, 0]
        return numbers


def as_sheet(samples: PendingSamples, values: np.ndarray, first: int = 0) -> Sheet:
    """The samples from the index `first` on, as cells. A table that was given keeps all of its other cells."""
    source = _source_rows(samples)
    serial = samples.seeds.numbers[first]
    if source is None:
        schema = schema_of(samples.format)
        return schema.sheet(schema.with_stand_ins(values, samples.seeds.seed, serial), serial)

    schema = schema_of(samples.format, source.names)
    if not isinstance(source.table, Sheet):
        numbers = as_numbers(samples, values, first)
        return Schema.of_numbers(schema.names, [False] * len(schema.names), numbers.dtype.name).sheet(numbers)
    values = schema.with_stand_ins(values, samples.seeds.seed, serial)
    rows = source.rows(first, len(values))
    sheet = schema.fill(source.table, values, source.sampled[rows], rows, serial)
    if source.is_partial:
        return sheet.in_order(schema.names)
    return sheet


def as_frame(samples: PendingSamples, frame: bool | str, default_library: str) -> Any:
    """Make all of the samples, as a DataFrame of the library that `frame` names, or else that of a given table."""
    source = _source_rows(samples)
    library = default_library
    if isinstance(frame, str):
        library = frame
    elif source and isinstance(source.table, Sheet) and source.table.library:
        library = source.table.library
    require_extra(library, {"pandas": "tables", "polars": "polars"}.get(library, library))
    return as_sheet(samples, samples.run().numpy()).frame(library)


def as_numbers(samples: PendingSamples, values: np.ndarray, first: int = 0) -> np.ndarray:
    """The samples of typed columns from the index `first` on, as an array. What was not sampled is as it was given."""
    schema = schema_of(samples.format)
    serial = samples.seeds.numbers[first]
    numbers = schema.to_numbers(schema.with_stand_ins(values, samples.seeds.seed, serial), serial)
    source = _source_rows(samples)
    if source:
        rows = source.rows(first, len(values))
        numbers = np.where(source.sampled[rows], numbers, source.numbers[rows])
    return numbers.astype(_numbers_type(samples))


def require_numeric(format: Format, remedy: str) -> None:
    column = schema_of(format).first_without_numbers
    if column:
        raise InputError(f"The column '{column.name}' does not hold plain numbers, and so fits no array. {remedy}")


class TableWriter(FileWriter):
    """Writes a CSV, Parquet or Excel file."""

    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        require_room(out, len(samples), samples.format.data_shape[0])

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        batches = samples.indexed_batches(range(len(samples)))
        write_sheets((as_sheet(samples, values, first) for first, values in batches), out)


@dataclass(frozen=True)
class NumbersWriter(FileWriter):
    """Gives a writer of arrays the numbers that typed columns stand for."""

    array_writer: FileWriter

    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        require_numeric(samples.format, "Write them to a .csv, .parquet or .xlsx file.")
        self.array_writer.require_suitable(samples, out)

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        def make_batches(indices: range) -> Iterator[Tensor]:
            for first, values in samples.indexed_batches(indices):
                yield torch.from_numpy(as_numbers(samples, values, first))

        format = Format(samples.format.shape, dtype=_numbers_type(samples))
        self.array_writer.write_file(replace(samples, format=format, make_batches=make_batches), out)


def _numbers_type(samples: PendingSamples) -> str:
    """A given value may be finer than the training data's type."""
    own = typed(samples.format).numbers
    source = _source_rows(samples)
    if source is None:
        return own
    if isinstance(source.table, Sheet):
        return "float64"
    return np.result_type(source.table.dtype, own, np.float32).name


def _source_rows(samples: PendingSamples) -> SourceRows | None:
    if isinstance(samples.provenance, SourceRows):
        return samples.provenance
    return None
