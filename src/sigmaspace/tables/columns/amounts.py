"""Columns of amounts, which have a unit or a qualifier."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from sigmaspace.tables.columns.measures import Measures
from sigmaspace.tables.columns.numerals import precision
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.columns.units import CONVERTIBLE, Unit
from sigmaspace.tables.io.arrow import Array, only, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.storage import Storage

#: A unit's spelling, its size, and the most and the fewest decimal places that are written with it.
Spelling = tuple[str, float, int | None, int]
#: A column picks its units by size if this share of its cells do.
MIN_SHARE_BY_SIZE = 0.9


@dataclass(frozen=True)
class Amount(Quantity):
    """Values are in the first of `units`, less any multiplier. <5 is one step below 5, and >5 one step above it.

    Attributes:
        dimension: what the units measure.
        units: from the smallest. A value is written in the largest that it reaches, as are 500 g and 1.2 kg.
        qualifier: what comes before every number.
        exceptions: values that are written in a way of their own, such as <0.5, 10+ and 1 year.
    """

    dimension: str = ""
    units: tuple[Spelling, ...] = (("", 1.0, 0, 0),)
    qualifier: str = ""
    exceptions: tuple[tuple[float, str], ...] = ()

    @classmethod
    def of_measures(cls, measures: Measures) -> Self:
        cells = measures.cells
        cells.refuse(measures.present & ~measures.fits, "which is not an amount", "Correct it, or leave it empty.")
        dimension = next(iter(measures.dimensions), "")
        units = _spellings(measures, dimension)
        base = _base(dimension, units)
        sizes = {unit.size for unit in measures.units.values() if unit.dimension == dimension}
        numbers = measures.in_unit(base, allows_bare=sizes == {base.size})
        is_converted = [size for _, size, _, _ in units] != [base.size]
        qualifiers = set(measures.qualifiers[measures.fits])
        column = cls(
            cells.name,
            "amount",
            cells.gap(cells.present),
            replace(cells.storage, categories=None) if cells.storage.holds_text else Storage(),
            places=precision(numbers)[0] if is_converted else units[0][2],
            style=measures.numerals.style(),
            dimension=dimension,
            units=units,
            qualifier=qualifiers.pop() if len(qualifiers) == 1 else "",
        )
        return replace(column, exceptions=column._exceptions(measures))

    def _exceptions(self, measures: Measures) -> tuple[tuple[float, str], ...]:
        """The values whose commonest text is qualified or singular, and is not what would be written anyway."""
        cells, values = measures.cells, self._values(measures)
        special = measures.fits & (measures.qualified | (measures.numerals.values == 1))
        chosen = np.isin(values, values[special])
        texts, counts = cells.tally(chosen)
        places = dict(zip(cells.texts.filter(chosen).to_pylist(), np.flatnonzero(chosen).tolist(), strict=True))
        rarest_first = sorted(zip(counts.tolist(), texts.to_pylist(), strict=True))
        commonest = {float(values[places[text]]): text for _, text in rarest_first}
        usual = self.spell(np.array(list(commonest)))
        return tuple(
            (value, text)
            for (value, text), written in sorted(zip(commonest.items(), usual, strict=True))
            if special[places[text]] and text != written
        )

    def __str__(self) -> str:
        example = 12.5 * self.units[0][1] / _base(self.dimension, self.units).size
        usual = replace(self, exceptions=()).spell(np.array([example]))
        return f"amount, as {' or '.join(usual + [text for _, text in self.exceptions[:2]])}"

    @property
    def is_numeric(self) -> bool:
        return False

    def _measures(self, cells: Cells) -> Measures:
        return Measures(cells, mark=self.style.mark, counts_millions=self.dimension != "length")

    def _values(self, measures: Measures) -> np.ndarray:
        """The value of each text."""
        values = measures.in_unit(_base(self.dimension, self.units), allows_bare=len(self.units) == 1)
        if self.places is None:
            return values
        shifts = np.where(measures.qualifiers == self.qualifier, 0, measures.directions * self.step)
        is_as_written = (values == measures.numerals.values) & (shifts == 0)
        return np.where(is_as_written, values, (values + shifts).round(self.places))

    def read(self, cells: Cells) -> np.ndarray:
        return cells.spread(self._values(self._measures(cells)))

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        if self.places is not None:
            values = values.round(self.places)
        scales = np.array([size for _, size, _, _ in self.units]) / _base(self.dimension, self.units).size
        chosen = np.searchsorted(scales[1:], np.abs(values), side="right")
        texts = np.empty(len(values), object)
        for index, (suffix, _, places, least) in enumerate(self.units):
            style = replace(self.style, suffix=suffix, least=least)
            number = Quantity(self.name, "decimal", places=places, style=style)
            texts[chosen == index] = number.spell(values[chosen == index] / scales[index])
        texts = self.qualifier + texts
        for value, text in self.exceptions:
            texts[values == value] = text
        return strings(texts.tolist())

    def _typed(self, cells: Cells) -> Array:
        return only(cells.texts, cells.present).cast(self.storage.type)

    def _respelt(self, cells: Cells) -> Any:
        """A table that has bare numbers here gets bare numbers."""
        measures = self._measures(cells)
        if not any(measures.units) and not measures.qualified.any() and self.dimension:
            plain = {one.name: getattr(self, one.name) for one in fields(Quantity)}
            return replace(Quantity(**plain), type="decimal", storage=Storage("double"))._respelt(cells)
        storage = replace(cells.storage, categories=None)
        if not storage.holds_text:
            storage = Storage("string", True, label=storage.label)
        return replace(self, gap=self.gap if cells.present.all() else cells.gap(cells.present), storage=storage)


def _base(dimension: str, units: tuple[Spelling, ...]) -> Unit:
    return Unit(dimension, units[0][1] if dimension in CONVERTIBLE else 1.0)


def _spellings(measures: Measures, dimension: str) -> tuple[Spelling, ...]:
    """The units to write: all of them if the data picks them by size, and otherwise the commonest."""
    spellings: dict[float, list[str]] = {}
    for spelling, unit in measures.units.items():
        if unit.dimension == dimension:
            spellings.setdefault(unit.size, []).append(spelling)
    if _are_picked_by_size(measures, spellings):
        return tuple(_spelling(measures, size, spellings[size]) for size in sorted(spellings))
    size = next(iter(spellings))
    suffix, _, places, least = _spelling(measures, size, spellings[size])
    if places is not None:
        places = _places_after_converting(measures.in_unit(Unit(dimension, size), allows_bare=True), places)
    return ((suffix, size, places, least),)


def _places_after_converting(numbers: np.ndarray, places: int) -> int:
    """250 g is exactly 0.25 kg. Pounds never come out exactly, and keep two digits at the least."""
    exact, _ = precision(numbers)
    if exact is not None and exact <= places + 3:
        return max(exact, places)
    smallest = np.nanmin(np.abs(numbers[numbers != 0]))
    return max(places, 1 - int(np.floor(np.log10(smallest))))


def _are_picked_by_size(measures: Measures, spellings: dict[float, list[str]]) -> bool:
    sizes = sorted(spellings)
    agreeing = 0
    for index, size in enumerate(sizes):
        reached = np.searchsorted(sizes[1:], np.abs(measures.numerals.values) * size, side="right")
        agreeing += measures.rows(measures.having(spellings[size]) & (reached == index))
    return agreeing >= MIN_SHARE_BY_SIZE * measures.rows(measures.fits)


def _spelling(measures: Measures, size: float, spellings: list[str]) -> Spelling:
    own = measures.having(spellings)
    suffix = spellings[0] if all("+" in one for one in measures.units) else spellings[0].replace("+", "")
    written = [len(digits.partition(".")[2]) for digits in measures.numerals.digits.filter(own).to_pylist() if digits]
    places, _ = precision(measures.numerals.values[own])
    least = min(written, default=0)
    return suffix, size, None if places is None else max(places, least), least
