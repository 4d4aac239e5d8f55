"""The columns of a table, which turn its cells into one matrix of values and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns import filling
from sigmaspace.tables.columns.column import UNSEEN, Column
from sigmaspace.tables.columns.description import column_from, describe_column, pool_from
from sigmaspace.tables.columns.identifiers import Identifier
from sigmaspace.tables.columns.inference import EMPTY, infer_column
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.identifiers.keys import GAP
from sigmaspace.tables.identifiers.pools import Pool
from sigmaspace.tables.io.arrow import pa
from sigmaspace.tables.io.cells import Origin
from sigmaspace.tables.io.column_names import find, place_of
from sigmaspace.tables.io.formulas import guarded
from sigmaspace.tables.io.sheet import Field, Sheet
from sigmaspace.tables.io.storage import StoredType


@dataclass(frozen=True)
class Schema:
    """The type and the spelling of each column of a table. It holds categories, but no row, identifier or free text.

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
    def infer(cls, sheet: Sheet, columns: Sequence[str] | None = None, types: Mapping[str, str] | None = None) -> Self:
        """The schema of all of a sheet's columns, or the named ones. `types` overrides what is found, by name."""
        selected = sheet.select(columns)
        names = [cells.name for cells in selected]
        chosen_types = {_selected_name(name, names, sheet): str(type) for name, type in (types or {}).items()}

        kept = []
        left_out = {}
        for name in names:
            found = infer_column(selected.pop(0), chosen_types.get(name))  # popping frees each column's cached texts
            if isinstance(found, Column):
                kept.append(found)
            else:
                left_out[name] = found
        if not kept:
            reasons = "; ".join(f"'{name}' is {reason}" for name, reason in list(left_out.items())[:10])
            raise InputError(f"{sheet.origin.subject} has no column to learn: {reasons}. Name the types with --type.")
        return cls(tuple(kept), left_out, sheet.origin.gaps)

    @classmethod
    def of_numbers(cls, names: Sequence[str], whole: Sequence[bool], dtype: str = "float64") -> Self:
        """Plain numbers at the full precision of `dtype`, and integers where `whole` says so."""
        kind = np.dtype(dtype).kind
        storage = StoredType(str(pa.from_numpy_dtype(np.dtype(dtype))))
        integer_storage = storage if kind in "iu" else StoredType("int64")
        columns = []
        for name, is_whole in zip(names, whole, strict=True):
            if is_whole or kind in "iub":
                columns.append(Quantity(name, "integer", storage=integer_storage, thousands=".,"))
            else:
                columns.append(Quantity(name, "decimal", storage=storage, places=None))
        return cls(tuple(columns))

    def describe(self) -> dict[str, Any]:
        """The schema as JSON values."""
        description = {
            "columns": [describe_column(column) for column in self.columns],
            "pools": [vars(pool) for pool in self.pools],
            "left_out": dict(self.left_out),
            "gaps": self.gaps,
            "min_count": self.min_count,
        }
        return json.loads(json.dumps(description))  # which turns tuples into lists

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Self:
        try:
            return cls(
                columns=tuple(map(column_from, description["columns"])),
                left_out=dict(description["left_out"]),
                gaps=tuple(map(str, description["gaps"])),
                pools=tuple(map(pool_from, description["pools"])),
                min_count=description["min_count"],
            )
        except (AttributeError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(
                f"The description of the table's columns cannot be read ({error!r}). "
                "It is damaged, or comes from a later release of sigmaspace."
            ) from error

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def repeating_keys(self) -> list[str]:
        """For each pool, the first of its columns that says whose a row is."""
        keys = {column.name for column in self.columns if isinstance(column, Identifier) and column.is_key}
        keys_by_pool = [[name for name in pool.stand_ins if name in keys] for pool in self.pools]
        return [names[0] for names in keys_by_pool if names]

    def is_unseen(self, values: np.ndarray) -> np.ndarray:
        """True for each cell [N, C] that holds a category which its column does not have."""
        return (values == UNSEEN) & [not column.ordered for column in self.columns]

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
        """The index of the column that the user named."""
        left_out_names = list(self.left_out)
        left_out_place = place_of(name, left_out_names)
        if place_of(name, self.names) is None and left_out_place is not None:
            name = left_out_names[left_out_place]
            raise InputError(
                f"The column '{name}' was left out as {self.left_out[name]}. To keep it, train with --type."
            )
        return find(name, self.names, "The model")

    def values(self, sheet: Sheet, partial: bool = False) -> np.ndarray:
        """A sheet's matrix of values. With `partial`, a column that it lacks is all gaps, and not an error."""
        values = np.full((len(sheet), len(self.columns)), np.nan)
        for place, (column, name) in enumerate(zip(self.columns, sheet.names_for(self.names), strict=True)):
            if name is not None or not partial:
                values[:, place] = column.read(sheet.cells(name or column.name, exact=True))
        return values

    def parse(self, name: str, value: object) -> float:
        """One value that the user gave for a column. None and empty text are gaps."""
        column = self.columns[self.find(name)]
        if value is None or not str(value).strip():
            return np.nan
        return column.parse(value)

    def with_stand_ins(self, values: np.ndarray, seed: int, first_serial: int) -> np.ndarray:
        """Sampled values, in which each identifier says which stand-in it has.

        Those that repeat are drawn from their pools. The others follow on from a start that depends on the seed.
        """
        values = np.array(values, np.float64)
        serials = first_serial + np.arange(len(values))
        stand_ins = {
            column.name: serials + np.random.default_rng([seed, 0, place]).integers(column.count_of_starts)
            for place, column in enumerate(self.columns)
            if isinstance(column, Identifier)
        }
        for index, pool in enumerate(self.pools):
            homes = np.full(len(values), GAP)
            if pool.home:
                homes = np.nan_to_num(values[:, self.names.index(pool.home)], nan=GAP)
            stand_ins |= pool.draw(serials, homes, np.random.default_rng([seed, 1, index]))
        for name, numbers in stand_ins.items():
            values[:, self.names.index(name)] += numbers + 1  # a gap stays a gap
        return values

    def sheet(self, values: np.ndarray, first_serial: int = 0) -> Sheet:
        """Rows of values, spelt as the training data was. New identifiers count from `first_serial`."""
        fields = [
            Field(column.name, guarded(column.write(column_values, first_serial)), store=column.store)
            for column, column_values in self._by_column(values)
        ]
        return Sheet(fields, Origin(separator=",", decimal_mark=lambda: ".", gaps=self.gaps))

    def fill(
        self,
        sheet: Sheet,
        values: np.ndarray,
        sampled: np.ndarray,
        rows: np.ndarray | None = None,
        first_serial: int = 0,
    ) -> Sheet:
        """These `rows` of a sheet, or else all, with `values` in the cells marked `sampled`. No other cell changes."""
        if rows is None:
            rows = np.arange(len(sheet))
        values = np.asarray(values, np.float64)
        return filling.fill(sheet, self.columns, values, np.asarray(sampled, bool), rows, first_serial)

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        """The numbers that a numeric table's cells spell, such as 20240131 for a date."""
        columns = self._by_column(values)
        self._require_numbers()
        return np.stack([column.to_numbers(column_values, first_serial) for column, column_values in columns], 1)

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `to_numbers`."""
        columns = self._by_column(numbers)
        self._require_numbers()
        return np.stack([column.from_numbers(column_numbers) for column, column_numbers in columns], 1)

    def _by_column(self, matrix: np.ndarray) -> list[tuple[Column, np.ndarray]]:
        matrix = np.asarray(matrix, np.float64)
        if matrix.shape[1:] != (len(self.columns),):
            raise InputError(f"The table has {len(self.columns)} columns, but the array has shape {matrix.shape}.")
        return list(zip(self.columns, matrix.T, strict=True))

    def _require_numbers(self) -> None:
        column = self.first_without_numbers
        if column:
            raise InputError(f"The column '{column.name}' does not hold plain numbers. Use a table, not an array.")


def _selected_name(name: str, selected: list[str], sheet: Sheet) -> str:
    """The selected column that --type names. The error says whether the sheet lacks it, or only --columns."""
    if place_of(name, selected) is None:
        name = sheet.cells(name).name
    return selected[find(name, selected, "--columns")]
