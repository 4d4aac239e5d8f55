"""What `given`, `where` and `balance` say of the rows that a job is to make."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.data.seeds import Seeds
from sigmaspace.errors import InputError, notify
from sigmaspace.model.base import BaseModel
from sigmaspace.model.summary import some
from sigmaspace.tables.columns.categories import Category
from sigmaspace.tables.columns.column import UNSEEN
from sigmaspace.tables.columns.comparisons import Comparison, Range, Where, comparisons
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.model.codec import TableCodec, schema_of
from sigmaspace.tables.model.preconditioning import columns_of
from sigmaspace.tables.model.truncated_marginal import TruncatedMarginal


@dataclass
class KnownCells:
    """The rows that the samples take in turn. Without a given `sheet` there is one.

    Attributes:
        values: the cells that are fixed, [rows, C].
        unknown: which cells are not.
        written: which cells of a sample are the job's to write, and not copied from the sheet.
        ranges: the range of each column that has one, by its place.
        balanced: the place of the column whose `levels` the samples take in turn.
    """

    sheet: Sheet | None
    values: np.ndarray
    unknown: np.ndarray
    written: np.ndarray
    ranges: dict[int, Range] = field(default_factory=dict)
    balanced: int | None = None
    levels: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def of_samples(self, seeds: Seeds, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """`values` and `unknown` for these samples of a job."""
        turns = seeds.turns(rows, len(self.values))
        values, unknown = self.values[turns], self.unknown[turns]
        if self.balanced is not None:
            values[:, self.balanced] = self._levels_of(np.array(seeds.numbers[rows]))
        return values, unknown

    def _levels_of(self, numbers: np.ndarray) -> np.ndarray:
        """The turns shift before they would repeat, so that each given row meets each level."""
        counts = len(self.values), len(self.levels)
        shifts = numbers // math.lcm(*counts) % math.gcd(*counts)
        return self.levels[(numbers + shifts) % len(self.levels)]


def known_cells(model: BaseModel, table: Any, where: Where, balance: str | None, encoding: str | None) -> KnownCells:
    format = model.codec.format
    if len(format.data_shape) != 1:
        flag = "--balance" if balance else "--where"
        raise InputError(f"{flag} is for tables, and this model's examples have shape {format.data_shape}. Remove it.")
    model.require("denoising", "Fixing columns")
    schema = schema_of(format)
    sheet = None if table is None else _given_sheet(table, schema, encoding)
    values = np.full((1, len(schema.columns)), np.nan) if sheet is None else schema.values(sheet, partial=True)
    known = KnownCells(sheet, values, np.isnan(values), np.isnan(values))

    asked = comparisons(where, schema)
    for comparison in asked:
        if comparison.operator == "=":
            _require_open(known, schema, comparison.place)
            known.values[:, comparison.place] = _parsed(schema, comparison)
            known.unknown[:, comparison.place] = False
    _require_seen(format, known.values, ~known.unknown)
    for comparison in asked:
        if comparison.operator != "=":
            place = comparison.place
            limits = comparison.range_in(schema.columns[place])
            _require_open(known, schema, place)
            known.ranges[place] = known.ranges.get(place, Range()) & limits
    if balance is not None:
        place = schema.find(balance)
        _require_open(known, schema, place)
        known.balanced = place
        known.levels = _levels(format, place, known.ranges.pop(place, Range()))
        known.unknown[:, place] = False
    return known


def truncated_marginals(model: BaseModel, known: KnownCells) -> dict[int, TruncatedMarginal]:
    """For each column that has a range."""
    if not known.ranges:
        return {}
    if not (isinstance(model.codec, TableCodec) and columns_of(model.denoiser)):
        raise InputError(
            "A range needs a model with a table's own design, and this one takes only COLUMN=VALUE. Train on a table, "
            "without --codec, --recipe, --net, --preconditioning, --objective, --schedule and --paper."
        )
    return {place: _truncated(model.codec, place, limits) for place, limits in known.ranges.items()}


def _truncated(codec: TableCodec, place: int, limits: Range) -> TruncatedMarginal:
    marginal = TruncatedMarginal(codec.pieces[place], limits)
    if marginal.share:
        return marginal
    column, pieces = codec.schema.columns[place], [one for one in codec.pieces[place] if one.low is not None]
    ends = np.array([pieces[0].low, pieces[-1].high], np.float64)
    lowest, highest = column.spell(ends + np.array([1, -1]) * column.step / 4)
    raise InputError(
        f"The model makes no value of '{column.name}' in that range. Its values run from {lowest} to {highest}. "
        "Widen the range."
    )


def _levels(format: Codec, place: int, limits: Range) -> np.ndarray:
    """The values, within some limits, of a column that has only a list of them."""
    if not isinstance(format, TableCodec):
        raise InputError("--balance needs a model that knows its categories. Train on a table, without --codec.")
    column = format.schema.columns[place]
    if column.type == "identifier":
        raise InputError(f"The column '{column.name}' is an identifier. To balance it, train with --type.")
    if not column.ordered:
        return np.arange(len(column.levels), dtype=np.float64)
    pieces = [piece for piece in format.pieces[place] if piece.low is not None]
    if not all(piece.is_point for piece in pieces):
        raise InputError(
            f"The column '{column.name}' holds measurements, and --balance needs categories or a list of numbers. "
            f"Choose a part of it with --where, or train with --type '{column.name}=category'."
        )
    _truncated(format, place, limits)
    levels = np.array([piece.low for piece in pieces], np.float64)
    return levels[(limits.low <= levels) & (levels <= limits.high)]


def _given_sheet(table: Any, schema: Schema, encoding: str | None) -> Sheet:
    sheet = read_sheet(table, known_names=schema.names, keep_empty_rows=True, encoding=encoding, gaps=schema.gaps)
    found = sheet.names_for(schema.names)
    if not any(found):
        raise InputError(f"The table that was given has none of the model's columns: {some(schema.names)}.")
    if others := [name for name in sheet.names if name not in found]:
        notify(f"The model does not know these columns, which are only copied: {some(others)}.")
    for note in sheet.notes:
        notify(f"--given: {note}.")
    return sheet


def _require_open(known: KnownCells, schema: Schema, place: int) -> None:
    if not known.unknown[:, place].all():
        raise InputError(f"The column '{schema.names[place]}' is fixed twice. Give it in one place.")


def _parsed(schema: Schema, equality: Comparison) -> float:
    """A value as its column will spell it, with a notice if that is less precise."""
    column, value = schema.columns[equality.place], equality.value
    parsed = schema.parse(column.name, value)
    if not column.ordered or np.isnan(parsed):
        return parsed
    (spelt,) = column.spell(np.array([parsed]))
    rounded = column.parse(spelt)
    loses_digits = spelt.isdecimal() and str(value).isdecimal() and int(spelt) != int(value)
    if rounded != parsed or loses_digits:
        notify(f"The column '{column.name}' cannot hold {value}, which is rounded to {spelt}. --given rounds nothing.")
    return rounded


def _require_seen(codec: Codec, values: np.ndarray, given: np.ndarray) -> None:
    if not isinstance(codec, TableCodec):
        if (np.isnan(values) & given).any():
            raise InputError("This model's table had no gaps, so --where must give each column a value.")
        return
    new = codec.is_new(values).numpy() & given
    for place in np.flatnonzero(new.any(0)):
        column, row = codec.schema.columns[place], int(new[:, place].argmax())
        if np.isnan(values[row, place]):
            raise InputError(f"The column '{column.name}' had no gaps in training. Give it a value.")
        if isinstance(column, Category) and column.rare:
            notify(
                f"The model does not have every given value of '{column.name}' (--min-count), "
                "so those say nothing of their rows."
            )
            continue
        if not column.ordered and values[row, place] == UNSEEN:
            raise InputError(
                f"Row {row + 1:,} of the given table has a value of '{column.name}' that the model never saw. "
                f"It knows: {some(column.levels)}."
            )
        notify(
            f"The model never makes {column.spell(values[row, place : place + 1])[0]} for '{column.name}', so the "
            "other columns are sampled as for the nearest value that it does make."
        )
