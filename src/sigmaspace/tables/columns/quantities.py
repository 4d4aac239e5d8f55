"""Columns of integers, decimals and money."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.numerals import EXACT, Numerals, Style, precision
from sigmaspace.tables.io.arrow import Array, only, pa, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.storage import Storage, from_text, integer_range, integer_type

NARROW = {"float": "float32", "halffloat": "float16"}


@dataclass(frozen=True)
class Quantity(Column):
    """Values are the numbers themselves, less `origin`.

    Attributes:
        places: the most decimal places, or None for full precision.
        digits: the most significant digits, if they are limited.
        origin: what is subtracted from integers that are too large for float64.
        thousands: the marks that group thousands, in a file that could be read either way.
    """

    places: int | None = 0
    digits: int | None = None
    origin: int = 0
    thousands: str = ""
    style: Style = field(default_factory=Style)

    @classmethod
    def of(cls, numerals: Numerals, type: str | None = None) -> Self:
        cells, style, values = numerals.cells, numerals.style(), numerals.values
        places, digits = precision(values)
        if style.scientific and places != 0:
            digits = style.least + 1 if style.least < 15 else digits
        elif style.least and places is not None and (style.symbol or style.least > 1 or type == "decimal"):
            places = max(places, style.least) if style.least < 10 else places
        if type == "integer":
            cells.refuse(
                values % 1 > 0, "which is not an integer", f"Correct it, or pass --type '{cells.name}=decimal'."
            )
            places = 0
        elif type == "decimal" and places == 0:
            places = 2
        natural, origin = "double" if places != 0 or style.least else "int64", 0
        if places == 0 and np.nanmax(np.abs(values)) >= EXACT:
            if integers := [integer for integer in numerals.integers() or () if integer is not None]:
                natural, origin = integer_type(min(integers), max(integers)), _origin(min(integers), max(integers))
            elif type != "integer":
                natural, places = "double", None
        thousands = ".," if places == 0 else style.group
        if not style.symbol:
            style = Style(least=style.least, scientific=style.scientific)
            style = Style() if style.scientific and places == 0 else style
        type = "money" if style.symbol else type or ("integer" if places == 0 else "decimal")
        storage = replace(cells.storage, categories=None) if cells.storage.declared else Storage(natural)
        if pa.types.is_decimal(storage.type) and (places is None or places > storage.type.scale):
            places = storage.type.scale
        elif places != 0 and pa.types.is_integer(storage.type):
            storage = Storage("double", True, label=storage.label)
        return cls(cells.name, type, cells.gap(cells.present), storage, (), places, digits, origin, thousands, style)

    def __str__(self) -> str:
        if self.style.symbol:
            return f"money, as {self.spell(np.array([12.5 if self.style.symbol == '%' else 1234.5]))[0]}"
        if self.places == 0:
            return self.type
        if self.digits:
            return f"{self.type}, {self.digits} significant digits"
        places = "full precision" if self.places is None else f"{self.places} place{'s' * (self.places > 1)}"
        return f"{self.type}, {places}"

    @property
    def step(self) -> float:
        return 0.0 if self.places is None else float(f"1e-{self.places}")

    @property
    def is_numeric(self) -> bool:
        return not self.style.symbol and not self.storage.arrow.startswith("duration")

    def _numerals(self, cells: Cells) -> Numerals:
        numerals = Numerals(cells, self.thousands)
        cells.refuse(numerals.strays, "which is not a number", "Put a number there, or leave it empty.")
        return numerals

    def read(self, cells: Cells) -> np.ndarray:
        numerals = self._numerals(cells)
        if self.origin and (integers := numerals.integers()):
            return cells.spread(np.array([np.nan if one is None else float(one - self.origin) for one in integers]))
        return cells.spread(numerals.values - float(self.origin))

    def parse(self, value: object) -> float:
        number = super().parse(value)
        if self.type == "integer" and number % 1 > 0:
            raise InputError(f"The column '{self.name}' holds integers, and {value} is not one. Round it.")
        return number

    def parse_bound(self, value: object) -> float:
        return super().parse(value)

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        style, type = self.style, self.storage.type
        if pa.types.is_decimal(type) and not self.origin:
            most = 10.0 ** (type.precision - type.scale)
            most -= max(self.step, most * 1e-15)
            values = values.clip(-most, most)
        elif self.storage.arrow in NARROW:
            values = values.clip(-(most := float(np.finfo(NARROW[self.storage.arrow]).max)), most)
        if self.places == 0 and not style.scientific:
            integers = [int(value) + self.origin for value in values.round().tolist()]
            if limits := integer_range(type):
                integers = np.array(integers, object).clip(*limits).tolist()
            zeros = "." + "0" * style.least if style.least else ""
            texts = [f"{integer}{zeros}" for integer in integers]
        else:
            texts = self._decimals(values + float(self.origin))
        is_plain = replace(style, least=0, scientific="") == Style()
        return strings(texts if is_plain else map(style.dress, texts))

    def _decimals(self, values: np.ndarray) -> list[str]:
        style, places = self.style, self.places
        numbers = values.tolist()
        if self.digits:
            numbers = [float(f"{number:.{self.digits}g}") for number in numbers]
        if places is not None:
            numbers = [round(number, places) + 0.0 for number in numbers]  # adding zero removes the sign of -0.0
        if style.scientific:
            return [f"{number:.{style.least}{style.scientific}}" for number in numbers]
        if places is None:
            return [str(number) for number in np.array(numbers, NARROW.get(self.storage.arrow, "float64"))]
        # A float's own digits past the fifteenth are noise, so its shortest spelling is padded with zeros.
        texts = [f"{Decimal(repr(number)):.{max(places, style.least)}f}" for number in numbers]
        if (spare := places - style.least) > 0:
            return [(text[:-spare] + text[-spare:].rstrip("0")).removesuffix(".") for text in texts]
        return texts

    def _typed(self, cells: Cells) -> Array:
        numerals, type = self._numerals(cells), self.storage.type
        if not pa.types.is_integer(type):
            return from_text(only(numerals.digits, cells.present), type)
        return numerals.as_integers(type)

    def _respelt(self, cells: Cells) -> Self:
        numerals = self._numerals(cells)
        theirs = Quantity.of(numerals)
        storage, places = theirs.storage, self.places
        if pa.types.is_decimal(storage.type) and (places is None or places > storage.type.scale):
            places = storage.type.scale
        elif pa.types.is_integer(storage.type) and (places != 0 or (self.origin and not storage.declared)):
            storage = Storage("double" if places != 0 else self.storage.arrow, storage.declared, label=storage.label)
        style, gap = numerals.style(), theirs.gap if not cells.present.all() else self.gap
        if style.scientific:  # a few cells with exponents say nothing of the precision
            style = replace(style, scientific=self.style.scientific, least=self.style.least)
        thousands = style.group if style.group or style.mark == "," else self.thousands
        return replace(self, gap=gap, storage=storage, places=places, style=style, thousands=thousands)

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        if self.places == 0 or (self.places is None and not self.digits):
            return (values.round() if self.places == 0 else values) + float(self.origin)
        return super().to_numbers(values)

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        return super().from_numbers(numbers) if self.origin else numbers


def _origin(least: int, most: int) -> int:
    """A round number below the least, so that it gives away no cell. It is 0 where no origin makes all exact."""
    unit = 10 ** max(len(str(most - least)) - 1, 6)
    origin = least // unit * unit
    return origin if most - origin < EXACT else 0
