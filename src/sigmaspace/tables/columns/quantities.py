"""Columns of integers, decimals and money."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.precision import Precision, precision_of
from sigmaspace.tables.io.arrow import Array, only, pa, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing.number_style import NumberStyle
from sigmaspace.tables.io.parsing.numerals import MAX_EXACT, Numerals
from sigmaspace.tables.io.storage import StoredType, from_text, integer_range, integer_type

#: NumPy's names for Arrow's narrow floats.
NARROW_FLOATS = {"float": "float32", "halffloat": "float16"}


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
    style: NumberStyle = field(default_factory=NumberStyle)

    @classmethod
    def of(cls, numerals: Numerals, type: str | None = None) -> Self:
        """The column of these numbers. `type` is the user's choice."""
        cells = numerals.cells
        style = numerals.style()
        places, digits = _written_precision(numerals, style, type)

        natural_type = "int64" if places == 0 and not style.least else "double"
        origin = 0
        if places == 0 and numerals.exceeds_float:
            integers = [integer for integer in numerals.integers() or () if integer is not None]
            if integers:
                natural_type = integer_type(min(integers), max(integers))
                origin = _origin(min(integers), max(integers))
            elif type != "integer":  # such as 1e300, which is whole only because it is large
                natural_type = "double"
                places = None

        thousands = ".," if places == 0 else style.group
        style = _style_of_samples(style, places)
        if style.symbol:
            type = "money"
        elif type is None:
            type = "integer" if places == 0 else "decimal"

        if cells.storage.declared:
            storage = cells.storage.without_categories()
        else:
            storage = StoredType(natural_type)
        if places != 0 and pa.types.is_integer(storage.type):
            storage = storage.changed_to("double")
        return cls(
            cells.name,
            type,
            cells.usual_gap(cells.present),
            storage,
            places=_places_within(storage, places),
            digits=digits,
            origin=origin,
            thousands=thousands,
            style=style,
        )

    def __str__(self) -> str:
        if self.style.symbol:
            example = 12.5 if self.style.symbol == "%" else 1234.5
            return f"money, as {self.spell(np.array([example]))[0]}"
        if self.places == 0:
            return self.type
        if self.digits:
            return f"{self.type}, {self.digits} significant digits"
        if self.places is None:
            return f"{self.type}, full precision"
        if self.places == 1:
            return f"{self.type}, 1 place"
        return f"{self.type}, {self.places} places"

    @property
    def step(self) -> float:
        if self.places is None:
            return 0.0
        return float(f"1e-{self.places}")

    @property
    def is_numeric(self) -> bool:
        return not self.style.symbol and not self.storage.arrow.startswith("duration")

    def _numerals(self, cells: Cells) -> Numerals:
        numerals = Numerals(cells, self.thousands)
        cells.refuse(numerals.strays, "which is not a number", "Put a number there, or leave it empty.")
        return numerals

    def read(self, cells: Cells) -> np.ndarray:
        numerals = self._numerals(cells)
        integers = numerals.integers() if self.origin else None
        if integers:  # the subtraction must come before the rounding to float64
            values = np.array([np.nan if integer is None else float(integer - self.origin) for integer in integers])
        else:
            values = numerals.values - float(self.origin)
        return cells.spread(values)

    def parse(self, value: object) -> float:
        number = super().parse(value)
        if self.type == "integer" and number % 1 > 0:
            raise InputError(f"The column '{self.name}' holds integers, and {value} is not one. Round it.")
        return number

    def parse_bound(self, value: object) -> float:
        return super().parse(value)

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        values = self._clipped_to_storage(values)
        if self.places == 0 and not self.style.scientific:
            texts = self._integer_texts(values)
        else:
            texts = self._decimal_texts(values + float(self.origin))
        if self.style == self.style.undecorated():
            return strings(texts)
        return strings(map(self.style.decorate, texts))

    def _clipped_to_storage(self, values: np.ndarray) -> np.ndarray:
        type = self.storage.type
        if pa.types.is_decimal(type) and not self.origin:
            too_large = 10.0 ** (type.precision - type.scale)
            largest = too_large - max(self.step, too_large * 1e-15)
        elif self.storage.arrow in NARROW_FLOATS:
            largest = float(np.finfo(NARROW_FLOATS[self.storage.arrow]).max)
        else:
            return values
        return values.clip(-largest, largest)

    def _integer_texts(self, values: np.ndarray) -> list[str]:
        integers = [int(value) + self.origin for value in values.round().tolist()]
        limits = integer_range(self.storage.type)
        if limits:
            integers = np.array(integers, object).clip(limits.low, limits.high).tolist()
        zeros = "." + "0" * self.style.least if self.style.least else ""
        return [f"{integer}{zeros}" for integer in integers]

    def _decimal_texts(self, values: np.ndarray) -> list[str]:
        places = self.places
        min_places = self.style.least
        numbers = values.tolist()
        if self.digits:
            numbers = [float(f"{number:.{self.digits}g}") for number in numbers]
        if places is not None:
            numbers = [round(number, places) + 0.0 for number in numbers]  # adding zero removes the sign of -0.0
        if self.style.scientific:
            return [f"{number:.{min_places}{self.style.scientific}}" for number in numbers]
        if places is None:
            return [str(number) for number in np.array(numbers, NARROW_FLOATS.get(self.storage.arrow, "float64"))]

        # A float's own digits past the fifteenth are noise, so its shortest spelling is padded with zeros.
        texts = [f"{Decimal(repr(number)):.{max(places, min_places)}f}" for number in numbers]
        optional = places - min_places
        if optional <= 0:
            return texts
        return [(text[:-optional] + text[-optional:].rstrip("0")).removesuffix(".") for text in texts]

    def _typed(self, cells: Cells) -> Array:
        numerals = self._numerals(cells)
        if pa.types.is_integer(self.storage.type):
            return numerals.as_integers(self.storage.type)
        return from_text(only(numerals.digits, cells.present), self.storage.type)

    def _respelt(self, cells: Cells) -> Column:
        numerals = self._numerals(cells)
        storage = Quantity.of(numerals).storage
        places = _places_within(storage, self.places)
        if pa.types.is_integer(storage.type):
            if places != 0:
                storage = storage.changed_to("double", storage.declared)
            elif self.origin and not storage.declared:
                storage = storage.changed_to(self.storage.arrow, declared=False)

        style = numerals.style()
        if style.scientific:  # a few cells with exponents say nothing of the precision
            style = replace(style, scientific=self.style.scientific, least=self.style.least)
        if style.group or style.mark == ",":
            thousands = style.group
        else:
            thousands = self.thousands
        column = replace(self, storage=storage, places=places, style=style, thousands=thousands)
        return column._with_gap_of(cells, cells.present)

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        if self.places == 0:
            return values.round() + float(self.origin)
        if self.places is None and not self.digits:
            return values + float(self.origin)
        return super().to_numbers(values)

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        if self.origin:
            return super().from_numbers(numbers)
        return numbers


def _written_precision(numerals: Numerals, style: NumberStyle, type: str | None) -> Precision:
    """The precision of the values, raised by any zeros that are always written, as in 7.50, and by the user's type."""
    places, digits = precision_of(numerals.values)
    if style.scientific and places != 0:
        if style.least < 15:
            digits = style.least + 1
    elif places is not None and style.least < 10:
        zeros_are_meant = style.symbol or style.least > 1 or type == "decimal"  # any float is written as 41.0
        if zeros_are_meant:
            places = max(places, style.least)

    if type == "integer":
        remedy = f"Correct it, or pass --type '{numerals.cells.name}=decimal'."
        numerals.cells.refuse(numerals.values % 1 > 0, "which is not an integer", remedy)
        places = 0
    elif type == "decimal" and places == 0:
        places = 2
    return Precision(places, digits)


def _style_of_samples(style: NumberStyle, places: int | None) -> NumberStyle:
    """Money keeps its whole style. Other numbers are written so that any program reads them."""
    if style.symbol:
        return style
    if style.scientific and places == 0:
        return NumberStyle()
    return style.undecorated()


def _places_within(storage: StoredType, places: int | None) -> int | None:
    """A decimal type holds only so many places."""
    if pa.types.is_decimal(storage.type) and (places is None or places > storage.type.scale):
        return storage.type.scale
    return places


def _origin(low: int, high: int) -> int:
    """A round number below `low`, so that it gives away no cell. It is 0 where no origin makes all values exact."""
    unit = 10 ** max(len(str(high - low)) - 1, 6)
    origin = low // unit * unit
    if high - origin < MAX_EXACT:
        return origin
    return 0
