"""What every type of column can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, only, pc, strings, to_numpy
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.storage import StoredCells, StoredType

TYPES = (
    "category",
    "boolean",
    "integer",
    "decimal",
    "money",
    "amount",
    "date",
    "time",
    "datetime",
    "code",
    "identifier",
    "text",
)
#: The value of a category that the schema does not have.
UNSEEN = -1.0


@dataclass(frozen=True)
class Column(ABC):
    """A column's type and spelling, which turn its cells into float64 values and back. A gap is NaN.

    A model's file saves the fields of each subclass under their names.

    Attributes:
        type: one of `TYPES`.
        gap: how a gap is spelt.
        storage: its type in Parquet, Excel and DataFrames.
        levels: what the values of an unordered column index, most frequent first.
    """

    name: str
    type: str
    gap: str = ""
    storage: StoredType = field(default_factory=StoredType)
    levels: tuple[str, ...] = ()

    @property
    def ordered(self) -> bool:
        return not self.levels

    @property
    def step(self) -> float:
        """Every value is a whole multiple of this. It is 0 for floats at full precision."""
        return 1.0

    @property
    @abstractmethod
    def is_numeric(self) -> bool:
        """Whether it is spelt as plain numbers."""

    @abstractmethod
    def read(self, cells: Cells) -> np.ndarray:
        """The value of each row, in whatever way these cells spell it."""

    @abstractmethod
    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        """The spelling of values that are not gaps. `serials` are the numbers of their rows among all samples."""

    @abstractmethod
    def _typed(self, cells: Cells) -> Array:
        """Each of `cells.texts` in the type of the storage."""

    @abstractmethod
    def _respelt(self, cells: Cells) -> "Column":
        """`spelt_like`, for cells that are not all gaps."""

    def write(self, values: np.ndarray, first_serial: int = 0) -> Array:
        """Values as an array of text. `first_serial` is the number of their first row among all samples."""
        is_known = np.isfinite(values)
        if not self.ordered:
            is_known &= values != UNSEEN
        texts = self._texts(values[is_known], np.flatnonzero(is_known) + first_serial)
        if is_known.all():
            return texts
        return pc.replace_with_mask(strings([self.gap] * len(values)), is_known, texts)

    def spell(self, values: np.ndarray) -> list[str]:
        return self.write(np.asarray(values, np.float64).reshape(-1)).to_pylist()

    def store(self, cells: Cells) -> StoredCells:
        """Cells of text in the type of the storage."""
        if self.storage.declared and self.storage.holds_text:
            typed = only(cells.texts, ~cells.among(("",))).cast(self.storage.type)
        else:
            typed = self._typed(cells)
        return StoredCells(self.storage.pack(cells.spread(typed)), self.storage)

    def spelt_like(self, cells: Cells) -> "Column":
        """A column of the same values, in the spelling and the storage that another table has for it."""
        if cells.present.any() or cells.among(self.levels).any():
            return self._respelt(cells)
        gaps_are_text = cells.storage.declared and cells.storage.holds_text and cells.raw.null_count < len(cells.raw)
        if gaps_are_text:
            return replace(self, storage=cells.storage.without_categories())
        return replace(self, storage=replace(self.storage, label=cells.storage.label))

    def _with_gap_of(self, cells: Cells, present: np.ndarray) -> Self:
        """The column with a gap spelt as these cells spell it, if they have any."""
        if present.all():
            return self
        return replace(self, gap=cells.usual_gap(present))

    def parse(self, value: object) -> float:
        """One value that the user gave."""
        try:
            return float(self.read(Cells.of_value(self.name, value))[0])
        except InputError:
            raise InputError(f"'{value}' does not fit the column '{self.name}' ({self}). Give such a value.") from None

    def parse_bound(self, value: object) -> float:
        """A value that the user compares this column with, and which it need not be able to hold."""
        return self.parse(value)

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        """The numbers that a numeric column's cells spell, such as 20240131 for a date."""
        texts = replace(self, gap="nan").write(values, first_serial)
        return to_numpy(texts.cast("float64"))

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `to_numbers`."""
        texts = [f"{number:.0f}" if number.is_integer() else repr(number) for number in numbers.tolist()]
        return self.read(Cells(self.name, strings(texts)))
