"""The columns of a table, which turn its cells into one matrix of values and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.amounts import Amount
from sigmaspace.tables.columns.categories import Category
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.identifiers import Identifier
from sigmaspace.tables.columns.inference import EMPTY, infer_column
from sigmaspace.tables.columns.numerals import Style
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.columns.times import Moment
from sigmaspace.tables.io.arrow import pa
from sigmaspace.tables.io.cells import Cells, Origin
from sigmaspace.tables.io.formulas import guarded
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.sources import find, place_of
from sigmaspace.tables.io.storage import Storage
from sigmaspace.tables.privacy.keys import GAP
from sigmaspace.tables.privacy.pools import Pool

CLASSES: dict[str, type[Column]] = {
    **dict.fromkeys(("category", "boolean", "code"), Category),
    **dict.fromkeys(("integer", "decimal", "money"), Quantity),
    **dict.fromkeys(("date", "time", "datetime"), Moment),
    "amount": Amount,
    "identifier": Identifier,
}


@dataclass(frozen=True)
class Schema:
    """It holds the names of categories, but no row, identifier or free text.

    Attributes:
        columns: those of the matrix of values, float64 [rows, columns], in which NaN is a gap.
        left_out: the reason for each column that has no values.
        gaps: the texts that the user named as gaps, which are gaps in every later table too.
        pools: the identifiers that repeat.
        min_count: how many different rows had to hold a value for it to be kept.
    """

    columns: tuple[Column, ...]
    left_out: Mapping[str, str] = field(default_factory=dict, hash=False)
    gaps: tuple[str, ...] = ()
    pools: tuple[Pool, ...] = ()
    min_count: int = 1

    @classmethod
    def infer(
        cls, sheet: Sheet, columns: Sequence[str] | None = None, types: Mapping[str, str] | None = None
    ) -> "Schema":
        """The schema of all of a sheet's columns, or the named ones. `types` overrides what is found, by name."""
        chosen = sheet.select(columns)
        names, choices = [cells.name for cells in chosen], {}
        for name, type in (types or {}).items():
            known = name if place_of(name, names) is not None else sheet.cells(name).name
            choices[names[find(known, names, "--columns")]] = str(type)
        found = {name: infer_column(chosen.pop(0), choices.get(name)) for name in names}  # one in memory at a time
        left_out = {name: reason for name, reason in found.items() if isinstance(reason, str)}
        if len(left_out) == len(found):
            reasons = "; ".join(f"'{name}' is {reason}" for name, reason in list(left_out.items())[:10])
            raise InputError(f"{sheet.origin.subject} has no column to learn: {reasons}. Name the types with --type.")
        return cls(
            tuple(column for column in found.values() if isinstance(column, Column)), left_out, sheet.origin.gaps
        )

    @classmethod
    def of_numbers(cls, names: Sequence[str], whole: Sequence[bool], dtype: str = "float64") -> "Schema":
        """Plain numbers at the full precision of `dtype`, and integers where `whole` says so."""
        kind, own = np.dtype(dtype).kind, Storage(str(pa.from_numpy_dtype(np.dtype(dtype))))
        integers = own if kind in "iu" else Storage("int64")
        return cls(
            tuple(
                Quantity(name, "integer", storage=integers, thousands=".,")
                if is_whole or kind in "iub"
                else Quantity(name, "decimal", storage=own, places=None)
                for name, is_whole in zip(names, whole, strict=True)
            )
        )

    def describe(self) -> dict[str, Any]:
        """The schema as JSON values, without the fields that have their defaults."""
        columns = [_changed(asdict(one), asdict(type(one)("", ""))) | {"name": one.name} for one in self.columns]
        rest = {"left_out": dict(self.left_out), "gaps": self.gaps, "min_count": self.min_count}
        return json.loads(json.dumps({"columns": columns, "pools": list(map(vars, self.pools)), **rest}))

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Schema":
        try:
            columns = tuple(map(_column, description["columns"]))
            gaps = tuple(map(str, description.get("gaps", ())))
            pools = tuple(Pool(**_frozen(pool)) for pool in description.get("pools", ()))
            return cls(columns, dict(description["left_out"]), gaps, pools, description.get("min_count", 1))
        except (AttributeError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(
                f"The description of the table's columns cannot be read ({error!r}). "
                "It is damaged, or comes from a later release of sigmaspace."
            ) from error

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_numeric(self) -> bool:
        """Whether the whole table, with any columns that were left out, is spelt as plain numbers."""
        return not self.first_without_numbers and set(self.left_out.values()) <= {EMPTY}

    @property
    def first_without_numbers(self) -> Column | None:
        """A column that no array can hold. A DataFrame of nothing but booleans is an array too."""
        if all(column.storage.declared and column.storage.arrow == "bool" for column in self.columns):
            return None
        return next((column for column in self.columns if not column.is_numeric), None)

    def find(self, name: str) -> int:
        if place_of(name, self.names) is None and (place := place_of(name, list(self.left_out))) is not None:
            name, reason = list(self.left_out.items())[place]
            raise InputError(f"The column '{name}' was left out as {reason}. To keep it, train with --type.")
        return find(name, self.names, "The model")

    def values(self, sheet: Sheet, partial: bool = False) -> np.ndarray:
        """A sheet's matrix of values. With `partial`, a column that it lacks is all gaps."""
        values = np.full((len(sheet), len(self.columns)), np.nan)
        for place, (column, name) in enumerate(zip(self.columns, sheet.names_for(self.names), strict=True)):
            if name is not None or not partial:
                values[:, place] = column.read(sheet.cells(name or column.name, exact=name is None))
        return values

    def parse(self, name: str, value: object) -> float:
        """One value that the user gave for a column. None and empty text are gaps."""
        column = self.columns[self.find(name)]
        return np.nan if value is None or not str(value).strip() else column.parse(value)

    def with_stand_ins(self, values: np.ndarray, seed: int, first_serial: int) -> np.ndarray:
        """Sampled values, in which each identifier says which stand-in it has.

        Those that repeat are drawn from their pools. The others follow on from a start that depends on the seed.
        """
        values, serials = np.array(values, np.float64), first_serial + np.arange(len(values))
        numbers = {
            column.name: serials + np.random.default_rng([seed, 0, place]).integers(column.first_stand_ins)
            for place, column in enumerate(self.columns)
            if isinstance(column, Identifier)
        }
        for index, pool in enumerate(self.pools):
            homes = np.nan_to_num(values[:, self.names.index(pool.home)], nan=GAP) if pool.home else None
            numbers |= pool.draw(serials, homes, np.random.default_rng([seed, 1, index]))
        for name, chosen in numbers.items():
            values[:, self.names.index(name)] += chosen + 1  # a gap stays one
        return values

    def sheet(self, values: np.ndarray, first_serial: int = 0) -> Sheet:
        """Rows of values, spelt as the training data was. New identifiers count from `first_serial`."""
        fields = [
            Field(column.name, guarded(column.write(one, first_serial)), column=column)
            for column, one in self._each(values)
        ]
        return Sheet(fields, Origin(separator=",", mark=lambda: ".", gaps=self.gaps))

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        """The numbers that a numeric table's cells spell, such as 20240131 for a date."""
        return np.stack([column.to_numbers(one, first_serial) for column, one in self._each(values, True)], 1)

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        return np.stack([column.from_numbers(one) for column, one in self._each(numbers, True)], 1)

    def _each(self, matrix: np.ndarray, numeric: bool = False) -> list[tuple[Column, np.ndarray]]:
        matrix = np.asarray(matrix, np.float64)
        if matrix.shape[1:] != (len(self.columns),):
            raise InputError(f"The table has {len(self.columns)} columns, but the array has shape {matrix.shape}.")
        if numeric and (other := self.first_without_numbers):
            raise InputError(f"The column '{other.name}' does not hold plain numbers. Use a table, not an array.")
        return list(zip(self.columns, matrix.T, strict=True))


def _changed(fields: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in fields.items() if value != defaults[key]}
    return {key: _changed(value, defaults[key]) if isinstance(value, dict) else value for key, value in changed.items()}


def _frozen(value: Any) -> Any:
    """JSON with tuples for its lists."""
    if isinstance(value, Mapping):
        return {key: _frozen(one) for key, one in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _column(description: Mapping[str, Any]) -> Column:
    fields = _frozen(description)
    for key, part in (("storage", Storage), ("style", Style)):
        if key in fields:
            fields[key] = part(**fields[key])
    column = CLASSES[fields["type"]](**fields)
    column.store(Cells(column.name, column.write(np.zeros(1))))  # a damaged field fails here, and not while sampling
    return column
