"""What `given`, `where` and `balance` say of the rows that a job is to make."""

import math
from dataclasses import dataclass, field

import numpy as np

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.wording import abbreviate
from sigmaspace.errors import InputError, notify
from sigmaspace.model.base import BaseModel
from sigmaspace.tables.columns.categories import Category
from sigmaspace.tables.columns.column import UNSEEN
from sigmaspace.tables.columns.comparisons import Comparison, Range, Where, comparisons
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.format import schema_of
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.model.codec import TableCodec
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
        values = self.values[turns]
        if self.balanced is not None:
            values[:, self.balanced] = self._levels_of(np.array(seeds.numbers[rows]))
        return values, self.unknown[turns]

    def _levels_of(self, numbers: np.ndarray) -> np.ndarray:
        """The turns shift before they would repeat, so that each given row meets each level."""
        counts = (len(self.values), len(self.levels))
        shifts = numbers // math.lcm(*counts) % math.gcd(*counts)
        return self.levels[(numbers + shifts) % len(self.levels)]


def known_cells(
    model: BaseModel, table: object | None, where: Where, balance: str | None, encoding: str | None
) -> KnownCells:
    """Gather the cells of a given table, then the values and the ranges of `where`, and then the column to balance."""
    model.require("denoising", "Fixing columns")
    schema = schema_of(model.codec.format)
    known = _given_cells(table, schema, encoding)
    asked = comparisons(where, schema)

    for equality in (comparison for comparison in asked if comparison.operator == "="):
        _require_open(known, schema, equality.place)
        known.values[:, equality.place] = _parsed(schema, equality)
        known.unknown[:, equality.place] = False
    _require_seen(model.codec, known.values, ~known.unknown)
    if isinstance(model.codec, TableCodec):
        _require_rules_kept(model.codec, known)

    for inequality in (comparison for comparison in asked if comparison.operator != "="):
        place = inequality.place
        limits = inequality.range_in(schema.columns[place])
        _require_open(known, schema, place)
        known.ranges[place] = known.ranges.get(place, Range()) & limits

    if balance is not None:
        place = schema.find(balance)
        _require_open(known, schema, place)
        known.balanced = place
        known.levels = _levels(model.codec, place, known.ranges.pop(place, Range()))
        known.unknown[:, place] = False
    return known


def truncated_marginals(model: BaseModel, known: KnownCells) -> dict[int, TruncatedMarginal]:
    """The distribution of each column that has a range, cut to that range."""
    if not known.ranges:
        return {}
    if not (isinstance(model.codec, TableCodec) and columns_of(model.denoiser)):
        raise InputError(
            "A range needs a model with a table's own design, and this one takes only COLUMN=VALUE. Train on a table, "
            "without --codec, --recipe, --net, --preconditioning, --objective, --schedule and --paper."
        )
    return {place: _truncated(model.codec, place, limits) for place, limits in known.ranges.items()}


def _truncated(codec: TableCodec, place: int, limits: Range) -> TruncatedMarginal:
    column = codec.format.schema.columns[place]
    pieces = [piece for piece in codec.pieces[place] if piece.low is not None]
    ends = np.array(codec.bounds.get(place, (pieces[0].low, pieces[-1].high)), np.float64)
    own_step = codec.book.axes[place].step
    period = own_step if own_step != column.step else 0
    marginal = TruncatedMarginal(codec.pieces[place], limits, period, column.step)
    if marginal.share and limits.low <= min(ends[1], limits.high) and limits.high >= ends[0]:
        return marginal
    lowest, highest = column.spell(ends + np.array([1, -1]) * column.step / 4)
    raise InputError(
        f"The model makes no value of '{column.name}' in that range. Its values run from {lowest} to {highest}. "
        "Widen the range."
    )


def _levels(codec: BaseCodec, place: int, limits: Range) -> np.ndarray:
    """The values, within some limits, of a column that has only a list of them."""
    if not isinstance(codec, TableCodec):
        raise InputError("--balance needs a model that knows its categories. Train on a table, without --codec.")
    column = codec.format.schema.columns[place]
    if column.type == "identifier":
        raise InputError(f"The column '{column.name}' is an identifier. To balance it, train with --type.")
    if not column.ordered:
        return np.arange(len(column.levels), dtype=np.float64)
    pieces = [piece for piece in codec.pieces[place] if piece.low is not None]
    if not all(piece.is_point for piece in pieces) or codec.book.axes[place].step != column.step:
        raise InputError(
            f"The column '{column.name}' holds measurements, and --balance needs categories or a list of numbers. "
            f"Choose a part of it with --where, or train with --type '{column.name}=category'."
        )
    _truncated(codec, place, limits)  # which refuses a range that holds no value
    levels = np.array([piece.low for piece in pieces], np.float64)
    return levels[(limits.low <= levels) & (levels <= limits.high)]


def _given_cells(table: object | None, schema: Schema, encoding: str | None) -> KnownCells:
    sheet = None
    values = np.full((1, len(schema.columns)), np.nan)
    if table is not None:
        sheet = _read_given(table, schema, encoding)
        values = schema.values(sheet, partial=True)
    return KnownCells(sheet, values, unknown=np.isnan(values), written=np.isnan(values))


def _read_given(table: object, schema: Schema, encoding: str | None) -> Sheet:
    if not is_table(table):
        raise InputError("--given takes a table of some of the model's columns. Give a condition with --condition.")
    sheet = read_sheet(table, known_names=schema.names, keep_empty_rows=True, encoding=encoding, gaps=schema.gaps)
    found = sheet.names_for(schema.names)
    if not any(found):
        raise InputError(f"The table that was given has none of the model's columns: {abbreviate(schema.names)}.")
    others = [name for name in sheet.names if name not in found]
    if others:
        notify(f"The model does not know these columns, which are only copied: {abbreviate(others)}.")
    for note in sheet.notes:
        notify(f"--given: {note}.")
    return sheet


def _require_open(known: KnownCells, schema: Schema, place: int) -> None:
    if not known.unknown[:, place].all():
        raise InputError(f"The column '{schema.names[place]}' is fixed twice. Give it in one place.")


def _parsed(schema: Schema, equality: Comparison) -> float:
    """A value as its column will spell it, with a notice if that is less precise."""
    column = schema.columns[equality.place]
    value = equality.value
    parsed = schema.parse(column.name, value)
    if not column.ordered or np.isnan(parsed):
        return parsed
    (spelt,) = column.spell(np.array([parsed]))
    rounded = column.parse(spelt)
    loses_digits = spelt.isdecimal() and str(value).isdecimal() and int(spelt) != int(value)
    if rounded != parsed or loses_digits:
        notify(f"The column '{column.name}' cannot hold {value}, which is rounded to {spelt}. --given rounds nothing.")
    return rounded


def _require_rules_kept(codec: TableCodec, known: KnownCells) -> None:
    """What --where asks for must be possible. A given table's own cells may be dirty, and are kept."""
    for rule, is_broken in codec.broken_rules(known.values):
        places = list(rule.places)
        rows = np.flatnonzero(is_broken.numpy() & ~known.unknown[:, places].any(1))
        if not len(rows):
            continue
        if known.written[:, places].all():
            raise InputError(f"--where breaks the table's rule '{rule}'. Change it, or train with --no-rules.")
        notify(
            f"{len(rows):,} of the given rows break the rule '{rule}', first row {rows[0] + 1:,}. Their cells are kept."
        )


def _require_seen(codec: BaseCodec, values: np.ndarray, given: np.ndarray) -> None:
    """Refuse a given value that the model cannot be conditioned on, or say how it is taken."""
    if not isinstance(codec, TableCodec):
        if (np.isnan(values) & given).any():
            raise InputError("This model's table had no gaps, so --where must give each column a value.")
        return
    new = codec.is_new(values).numpy() & given
    for place in np.flatnonzero(new.any(0)):
        column = codec.format.schema.columns[place]
        row = int(new[:, place].argmax())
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
                f"It knows: {abbreviate(column.levels)}."
            )
        notify(
            f"The model never makes {column.spell(values[row, place : place + 1])[0]} for '{column.name}', so the "
            "other columns are sampled as for the nearest value that it does make."
        )
