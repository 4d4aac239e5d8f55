"""A table's cells, as its source held them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, Table, is_text, only, pa, to_numpy
from sigmaspace.tables.io.cells import Cells, Origin
from sigmaspace.tables.io.column_names import find, listed, place_of
from sigmaspace.tables.io.formulas import guarded
from sigmaspace.tables.io.frames import Frame, PandasIndex, to_frame
from sigmaspace.tables.io.parsing.numerals import Numerals, shown_mark
from sigmaspace.tables.io.storage import StoredCells, StoredType, as_text, unpacked


class Numbers(NamedTuple):
    """`values` is float64 [rows, columns]. `whole` marks the columns that hold only integers."""

    values: np.ndarray
    names: list[str]
    whole: list[bool]


def store_as_text(cells: Cells) -> StoredCells:
    """The cells as they are, with a null for each empty one."""
    return StoredCells(cells.spread(only(cells.texts, ~cells.among(("",)))), cells.storage)


@dataclass(frozen=True, eq=False)
class Field:
    """One column of a sheet.

    Attributes:
        name: empty for a row index.
        cells: those of a text file may be dictionary-encoded, to save memory.
        store: converts the cells for Parquet, Excel and DataFrames, if their source declared no type.
    """

    name: str
    cells: Array
    storage: StoredType = field(default_factory=StoredType)
    store: Callable[[Cells], StoredCells] = store_as_text


@dataclass(frozen=True, eq=False)
class Sheet:
    """The cells of a table: text from a text file, and otherwise of their own types.

    Attributes:
        notes: what was guessed or left out in reading it.
        library: "pandas" or "polars", if it was a DataFrame.
        index: a pandas DataFrame's index.
        headed: whether the source named the columns.
    """

    fields: list[Field]
    origin: Origin
    notes: list[str] = field(default_factory=list)
    library: str | None = None
    index: PandasIndex | None = None
    headed: bool = True

    def __post_init__(self) -> None:
        repeated = _first_repeated(column.name for column in self.fields if column.name)
        if repeated:
            raise InputError(f"{self.origin.subject} has several columns named '{repeated}'. Give each its own name.")

    def __len__(self) -> int:
        return len(self.fields[0].cells)

    @cached_property
    def by_name(self) -> dict[str, Field]:
        """Every field but a row index."""
        return {column.name: column for column in self.fields if column.name}

    @cached_property
    def names(self) -> list[str]:
        return list(self.by_name)

    def has(self, name: str) -> bool:
        return place_of(name, self.names) is not None

    def names_for(self, wanted: Sequence[str]) -> list[str | None]:
        """This sheet's name for each of a model's columns, or None. Where the model has both a and A, case counts."""

        def name_for(name: str) -> str | None:
            place = place_of(name, self.names)
            if place is None:
                return None
            own = self.names[place]
            belongs_to_another = own != name and own in wanted
            return None if belongs_to_another else own

        return [name_for(name) for name in wanted]

    def in_order(self, names: Sequence[str]) -> Self:
        """The sheet with the named columns first, after any row index."""
        places = {name: place for place, name in enumerate(self.names_for(names))}
        places[""] = -1
        return replace(self, fields=sorted(self.fields, key=lambda column: places.get(column.name, len(names))))

    def with_gaps(self, gaps: Sequence[str]) -> Self:
        """The same cells, among which these texts are gaps too."""
        all_gaps = tuple(dict.fromkeys([*self.origin.gaps, *map(tidy, gaps)]))
        if all_gaps == self.origin.gaps:
            return self
        return replace(self, origin=replace(self.origin, gaps=all_gaps))

    def require_named_gaps(self) -> None:
        """Refuse named gaps if no cell has any of them."""
        if self.origin.gaps and not any(self.cells(name).named_gaps.any() for name in self.names):
            spelt = " or ".join(f"'{gap}'" for gap in self.origin.gaps)
            raise InputError(f"No cell of {self.origin.name} is {spelt}. Spell --gap as the cells do, or remove it.")

    def cells(self, name: str, exact: bool = False) -> Cells:
        """The named column. Unless `exact`, the name may be in another letter case."""
        if name in self.by_name:
            return self.cells_of(self.by_name[name])
        if exact and self.has(name):
            raise InputError(f"{self.origin.subject} has no column '{name}'. Its columns: {listed(self.names)}.")
        return self.cells(self.names[find(name, self.names, self.origin.subject)])

    def cells_of(self, column: Field) -> Cells:
        origin = replace(self.origin, decimal_mark=lambda: self.decimal_mark)
        return Cells(column.name, column.cells, column.storage, origin)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark of the first column that shows one, which settles cells such as 1,234 in the others."""
        known = self.origin.decimal_mark()
        if known:
            return known
        for column in self.fields:
            if is_text(column.cells.type) or not column.storage.declared:
                mark = shown_mark(Cells(column.name, column.cells, column.storage, self.origin))
                if mark:
                    return mark
        return None

    def select(self, columns: Sequence[str] | None = None) -> list[Cells]:
        """Every column, or the named ones in that order. A file with no header takes the names, if it has as many."""
        if columns is None:
            return [self.cells(name) for name in self.names]
        if not self.headed and len(columns) == len(self.names) and set(columns) != set(self.names):
            chosen = [replace(self.cells(old), name=new) for old, new in zip(self.names, columns, strict=True)]
        else:
            chosen = [self.cells(name) for name in columns]
        repeated = _first_repeated(cells.name for cells in chosen)
        if repeated is not None:
            raise InputError(f"The column '{repeated}' is named more than once. Name each once in --columns.")
        return chosen

    def column(self, name: str) -> np.ndarray:
        """One column, as numbers if it holds only plain numbers, and otherwise as text."""
        cells = self.cells(name)
        numerals = Numerals(cells)
        if numerals.symbol or not cells.present.any() or not numerals.all_fit:
            return cells.spread(np.array(cells.texts.to_pylist()))
        return np.array(_numbers(cells, missing=False))

    def numbers(self, columns: Sequence[str] | None = None, missing: bool = False) -> Numbers:
        """The columns that `select` gives, as plain numbers. With `missing`, a gap is NaN and not an error."""
        chosen = self.select(columns)
        names = [cells.name for cells in chosen]
        values = np.empty((len(self), len(names)))
        whole = []
        for place in range(len(names)):
            numbers = _numbers(chosen.pop(0), missing)  # popping frees each column's cached texts in turn
            values[:, place] = numbers
            whole.append(not (numbers % 1 > 0).any())
        return Numbers(values, names, whole)

    def typed(self) -> tuple[Table, list[StoredType]]:
        """The cells in the types that they have in Parquet, Excel and DataFrames."""
        columns = [self._stored(column) for column in self.fields]
        table = pa.table([column.array for column in columns], names=[column.name for column in self.fields])
        return table, [column.storage for column in columns]

    def _stored(self, column: Field) -> StoredCells:
        if column.storage.declared:
            return StoredCells(column.cells, column.storage)
        return column.store(self.cells_of(column))

    def texts(self) -> list[Array]:
        """The cells as a text file holds them."""
        if self.origin.separator:
            return [unpacked(column.cells) for column in self.fields]
        return [guarded(as_text(column.cells).fill_null("")) for column in self.fields]

    def frame(self, library: str) -> Frame:
        """The sheet as a "pandas" or a "polars" DataFrame."""
        table, storages = self.typed()
        return to_frame(table, storages, library, self.index)


def _first_repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _numbers(cells: Cells, missing: bool) -> np.ndarray:
    """A column as float64. Cells that are numbers already are not turned into text, unless one must be refused."""
    type = cells.raw.type
    is_numeric = pa.types.is_floating(type) or pa.types.is_integer(type) or pa.types.is_boolean(type)
    has_named_gaps = bool(cells.origin.gaps) and cells.named_gaps.any()
    if is_numeric and not has_named_gaps:
        values = to_numpy(cells.raw.cast(pa.float64(), safe=False))
        is_allowed = ~np.isinf(values) if missing else np.isfinite(values)
        if is_allowed.all():
            return values

    numerals = Numerals(cells)
    wrong = cells.present if numerals.symbol else numerals.strays
    if not missing:
        wrong = wrong | ~cells.present
    cells.refuse(wrong, "which is not a number", "Put a number there, or name the columns to use with --columns.")
    return cells.spread(numerals.values)
