"""A table's cells, as its source held them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.inference import natural_column
from sigmaspace.tables.columns.numerals import Numerals, shown_mark
from sigmaspace.tables.io.arrow import Array, Table, is_text, joined, only, pa, pc, to_numpy
from sigmaspace.tables.io.cells import Cells, Origin
from sigmaspace.tables.io.formulas import guarded
from sigmaspace.tables.io.frames import to_frame
from sigmaspace.tables.io.sources import find, listed, place_of, tidy
from sigmaspace.tables.io.storage import Storage, as_text, from_text, unpacked


class Numbers(NamedTuple):
    """`values` is float64 [rows, columns]. `whole` marks the columns that hold only integers."""

    values: np.ndarray
    names: list[str]
    whole: list[bool]


class HasColumns(Protocol):
    @property
    def columns(self) -> Sequence[Column]: ...


@dataclass(frozen=True, eq=False)
class Field:
    """One column of a sheet. A row index has no name.

    The cells of a text file may be dictionary-encoded, to save memory.
    `column` gives cells of text their type in Parquet, Excel and DataFrames. It may be a function that finds it.
    """

    name: str
    cells: Array
    storage: Storage = field(default_factory=Storage)
    column: Column | Callable[[], Column | None] | None = None


class Sheet:
    """The cells of a table: text from a text file, and otherwise of their own types.

    Attributes:
        names: those of the columns.
        notes: what was guessed or left out in reading it.
        library: "pandas" or "polars", if it was a DataFrame.
        index: a pandas DataFrame's index.
        headed: whether the source named the columns.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        origin: Origin,
        notes: Sequence[str] = (),
        library: str | None = None,
        index: Any = None,
        headed: bool = True,
    ) -> None:
        self.notes, self.library, self.index, self.headed = list(notes), library, index, headed
        self.fields, self.origin = list(fields), origin
        self._named = {one.name: one for one in fields if one.name}
        self.names = list(self._named)
        self._spellings: dict[Column, Column] = {}
        self._natural: dict[Field, Column | None] = {}
        if repeated := [name for name, count in Counter(one.name for one in fields).items() if name and count > 1]:
            raise InputError(f"{origin.subject} has several columns named '{repeated[0]}'. Give each its own name.")

    def __len__(self) -> int:
        return len(self.fields[0].cells)

    def with_gaps(self, gaps: Sequence[str]) -> "Sheet":
        """The same cells, among which these texts are gaps too."""
        gaps = tuple(dict.fromkeys([*self.origin.gaps, *map(tidy, gaps)]))
        if gaps == self.origin.gaps:
            return self
        return Sheet(self.fields, replace(self.origin, gaps=gaps), self.notes, self.library, self.index, self.headed)

    def require_named_gaps(self) -> None:
        """Refuse named gaps if no cell has any of them."""
        if self.origin.gaps and not any(self.cells(name).named_gaps.any() for name in self.names):
            spelt = " or ".join(f"'{gap}'" for gap in self.origin.gaps)
            raise InputError(f"No cell of {self.origin.name} is {spelt}. Spell --gap as the cells do, or remove it.")

    def has(self, name: str) -> bool:
        return place_of(name, self.names) is not None

    def names_for(self, wanted: Sequence[str]) -> list[str | None]:
        """This sheet's name for each of a model's columns. Where the model has both a and A, case counts."""
        places = [place_of(name, self.names) for name in wanted]
        found = [None if place is None else self.names[place] for place in places]
        return [one if one == name or one not in wanted else None for one, name in zip(found, wanted, strict=True)]

    def cells(self, name: str, exact: bool = False) -> Cells:
        if exact and name not in self._named and self.has(name):
            raise InputError(f"{self.origin.subject} has no column '{name}'. Its columns: {listed(self.names)}.")
        return self._cells(
            self._named.get(name) or self._named[self.names[find(name, self.names, self.origin.subject)]]
        )

    def _cells(self, one: Field) -> Cells:
        return Cells(one.name, one.cells, one.storage, replace(self.origin, mark=self._mark))

    @cached_property
    def _mark(self) -> Callable[[], str | None]:
        columns = (Cells(one.name, one.cells, one.storage, self.origin) for one in self.fields)
        texts = (cells for cells in columns if is_text(cells.raw.type) or not cells.storage.declared)
        return cache(lambda: self.origin.mark() or next(filter(None, map(shown_mark, texts)), None))

    def select(self, columns: Sequence[str] | None = None) -> list[Cells]:
        """Every column, or the named ones in that order. A file with no header takes the names, if it has as many."""
        if columns is None:
            return [self.cells(name) for name in self.names]
        if not self.headed and len(columns) == len(self.names) and set(columns) != set(self.names):
            chosen = [replace(self.cells(old), name=new) for old, new in zip(self.names, columns, strict=True)]
        else:
            chosen = [self.cells(name) for name in columns]
        if twice := [name for name, count in Counter(cells.name for cells in chosen).items() if count > 1]:
            raise InputError(f"The column '{twice[0]}' is named more than once. Name each once in --columns.")
        return chosen

    def column(self, name: str) -> np.ndarray:
        """One column, as numbers if it holds no text, and otherwise as text."""
        numerals = Numerals(cells := self.cells(name))
        if numerals.symbol or not cells.present.any() or (numerals.fits != cells.present).any():
            return cells.spread(np.array(cells.texts.to_pylist()))
        return self.numbers([cells.name] if self.headed or len(self.names) > 1 else None).values[:, 0]

    def numbers(self, columns: Sequence[str] | None = None, missing: bool = False) -> Numbers:
        """The columns that `select` gives, as plain numbers. With `missing`, a gap is NaN and not an error."""
        chosen = self.select(columns)
        values, names, whole = np.empty((len(self), len(chosen))), [cells.name for cells in chosen], []
        for place in range(len(names)):
            values[:, place] = numbers = _numbers(chosen.pop(0), missing)  # one in memory at a time
            whole.append(not (numbers % 1 > 0).any())
        return Numbers(values, names, whole)

    def _column(self, one: Field) -> Column | None:
        if one.column is not None:
            return one.column if isinstance(one.column, Column) else one.column()
        if one not in self._natural:
            self._natural[one] = None if one.storage.declared else natural_column(self._cells(one))
        return self._natural[one]

    def typed(self) -> tuple[Table, list[Storage]]:
        """The cells in the types that they have in Parquet, Excel and DataFrames."""
        arrays, storages = [], []
        for one in self.fields:
            cells, column = self._cells(one), self._column(one)
            if one.storage.declared:
                arrays.append(one.cells)
            else:
                arrays.append(column.store(cells) if column else cells.spread(only(cells.texts, ~cells.among(("",)))))
            storages.append(column.storage if column else one.storage)
        return pa.table(arrays, names=[one.name for one in self.fields]), storages

    def texts(self) -> list[Array]:
        """The cells as a text file holds them."""
        if self.origin.separator:
            return [unpacked(one.cells) for one in self.fields]
        return [guarded(as_text(one.cells).fill_null("")) for one in self.fields]

    def frame(self, library: str) -> Any:
        """The sheet as a "pandas" or a "polars" DataFrame."""
        return to_frame(*self.typed(), library, self.index)

    def in_order(self, names: Sequence[str]) -> "Sheet":
        """With the columns of these names first."""
        places = {name: place for place, name in enumerate(self.names_for(names))}
        fields = sorted(self.fields, key=lambda one: places.get(one.name, len(names)) if one.name else -1)
        return Sheet(fields, self.origin, self.notes, self.library, self.index)

    def filled(
        self,
        schema: HasColumns,
        values: np.ndarray,
        sampled: np.ndarray,
        rows: np.ndarray | None = None,
        first_serial: int = 0,
    ) -> "Sheet":
        """These `rows`, or else all, with `values` in the cells marked `sampled`. No other cell changes."""
        values, sampled = np.asarray(values, np.float64), np.asarray(sampled, bool)
        taken = np.arange(len(self)) if rows is None else rows
        if not values.shape == sampled.shape == (len(taken), len(schema.columns)):
            raise ValueError(f"{len(taken)} rows cannot be filled from shapes {values.shape} and {sampled.shape}.")
        fields = {
            one.name or place: replace(one, cells=_take(one, taken), column=lambda one=one: self._column(one))  # type: ignore[misc]
            for place, one in enumerate(self.fields)
        }
        names = self.names_for([column.name for column in schema.columns])
        for column, name, new, mask in zip(schema.columns, names, values.T, sampled.T, strict=True):
            if name is None:
                old, spelling = pa.nulls(len(taken), pa.string()), column
            else:
                if column not in self._spellings:
                    self._spellings[column] = column.spelt_like(self.cells(name))
                old, spelling = fields[name].cells, self._spellings[column]
            texts = spelling.write(np.where(mask, new, np.nan), first_serial)
            name = name or column.name
            if self.origin.separator or (name in self._named and not self._named[name].storage.declared):
                texts = guarded(texts) if self.origin.separator else texts
                fields[name] = Field(name, pc.if_else(mask, texts, old.fill_null("")), column=spelling)
            else:
                storage = replace(spelling.storage, declared=True)
                stored = spelling.store(Cells(name, texts, origin=Origin(gaps=self.origin.gaps)))
                fields[name] = Field(name, _merged(mask, stored, old, storage), storage)
        index = None if self.index is None else self.index[taken]
        origin = replace(self.origin, name=Origin.name, line=lambda index: index + 1, mark=self._mark)
        return Sheet(list(fields.values()), origin, (), self.library, index)


def _take(one: Field, rows: np.ndarray) -> Array:
    """Only the chunks that hold these rows are joined, so that a batch does not cost as much as the whole."""
    first, last = (int(rows.min()), int(rows.max())) if len(rows) else (0, 0)
    cells = one.cells[first : last + 1]
    return joined(cells if one.storage.declared else unpacked(cells)).take(rows - first)


def _merged(mask: np.ndarray, new: Array, old: Array, storage: Storage) -> Array:
    if old.type == new.type and storage.categories is None:
        return pc.if_else(mask, new, old)
    texts = as_text(old)
    old = from_text(texts, storage.type) if storage.holds_text or texts.null_count < len(old) else None
    return storage.pack(pc.if_else(mask, unpacked(new), pa.scalar(None, storage.type) if old is None else old))


def _numbers(cells: Cells, missing: bool) -> np.ndarray:
    type = cells.raw.type
    is_numeric = pa.types.is_floating(type) or pa.types.is_integer(type) or pa.types.is_boolean(type)
    if is_numeric and not (cells.origin.gaps and cells.named_gaps.any()):
        values = to_numpy(cells.raw.cast(pa.float64(), safe=False))
        if (np.isfinite(values) | (missing & np.isnan(values))).all():
            return values
    numerals = Numerals(cells)
    wrong = cells.present if numerals.symbol else numerals.strays
    remedy = "Put a number there, or name the columns to use with --columns."
    cells.refuse(wrong | (~cells.present & (not missing)), "which is not a number", remedy)
    return cells.spread(numerals.values)
