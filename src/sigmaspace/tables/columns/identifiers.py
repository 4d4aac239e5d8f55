"""Columns that identify someone or something. Their cells are never kept, and samples get stand-ins."""

import itertools
import math
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.identifiers.headings import words_of
from sigmaspace.tables.identifiers.keys import GAP
from sigmaspace.tables.identifiers.recognising import EMAIL, UUID, Kind
from sigmaspace.tables.identifiers.stand_ins import DOMAIN, Parts, StandIns, spell
from sigmaspace.tables.io.arrow import Array, matches, only, pa, pc, strings, to_numpy
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing.numerals import Numerals
from sigmaspace.tables.io.storage import StoredType, from_text, integer_range, integer_type

#: The largest integer up to which each of Arrow's floats skips none.
MAX_EXACT_BY_FLOAT = {"halffloat": 2**11, "float": 2**24, "double": 2**53}
#: Stand-ins go above the real numbers if the storage has room for so many there, or for half of all that it holds.
MIN_ROOM_ABOVE = 10**8


def codes_of(cells: Cells) -> np.ndarray:
    """A number for each row, which the rows of one identifier share in any letter case."""
    codes = to_numpy(pc.utf8_lower(cells.texts).dictionary_encode().indices)
    return cells.spread(np.where(cells.present_words & cells.present, codes, GAP).astype(np.int64))


def fingerprints_of(cells: Cells) -> np.ndarray:
    """A positive number for each row, which one identifier has in any table, or 0 for a gap."""
    texts = pc.utf8_lower(cells.texts).fill_null("").to_pylist()
    numbers = np.array([int.from_bytes(blake2b(text.encode(), digest_size=7).digest()) + 1 for text in texts], np.int64)
    return cells.spread(numbers * (cells.present_words & cells.present))


class FreeRange(NamedTuple):
    """Numbers that no real identifier has. There is no end if `stop` is None."""

    start: int
    stop: int | None


@dataclass(frozen=True)
class Identifier(Column):
    """A stand-in is spelt from `parts`, or else is a number. It lies between `prefix` and `suffix`.

    The network learns only whether a cell is present, which is the value 0. That is spelt as the stand-in with the
    row's serial number. A value of k + 1 is spelt as stand-in k.

    Attributes:
        kind: what the column holds.
        start, stop: the `FreeRange` of the numbers.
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
        present = cells.present_words if numbers is None else cells.present
        texts = cells.texts.filter(present)
        column = cls(cells.name, "identifier", cells.usual_gap(present), cells.storage.without_categories(), kind=kind)
        if numbers is None:
            return column._with_labels_unlike(texts)
        return column._with_numbers_unlike(numbers, texts)

    def _with_numbers_unlike(self, numbers: list[int], texts: Array) -> Self:
        """The column with stand-ins that are bare numbers, and none of these, which `texts` spell."""
        is_padded = matches(texts, "0[0-9]+").any()
        width = len(texts[0].as_py()) if is_padded else 0
        storage = self.storage
        if not storage.declared and not is_padded:
            storage = StoredType(integer_type(min(numbers), max(numbers)))
        free = _free_range(numbers, storage)
        is_too_short = free.stop is not None and free.stop - free.start < len(numbers)
        if is_too_short and pa.types.is_integer(storage.type):
            storage = _widened(storage)
            free = _free_range(numbers, storage)
        return replace(self, storage=storage, width=width, start=free.start, stop=free.stop)

    def _with_labels_unlike(self, texts: Array) -> Self:
        """The column with stand-ins such as ticket-1, or numbered addresses or UUIDs, which are none of these texts."""
        if matches(texts[:100], EMAIL).mean() > 0.5:
            column = replace(self, prefix="person", suffix=DOMAIN)
        elif matches(texts[:100], UUID).mean() > 0.5:
            column = replace(self, prefix="00000000-0000-4000-8000-", width=12)
        else:
            label = words_of(self.name).replace(" ", "-") or "id"
            column = replace(self, prefix=f"{label}-")
        if not self.storage.holds_text:
            column = replace(column, storage=self.storage.changed_to("string"))

        pattern = f"(?i)^{column.prefix}(?P<number>[0-9]{{1,100}}){column.suffix}$"
        (taken,) = pc.extract_regex(texts, pattern).flatten()
        numbers = [int(text) for text in taken.drop_null().to_pylist()]
        if numbers:
            column = replace(column, start=_round_above(max(numbers)))
        return column

    @property
    def needs_parts(self) -> bool:
        """Other numbers and UUIDs look like the real ones already, but a postcode must keep its length."""
        return self.kind == "postcode" or not (self.is_numeric or self.width)

    def believable(self, cells: Cells, stand_ins: StandIns) -> Self:
        """The column with stand-ins that look like these cells, if they have a pattern."""
        texts, _ = cells.tally(self._present(cells))
        parts, suffix = stand_ins.parts(self.kind, texts.to_pylist())
        if not parts:
            return self
        return replace(self, parts=parts, prefix="", suffix=suffix)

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
    def count_of_starts(self) -> int:
        """How many different stand-ins a job may begin at. Plain numbers always count up from the first."""
        combinations = math.prod(map(len, self.parts))
        return min(max(combinations // 2, 1), 2**40)

    def _present(self, cells: Cells) -> np.ndarray:
        if self.is_numeric:
            return cells.present
        return cells.present_words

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
            is_unique = self.kind in ("key", "category")
            return strings(spell(self.parts, number, is_unique) + self.suffix for number in numbers)
        if self.stop is not None and self.start + max(numbers, default=0) >= self.stop:
            raise InputError(
                f"The column '{self.name}' is stored as {self.storage.arrow}, which has room for only "
                f"{self.stop - self.start:,} new identifiers. Ask for fewer rows, or train with a wider type."
            )
        return strings(f"{self.prefix}{self.start + number:0{self.width}}{self.suffix}" for number in numbers)

    def _typed(self, cells: Cells) -> Array:
        if pa.types.is_integer(self.storage.type):
            return Numerals(cells, thousands=".,").as_integers(self.storage.type)
        return from_text(only(cells.texts, self._present(cells)), self.storage.type)

    def _respelt(self, cells: Cells) -> Self:
        theirs = Identifier.of(cells)
        limits = integer_range(theirs.storage.type)
        numbers_fit = theirs.is_numeric and self.is_numeric and (limits is None or limits.high > self.start)
        storage = theirs.storage
        if not numbers_fit and not storage.holds_text:
            storage = cells.storage.changed_to("string", cells.storage.declared)
        column = replace(self, gap=theirs.gap, storage=storage)

        # The stand-ins must differ from this table's identifiers too.
        if self.stop is None:
            may_collide = theirs.stop is None and theirs.prefix == self.prefix and theirs.suffix == self.suffix
        else:
            may_collide = numbers_fit
        if may_collide and theirs.start > self.start:
            return replace(column, start=theirs.start, stop=theirs.stop)
        return column


def _integers(cells: Cells) -> list[int] | None:
    """The numbers that the texts spell, if every one is an integer."""
    numerals = Numerals(cells, thousands=".,")
    if not cells.present.any() or not numerals.all_fit or numerals.symbol or numerals.strays.any():
        return None
    exact = numerals.integers()
    if exact is not None:
        return [integer for integer in exact if integer is not None]
    values = numerals.values[cells.present]
    if (values % 1).any():
        return None
    return [int(value) for value in values]


def _widened(storage: StoredType) -> StoredType:
    """A narrow type may have no room for as many stand-ins as the table has rows."""
    if storage.type.bit_width == 64:
        return storage
    dtype = "Int64" if storage.pandas else ""
    return replace(storage, arrow="int64", pandas=dtype)


def _round_above(number: int) -> int:
    """A round number gives away no cell."""
    unit = 10 ** max(len(str(number)) - 1, 1)
    return max(number, 0) // unit * unit + unit


def _largest_integer(storage: StoredType) -> int | None:
    """The largest integer that a storage holds exactly. Text has none."""
    limits = integer_range(storage.type)
    if limits:
        return limits.high
    if pa.types.is_decimal(storage.type):
        return 10 ** (storage.type.precision - storage.type.scale) - 1
    return MAX_EXACT_BY_FLOAT.get(storage.arrow)


def _free_range(numbers: list[int], storage: StoredType) -> FreeRange:
    """The numbers above all these if the storage has room there, and otherwise the widest stretch between them."""
    start = _round_above(max(numbers))
    largest = _largest_integer(storage)
    if not largest:
        return FreeRange(start, None)
    if largest - start >= min(MIN_ROOM_ABOVE, largest // 2):
        return FreeRange(start, largest + 1)

    edges = [0, *sorted(number for number in numbers if 0 < number <= largest), largest + 1]
    low, high = max(itertools.pairwise(edges), key=lambda pair: pair[1] - pair[0])
    unit = 10 ** max(len(str(high - low)) - 2, 0)  # round ends give away no cell
    return FreeRange(low // unit * unit + unit, max(high // unit * unit, low + 1))
