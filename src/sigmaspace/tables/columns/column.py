"""What every type of column can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, pc, strings, to_numpy
from sigmaspace.tables.io.cells import Cells, typed_in
from sigmaspace.tables.io.storage import Storage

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

    Attributes:
        type: one of `TYPES`.
        gap: how a gap is spelt.
        storage: its type in Parquet, Excel and DataFrames.
        levels: what the values of an unordered column index, most frequent first.
    """

    name: str
    type: str
    gap: str = ""
    storage: Storage = field(default_factory=Storage)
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
        """The spelling of values that are not gaps."""

    @abstractmethod
    def _typed(self, cells: Cells) -> Array:
        """Each of `cells.texts` in the type of the storage."""

    @abstractmethod
    def _respelt(self, cells: Cells) -> Self:
        """`spelt_like`, for cells that are not all gaps."""

    def write(self, values: np.ndarray, first_serial: int = 0) -> Array:
        """Values as an array of text."""
        known = np.isfinite(values) & (self.ordered | (values != UNSEEN))
        texts = self._texts(values[known], np.flatnonzero(known) + first_serial)
        return texts if known.all() else pc.replace_with_mask(strings([self.gap] * len(values)), known, texts)

    def spell(self, values: np.ndarray) -> list[str]:
        return self.write(np.asarray(values, np.float64).reshape(-1)).to_pylist()

    def store(self, cells: Cells) -> Array:
        """Cells of text in the type of the storage."""
        if self.storage.declared and self.storage.holds_text:
            return self.storage.pack(
                cells.spread(pc.if_else(cells.among(("",)), None, cells.texts)).cast(self.storage.type)
            )
        return self.storage.pack(cells.spread(self._typed(cells)))

    def spelt_like(self, cells: Cells) -> Self:
        """The same values, in the spelling and the storage that another table has for this column."""
        if not cells.present.any() and not cells.among(self.levels).any():
            spelt = cells.storage.declared and cells.storage.holds_text and cells.raw.null_count < len(cells.raw)
            storage = replace(cells.storage, categories=None) if spelt else self.storage
            return replace(self, storage=replace(storage, label=cells.storage.label))
        return self._respelt(cells)

    def parse(self, value: object) -> float:
        """One value that the user gave."""
        try:
            return float(self.read(typed_in(self.name, value))[0])
        except InputError:
            raise InputError(f"'{value}' does not fit the column '{self.name}' ({self}). Give such a value.") from None

    def parse_bound(self, value: object) -> float:
        """A value that the user compares this column with, and which it need not be able to hold."""
        return self.parse(value)

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        """The numbers that a numeric column's cells spell."""
        texts = replace(self, gap="nan").write(values, first_serial)
        return to_numpy(texts.cast("float64"))

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        texts = [f"{number:.0f}" if number.is_integer() else repr(number) for number in numbers.tolist()]
        return self.read(Cells(self.name, strings(texts)))
