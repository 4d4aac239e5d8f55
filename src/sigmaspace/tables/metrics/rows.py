"""The rows that `evaluate` measures as a table, as value matrices [N, C]."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.for_model import read_for
from sigmaspace.scoring.scored_data import MIN_IN_A_HALF, require_near
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.times import Moment
from sigmaspace.tables.io.arrow import only
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.metrics.measures import measure, target_column
from sigmaspace.tables.metrics.rules import NO_SUCH_DATE
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.model.codec import TableCodec, schema_of

#: Longer vectors with no names are embeddings or signals, and not the rows of a table.
MAX_UNNAMED = 256


@dataclass(frozen=True)
class Asked:
    """The options that bear on a table. `held_out` marks the rows of the data that its run did not train on."""

    target: str | None = None
    samples: Any = None
    features: Any = None
    held_out: np.ndarray | None = None
    encoding: str | None = None

    def checked(self, format: Codec) -> Self:
        for flag, value in (("--target", self.target), ("--samples", self.samples)):
            if value is not None and not has_rows(format):
                raise InputError(f"{flag} is for tables, and this model's examples are {format.data_shape}. Remove it.")
        if self.target is not None:
            target_column(schema_of(format), self.target)
        return self


def scores(
    format: Codec,
    samples: np.ndarray,
    training: np.ndarray,
    held_out: np.ndarray | None,
    count: int,
    seed: int,
    asked: Asked,
) -> TableScores:
    """The real rows are the held-out ones, if any are given. `count` of them stand beside the samples."""
    samples, training = as_values(samples), as_values(training)
    real = training if held_out is None else (held_out := as_values(held_out))
    # In the order of `ScoredData.halves`, so that the others have the conditions that the samples were made under.
    order = np.random.default_rng(seed).permutation(len(real))
    others, reference = real[order[count : 2 * count]], real[np.r_[order[:count], order[2 * count :]]]
    if asked.held_out is not None:
        training, held_out = real[~asked.held_out], real[asked.held_out]
    return measure(schema_of(format), samples, others, reference, training, held_out, asked.target)


def has_rows(format: Codec) -> bool:
    return len(format.shape) == 1 and (bool(format.names) or format.shape[0] <= MAX_UNNAMED)


def as_values(examples: np.ndarray) -> np.ndarray:
    return np.asarray(examples, np.float64).reshape(len(examples), -1)


def as_numbers(format: Codec, examples: np.ndarray) -> np.ndarray:
    """The numbers that a numeric table's cells spell, such as 20240131 for a date. Other data is left as it is."""
    if isinstance(format, TableCodec) and not format.schema.first_without_numbers:
        return format.schema.to_numbers(examples).astype(format.numbers)
    return examples


def read_samples(model: BaseModel, source: Any, seed: int, encoding: str | None) -> np.ndarray:
    """A synthetic table in random order. What is wrong with its gaps and dates is to be measured, and not refused."""
    if is_table(source):
        schema = schema_of(model.codec.format)
        sheet = read_sheet(source, known_names=schema.names, encoding=encoding, gaps=schema.gaps)
        rows = np.column_stack([_read(column, sheet.cells(column.name)) for column in schema.columns])
    else:
        rows = as_values(read_for(model, source, conditions=False).examples)
    if len(rows) < MIN_IN_A_HALF:
        raise InputError(f"The measures need at least {MIN_IN_A_HALF} rows, and --samples has {len(rows)}.")
    return np.random.default_rng([seed, 1]).permutation(rows)


def _read(column: Column, cells: Cells) -> np.ndarray:
    if not isinstance(column, Moment):
        return column.read(cells)
    wrong = cells.spread(cells.present & ~column.reading(cells).fits)
    return np.where(wrong, NO_SUCH_DATE, column.read(replace(cells, raw=only(cells.spread(cells.texts), ~wrong))))


def encodable(format: Codec, rows: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Rows that were read, as the codec takes them. It has no place for a gap where the real rows have none."""
    real = as_values(real)
    unfit = (rows == NO_SUCH_DATE) | (np.isnan(rows) & ~np.isnan(real).any(0))
    rows = np.where(unfit, real[np.arange(len(rows)) % len(real)], rows)
    require_near(format, rows := rows.reshape(-1, *format.data_shape))
    return rows
