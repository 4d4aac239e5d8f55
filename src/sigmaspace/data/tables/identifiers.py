"""Columns that identify someone or something. Their cells are never kept, and samples get new ones."""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sigmaspace.data.tables.arrow import Array, matches, only, pa, pc, strings
from sigmaspace.data.tables.cells import Cells, named
from sigmaspace.data.tables.column import Column
from sigmaspace.data.tables.numerals import Numerals
from sigmaspace.data.tables.storage import Storage, from_text, integer_range, integer_type
from sigmaspace.errors import InputError

EMAIL = r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}"
UUID = r"\{?[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\}?"
OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
HEXTET = "[0-9a-fA-F]{1,4}"
#: Texts that identify however often they repeat.
PERSONAL = "|".join(
    [
        f"(?:[^@]*<)?{EMAIL}>?",
        UUID,
        r"\+[0-9]{10,14}|\+[0-9]{1,3}[ .-]?\(?[0-9]{1,4}\)?(?:[ -][0-9]{2,8}){1,4}",  # telephone numbers
        r"(?:(?:00|\+)?1[ .-])?(?:\([0-9]{3}\) ?|[0-9]{3}[ .-])[0-9]{3}[ .-][0-9]{4}(?: ?x[0-9]+)?",
        r"\(?0[0-9]{2,4}\)?[ /-][0-9]{3,8}(?:[ -][0-9]{3,4})?|0[0-9](?:[ .][0-9]{2}){4}",
        r"[0-9]{3}-[0-9]{2}-[0-9]{4}|[0-9]{4}(?:[ -][0-9]{4}){3}",  # social security and card numbers
        r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?",  # IBAN
        rf"{OCTET}(?:\.{OCTET}){{3}}",
        f"(?:{HEXTET}:){{7}}{HEXTET}|(?:{HEXTET}:){{1,6}}(?::{HEXTET}){{1,6}}",  # IPv6
        "[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}|[0-9]*[a-f][0-9a-f]{23,}",  # hardware addresses and digests
    ]
)
PEOPLE = (
    "customer|client|user|patient|person|employee|member|student|passenger|subject|participant|account|contact|owner"
)
#: These are matched against the words of a column's name.
KEY_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid|identifier)|id .*|unnamed 0|ticket|serial"
    rf"|({PEOPLE}|order|invoice|ticket|serial|row|record|case|transaction|booking|card|policy)"
    r" ?(id|no|nr|num|number|key)"
)
PRIVATE_NAME = re.compile(
    rf"(.* )?(({PEOPLE}) ?(id|no|nr|number|name)|(first|last|full|given|family|middle|maiden|sur|fore|nick) ?name"
    r"|e ?mail( address)?|(tele)?phone( no| number)?|mobile( number)?|ssn|passport( no| number)?|iban|street address"
    r"|tel|fax|mrn|credit card|bank account|(card|cc|acct|nhs|licen[cs]e|social security|insurance) ?(no|num|number))"
)
#: Under these, texts of several words are people or their homes.
PERSON_NAME = re.compile(
    "name|customer|client|patient|employee|student|contact|owner|doctor|physician|author|manager|(.* )?address|street"
)
LABEL_NAME = re.compile(rf"(.* )?(name|address|key|url)|{PEOPLE}|{PERSON_NAME.pattern}")


def words_of(name: str) -> str:
    """PassengerId and passenger_id are both "passenger id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def are_cards(texts: Array) -> bool:
    """Whether these distinct texts are too many to have a card's length and Luhn's check digit by chance."""
    if len(texts) < 5 or not matches(texts := texts[:100], "[1-9][0-9]{12,18}").all():
        return False
    doubled = str.maketrans("0123456789", "0246813579")
    sums = [sum(map(int, text[::-2] + text[-2::-2].translate(doubled))) for text in texts.to_pylist()]
    return bool((np.array(sums) % 10 == 0).mean() > 0.9)


@dataclass(frozen=True)
class Identifier(Column):
    """A new identifier is a serial number between `prefix` and `suffix`.

    Attributes:
        start, stop: a range of numbers in which the training data has none. It has no end if `stop` is None.
        width: the digits that zeros pad the number to.
    """

    levels: tuple[str, ...] = ("present",)
    prefix: str = ""
    suffix: str = ""
    width: int = 0
    start: int = 1
    stop: int | None = None

    @classmethod
    def of(cls, cells: Cells) -> Self:
        numbers = _integers(cells)
        present = named(cells) if numbers is None else cells.present
        texts, storage = cells.texts.filter(present), replace(cells.storage, categories=None)
        column = cls(cells.name, "identifier", cells.gap(present), storage)
        if numbers is not None:
            width = len(texts[0].as_py()) if matches(texts, "0[0-9]+").any() else 0
            if not storage.declared and not width:
                storage = Storage(integer_type(min(numbers), max(numbers)))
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

    def __str__(self) -> str:
        return "identifier, replaced by new ones"

    @property
    def is_numeric(self) -> bool:
        return not self.prefix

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
        if self.stop is not None and len(serials) and self.start + int(serials[-1]) >= self.stop:
            raise InputError(
                f"The column '{self.name}' is stored as {self.storage.arrow}, which has room for only "
                f"{self.stop - self.start:,} new identifiers. Ask for fewer rows, or train with a wider type."
            )
        return strings(f"{self.prefix}{self.start + serial:0{self.width}}{self.suffix}" for serial in serials.tolist())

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
