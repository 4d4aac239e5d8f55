"""Columns that identify someone or something. Their cells are never kept, and samples get stand-ins."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.numerals import Numerals
from sigmaspace.tables.io.arrow import Array, matches, only, pa, pc, strings, to_numpy
from sigmaspace.tables.io.cells import Cells, named
from sigmaspace.tables.io.storage import Storage, from_text, integer_range, integer_type
from sigmaspace.tables.privacy.headings import words_of
from sigmaspace.tables.privacy.keys import GAP
from sigmaspace.tables.privacy.recognising import EMAIL, UUID, Kind
from sigmaspace.tables.privacy.stand_ins import Parts, StandIns, spell


def codes_of(cells: Cells) -> np.ndarray:
    """A number for each row, which the rows of one identifier share in any letter case."""
    codes = to_numpy(pc.utf8_lower(cells.texts).dictionary_encode().indices)
    return cells.spread(np.where(named(cells) & cells.present, codes, GAP).astype(np.int64))


@dataclass(frozen=True)
class Identifier(Column):
    """A stand-in is spelt from `parts`, or else is a number. It lies between `prefix` and `suffix`.

    The network learns only whether a cell is present, which is the value 0. That is spelt as the stand-in with the
    row's serial number. A value of k + 1 is spelt as stand-in k.

    Attributes:
        kind: what the column holds.
        start, stop: a range of numbers in which the training data has none. It has no end if `stop` is None.
        width: the digits that zeros pad the number to.
    """

    levels: tuple[str, ...] = ("present",)
    prefix: str = ""
    suffix: str = ""
    width: int = 0
    start: int = 1
    stop: int | None = None
    kind: Kind = "key"
    parts: Parts = ()

    @classmethod
    def of(cls, cells: Cells, kind: Kind = "key") -> Self:
        numbers = _integers(cells)
        present = named(cells) if numbers is None else cells.present
        texts, storage = cells.texts.filter(present), replace(cells.storage, categories=None)
        column = cls(cells.name, "identifier", cells.gap(present), storage, kind=kind)
        if numbers is not None:
            width = len(texts[0].as_py()) if matches(texts, "0[0-9]+").any() else 0
            if not storage.declared and not width:
                storage = Storage(integer_type(min(numbers), max(numbers)))
            start, stop = _free_range(numbers, storage)
            if stop is not None and stop - start < len(numbers) and pa.types.is_integer(storage.type):
                storage = _widened(storage)
                start, stop = _free_range(numbers, storage)
            return replace(column, storage=storage, width=width, start=start, stop=stop)
        if not storage.holds_text:
            storage = Storage("string", True, label=storage.label)
        prefix, suffix, width = f"{words_of(cells.name).replace(' ', '-') or 'id'}-", "", 0
        if matches(texts[:100], EMAIL).mean() > 0.5:
            prefix, suffix = "person", "@example.invalid"
        elif matches(texts[:100], UUID).mean() > 0.5:
            prefix, width = "00000000-0000-4000-8000-", 12
        alike = pc.extract_regex(texts, f"(?i)^{prefix}(?P<number>[0-9]{{1,100}}){suffix}$").flatten()[0].drop_null()
        start = _round_above(max(map(int, alike.to_pylist()))) if len(alike) else 1
        return replace(column, storage=storage, prefix=prefix, suffix=suffix, width=width, start=start)

    @property
    def needs_parts(self) -> bool:
        """Other numbers and UUIDs look like the real ones already, but a postcode must keep its length."""
        return self.kind == "postcode" or not (self.is_numeric or self.width)

    def believable(self, cells: Cells, stand_ins: StandIns) -> Self:
        """With stand-ins that look like these cells."""
        texts = cells.tally(self._present(cells))[0].to_pylist()
        parts, suffix = stand_ins.parts(self.kind, texts)
        return replace(self, parts=parts, prefix="", suffix=suffix) if parts else self

    def __str__(self) -> str:
        return f"identifier, replaced by stand-ins such as {self.spell(np.zeros(1))[0]}"

    @property
    def is_numeric(self) -> bool:
        return not self.prefix and not (self.parts and self.storage.holds_text)

    @property
    def is_key(self) -> bool:
        """Whether rows that share a value belong together. Strangers share a given name or a postcode."""
        return self.kind not in ("given name", "family name", "postcode", "category")

    @property
    def first_stand_ins(self) -> int:
        """How many stand-ins a job may begin at. Numbers count up from the first."""
        return min(max(math.prod(map(len, self.parts)) // 2, 1), 2**40)

    def _present(self, cells: Cells) -> np.ndarray:
        return cells.present if self.is_numeric else named(cells)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.spread(np.where(self._present(cells), 0.0, np.nan))

    def parse(self, value: object) -> float:
        raise InputError(
            f"The column '{self.name}' is an identifier, whose values the model does not know. "
            f"To choose among them, train with --type '{self.name}=category'."
        )

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        numbers = np.where(values > 0, values - 1, serials).astype(np.int64).tolist()
        if self.parts:
            unique = self.kind in ("key", "category")
            return strings(spell(self.parts, number, unique) + self.suffix for number in numbers)
        if self.stop is not None and self.start + max(numbers, default=0) >= self.stop:
            raise InputError(
                f"The column '{self.name}' is stored as {self.storage.arrow}, which has room for only "
                f"{self.stop - self.start:,} new identifiers. Ask for fewer rows, or train with a wider type."
            )
        return strings(f"{self.prefix}{self.start + number:0{self.width}}{self.suffix}" for number in numbers)

    def _typed(self, cells: Cells) -> Array:
        if not pa.types.is_integer(self.storage.type):
            return from_text(only(cells.texts, self._present(cells)), self.storage.type)
        return Numerals(cells, ".,").as_integers(self.storage.type)

    def _respelt(self, cells: Cells) -> Self:
        theirs = Identifier.of(cells)
        fits = (
            theirs.is_numeric
            and self.is_numeric
            and (integer_range(theirs.storage.type) or (0, np.inf))[1] > self.start
        )
        text = Storage("string", cells.storage.declared, label=cells.storage.label)
        storage = theirs.storage if fits or theirs.storage.holds_text else text
        # The new ones must differ from this table's too.
        alike = (theirs.prefix, theirs.suffix, theirs.stop) == (self.prefix, self.suffix, None) and self.stop is None
        later = (alike and theirs.start > self.start) or (fits and self.stop and theirs.start > self.start)
        start, stop = (theirs.start, theirs.stop) if later else (self.start, self.stop)
        return replace(self, gap=theirs.gap, storage=storage, start=start, stop=stop)


def _integers(cells: Cells) -> list[int] | None:
    numerals = Numerals(cells, ".,")
    if not cells.present.any() or (numerals.fits != cells.present).any() or numerals.symbol or numerals.strays.any():
        return None
    if (exact := numerals.integers()) is not None:
        return [integer for integer in exact if integer is not None]
    values = numerals.values[cells.present]
    return [int(value) for value in values] if not (values % 1).any() else None


def _widened(storage: Storage) -> Storage:
    """A narrow type may have no room for as many stand-ins as the table has rows."""
    if storage.type.bit_width == 64:
        return storage
    return replace(storage, arrow="int64", pandas="Int64" if storage.pandas else "")


def _round_above(number: int) -> int:
    """A round number gives away no cell."""
    unit = 10 ** max(len(str(number)) - 1, 1)
    return max(number, 0) // unit * unit + unit


def _free_range(numbers: list[int], storage: Storage) -> tuple[int, int | None]:
    """The numbers above all these if the storage has room there, and otherwise the widest stretch between them."""
    start, type = _round_above(max(numbers)), storage.type
    exact = {"halffloat": 2**11, "float": 2**24, "double": 2**53}.get(storage.arrow)
    if pa.types.is_decimal(type):
        exact = 10 ** (type.precision - type.scale) - 1
    if not (limits := integer_range(type) or (exact and (-exact, exact))):
        return start, None
    if limits[1] - start >= min(10**8, limits[1] // 2):
        return start, limits[1] + 1
    edges = [0, *sorted(number for number in numbers if 0 < number <= limits[1]), limits[1] + 1]
    low, high = max(itertools.pairwise(edges), key=lambda pair: pair[1] - pair[0])
    unit = 10 ** max(len(str(high - low)) - 2, 0)
    return low // unit * unit + unit, max(high // unit * unit, low + 1)
