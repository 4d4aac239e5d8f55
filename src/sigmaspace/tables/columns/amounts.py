"""Columns of amounts, which have a unit or a qualifier."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.precision import precision_of
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.io.arrow import Array, only, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.parsing.measures import Measures
from sigmaspace.tables.io.parsing.units import CONVERTIBLE, Unit
from sigmaspace.tables.io.storage import StoredType

#: A column picks its units by size if this share of its cells do.
MIN_SHARE_BY_SIZE = 0.9


class WrittenUnit(NamedTuple):
    """A unit, and how its numbers are written: with from `min_places` to `places` decimals, and then `suffix`."""

    suffix: str = ""
    size: float = 1.0
    places: int | None = 0
    min_places: int = 0


@dataclass(frozen=True)
class Amount(Quantity):
    """Values are in the first of `units`, less any multiplier. <5 is one step below 5, and >5 one step above it.

    Attributes:
        dimension: what the units measure.
        units: from the smallest. A value is written in the largest that it reaches, as are 500 g and 1.2 kg.
        qualifier: what comes before every number.
        exceptions: values that are written in a way of their own, such as <0.5, 10+ and 1 year, each with its text.
    """

    dimension: str = ""
    units: tuple[WrittenUnit, ...] = (WrittenUnit(),)
    qualifier: str = ""
    exceptions: tuple[tuple[float, str], ...] = ()

    @classmethod
    def of_measures(cls, measures: Measures) -> Self:
        cells = measures.cells
        cells.refuse(measures.present & ~measures.fits, "which is not an amount", "Correct it, or leave it empty.")
        dimension = next(iter(measures.dimensions), "")
        units = _written_units(measures, dimension)
        base = _base_unit(dimension, units)

        sizes = {unit.size for unit in measures.units.values() if unit.dimension == dimension}
        numbers = measures.in_unit(base, allows_bare=sizes == {base.size})
        is_converted = [unit.size for unit in units] != [base.size]
        if is_converted:
            places = precision_of(numbers).places
        else:
            places = units[0].places

        qualifiers = set(measures.qualifiers[measures.fits])
        shared_qualifier = qualifiers.pop() if len(qualifiers) == 1 else ""
        if cells.storage.holds_text:
            storage = cells.storage.without_categories()
        else:
            storage = StoredType()
        column = cls(
            cells.name,
            "amount",
            cells.usual_gap(cells.present),
            storage,
            places=places,
            style=measures.numerals.style(),
            dimension=dimension,
            units=units,
            qualifier=shared_qualifier,
        )
        return replace(column, exceptions=column._find_exceptions(measures))

    def _find_exceptions(self, measures: Measures) -> tuple[tuple[float, str], ...]:
        """The values whose commonest text is qualified or singular, and is not what would be written anyway."""
        cells = measures.cells
        values = self._values(measures)
        is_special = measures.fits & (measures.qualified | (measures.numerals.values == 1))
        is_candidate = np.isin(values, values[is_special])
        candidates = cells.texts.filter(is_candidate).to_pylist()
        index_of = dict(zip(candidates, np.flatnonzero(is_candidate).tolist(), strict=True))

        texts, counts = cells.tally(is_candidate)
        rarest_first = sorted(zip(counts.tolist(), texts.to_pylist(), strict=True))
        commonest_texts = {float(values[index_of[text]]): text for _, text in rarest_first}

        usual_texts = self.spell(np.array(list(commonest_texts)))
        exceptions = [
            (value, text)
            for (value, text), usual in zip(commonest_texts.items(), usual_texts, strict=True)
            if is_special[index_of[text]] and text != usual
        ]
        return tuple(sorted(exceptions))

    def __str__(self) -> str:
        example = 12.5 * self.units[0].size / self._base.size
        examples = replace(self, exceptions=()).spell(np.array([example]))
        examples += [text for _, text in self.exceptions[:2]]
        return f"amount, as {' or '.join(examples)}"

    @property
    def is_numeric(self) -> bool:
        return False

    @property
    def _base(self) -> Unit:
        return _base_unit(self.dimension, self.units)

    def _measures(self, cells: Cells) -> Measures:
        return Measures(cells, mark=self.style.mark, counts_millions=self.dimension != "length")

    def _values(self, measures: Measures) -> np.ndarray:
        """The value of each text."""
        values = measures.in_unit(self._base, allows_bare=len(self.units) == 1)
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
        scales = np.array([unit.size for unit in self.units]) / self._base.size
        reached = np.searchsorted(scales[1:], np.abs(values), side="right")
        texts = np.empty(len(values), object)
        for index, unit in enumerate(self.units):
            style = replace(self.style, suffix=unit.suffix, least=unit.min_places)
            in_unit = Quantity(self.name, "decimal", places=unit.places, style=style)
            texts[reached == index] = in_unit.spell(values[reached == index] / scales[index])
        texts = self.qualifier + texts
        for value, text in self.exceptions:
            texts[values == value] = text
        return strings(texts.tolist())

    def _typed(self, cells: Cells) -> Array:
        return only(cells.texts, cells.present).cast(self.storage.type)

    def _respelt(self, cells: Cells) -> Column:
        """A table that has bare numbers here gets bare numbers."""
        measures = self._measures(cells)
        if self.dimension and not measures.has_suffixes and not measures.qualified.any():
            bare = Quantity(**{field.name: getattr(self, field.name) for field in fields(Quantity)})
            return replace(bare, type="decimal", storage=StoredType("double"))._respelt(cells)
        storage = cells.storage.without_categories()
        if not storage.holds_text:
            storage = storage.changed_to("string")
        return replace(self, storage=storage)._with_gap_of(cells, cells.present)


def _base_unit(dimension: str, units: tuple[WrittenUnit, ...]) -> Unit:
    """The unit of the values. Where units do not convert, a size is only a multiplier, as in 1.2k."""
    if dimension in CONVERTIBLE:
        return Unit(dimension, units[0].size)
    return Unit(dimension)


def _written_units(measures: Measures, dimension: str) -> tuple[WrittenUnit, ...]:
    """The units to write: all of them if the data picks them by size, and otherwise the commonest."""
    suffixes_by_size: dict[float, list[str]] = {}
    for suffix, unit in measures.units.items():
        if unit.dimension == dimension:
            suffixes_by_size.setdefault(unit.size, []).append(suffix)
    if _are_picked_by_size(measures, suffixes_by_size):
        return tuple(_written_unit(measures, size, suffixes_by_size[size]) for size in sorted(suffixes_by_size))

    size = next(iter(suffixes_by_size))
    commonest = _written_unit(measures, size, suffixes_by_size[size])
    if commonest.places is not None:
        converted = measures.in_unit(Unit(dimension, size), allows_bare=True)
        commonest = commonest._replace(places=_places_after_converting(converted, commonest.places))
    return (commonest,)


def _places_after_converting(numbers: np.ndarray, places: int) -> int:
    """250 g is exactly 0.25 kg. Pounds never come out exactly, and keep at least two digits."""
    exact_places = precision_of(numbers).places
    if exact_places is not None and exact_places <= places + 3:
        return max(exact_places, places)
    smallest = np.nanmin(np.abs(numbers[numbers != 0]))
    return max(places, 1 - int(np.floor(np.log10(smallest))))


def _are_picked_by_size(measures: Measures, suffixes_by_size: dict[float, list[str]]) -> bool:
    """Whether nearly every cell is written in the largest unit that it reaches."""
    sizes = sorted(suffixes_by_size)
    agreeing = 0
    for index, size in enumerate(sizes):
        reached = np.searchsorted(sizes[1:], np.abs(measures.numerals.values) * size, side="right")
        agreeing += measures.count_rows(measures.having(suffixes_by_size[size]) & (reached == index))
    return agreeing >= MIN_SHARE_BY_SIZE * measures.count_rows(measures.fits)


def _written_unit(measures: Measures, size: float, suffixes: list[str]) -> WrittenUnit:
    """How the cells write the unit that has these suffixes, of which the first is the commonest."""
    suffix = suffixes[0]
    if not all("+" in other for other in measures.units):  # a plus that only some cells have marks an exception
        suffix = suffix.replace("+", "")

    in_unit = measures.having(suffixes)
    numbers = measures.numerals.digits.filter(in_unit).drop_null().to_pylist()
    min_places = min((len(number.partition(".")[2]) for number in numbers), default=0)
    places = precision_of(measures.numerals.values[in_unit]).places
    if places is not None:
        places = max(places, min_places)
    return WrittenUnit(suffix, size, places, min_places)
