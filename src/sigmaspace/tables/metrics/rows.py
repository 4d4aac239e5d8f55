"""The rows that `evaluate` measures as a table, as value matrices [N, C]."""

from dataclasses import replace
from typing import Any

import numpy as np

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError
from sigmaspace.scoring.scored_data import MIN_SET_SIZE, require_model_units
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.times import Moment
from sigmaspace.tables.format import TableFormat, schema_of
from sigmaspace.tables.io.arrow import only
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.metrics.impossible import NO_SUCH_DATE

#: Longer vectors with no names are embeddings or signals, and not the rows of a table.
MAX_UNNAMED_COLUMNS = 256


def is_tabular(format: Format) -> bool:
    """Whether vectors of this format are measured as the rows of a table."""
    return bool(format.names) or format.shape[0] <= MAX_UNNAMED_COLUMNS


def as_values(examples: np.ndarray) -> np.ndarray:
    return np.asarray(examples, np.float64).reshape(len(examples), -1)


def spelt_numbers(format: Format, examples: np.ndarray) -> np.ndarray:
    """The numbers that a numeric table's cells spell, such as 20240131 for a date. Other rows are left as they are."""
    if isinstance(format, TableFormat) and not format.schema.first_without_numbers:
        return format.schema.to_numbers(examples).astype(format.numbers)
    return examples


def read_synthetic(format: Format, source: Any, encoding: str | None) -> np.ndarray:
    """A table of samples from any tool. What is wrong with its gaps and dates is to be measured, and not refused."""
    schema = schema_of(format)
    sheet = read_sheet(source, known_names=schema.names, encoding=encoding, gaps=schema.gaps)
    return np.column_stack([_read_leniently(column, sheet.cells(column.name)) for column in schema.columns])


def _read_leniently(column: Column, cells: Cells) -> np.ndarray:
    if not isinstance(column, Moment):
        return column.read(cells)
    is_no_date = cells.spread(cells.present & ~column.reading(cells).fits)
    dates = replace(cells, raw=only(cells.spread(cells.texts), ~is_no_date))
    return np.where(is_no_date, NO_SUCH_DATE, column.read(dates))


def shuffled(samples: np.ndarray, seed: int) -> np.ndarray:
    """Another tool's samples, as values in the random order that the measures need."""
    if len(samples) < MIN_SET_SIZE:
        raise InputError(f"The measures need at least {MIN_SET_SIZE} rows, and --samples has {len(samples)}.")
    return np.random.default_rng([seed, 1]).permutation(as_values(samples))


def encodable(codec: BaseCodec, samples: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Samples with a real value in each cell that the codec has no place for: a false date, or a gap where none is."""
    real = as_values(real)
    is_unfit = (samples == NO_SUCH_DATE) | (np.isnan(samples) & ~np.isnan(real).any(0))
    stand_ins = real[np.arange(len(samples)) % len(real)]
    samples = np.where(is_unfit, stand_ins, samples).reshape(-1, *codec.format.data_shape)
    require_model_units(codec, samples)
    return samples
