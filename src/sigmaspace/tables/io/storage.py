"""A column's type in Parquet, Excel and DataFrames, and the conversions between such types and text."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.tables.io.arrow import Array, DataType, is_text, joined, only, pa, pc, strings, to_numpy

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class StoredType:
    """The type in which a column is stored, in a form that JSON can hold.

    Attributes:
        arrow: the name of the Arrow type of the values.
        declared: whether the source gave that type. A text file gives none, so its columns get a natural one.
        pandas: the dtype, if the source was a pandas DataFrame.
        label: the column's label there, if that was an integer.
        categories: the categories of a categorical dtype, in their order.
        ranked: whether that dtype is an ordered one.
        indices: the Arrow type of its codes.
    """

    arrow: str = "string"
    declared: bool = False
    pandas: str = ""
    label: int | None = None
    categories: tuple[str, ...] | None = None
    ranked: bool = False
    indices: str = "int32"

    @classmethod
    def of(cls, array: Array, pandas: str = "", label: int | None = None) -> Self:
        if not pa.types.is_dictionary(array.type):
            return cls(_name_of(array.type), declared=True, pandas=pandas, label=label)
        categories = as_text(joined(array).dictionary).drop_null().to_pylist()
        return cls(
            _name_of(array.type.value_type),
            declared=True,
            pandas=pandas,
            label=label,
            categories=tuple(categories),
            ranked=bool(array.type.ordered),
            indices=str(array.type.index_type),
        )

    @property
    def type(self) -> DataType:
        """The Arrow type that `arrow` names. Arrow parses only the names that have no parameters."""
        zoned = re.fullmatch(r"timestamp\[(\w+), tz=(.+)]", self.arrow)
        if zoned:
            return pa.timestamp(*zoned.groups())
        decimal = re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", self.arrow)
        if decimal:
            constructor, precision, scale = decimal.groups()
            return getattr(pa, constructor)(int(precision), int(scale))
        return pa.type_for_alias(self.arrow)

    @property
    def holds_text(self) -> bool:
        return self.arrow in ("string", "large_string")

    def without_categories(self) -> Self:
        return replace(self, categories=None)

    def changed_to(self, arrow: str, declared: bool = True) -> "StoredType":
        """Another type for the same column, which keeps only its label."""
        return StoredType(arrow, declared, label=self.label)

    def pack(self, array: Array) -> Array:
        """Values of `type` as the column holds them, which differs only for a categorical dtype."""
        if self.categories is None:
            return array
        texts = as_text(array)
        categories = strings(self.categories)
        exact = pc.index_in(texts, categories)
        tidied = pc.index_in(texts, strings(map(tidy, self.categories)))
        indices = pc.coalesce(exact, tidied).cast(self.indices)
        return pa.DictionaryArray.from_arrays(indices, from_text(categories, self.type), ordered=self.ranked)


class StoredCells(NamedTuple):
    """A column's cells, and the type that they are stored in."""

    array: Array
    storage: StoredType


class IntegerRange(NamedTuple):
    low: int
    high: int


def is_simple(type: DataType) -> bool:
    """Whether each cell is one number, time or text, as opposed to a list, a record or bytes."""
    if pa.types.is_dictionary(type):
        type = type.value_type
    is_primitive = pa.types.is_primitive(type) and not pa.types.is_interval(type)
    return is_primitive or is_text(type) or pa.types.is_decimal(type) or pa.types.is_null(type)


def _name_of(type: DataType) -> str:
    if is_simple(type) and not pa.types.is_string_view(type):
        return str(type)
    return "string"


def unpacked(array: Array) -> Array:
    """The array without any dictionary encoding."""
    if pa.types.is_dictionary(array.type):
        return array.cast(array.type.value_type)
    return array


def as_text(array: Array) -> Array:
    """Cells of any type as text that loses nothing. A duration is in seconds, and a gap is null."""
    array = unpacked(array)
    if not is_simple(array.type):
        return only(strings(map(str, array.to_pylist())), to_numpy(array.is_valid()))
    if pa.types.is_duration(array.type):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, TICKS_PER_SECOND[array.type.unit]).cast(pa.string())
    if pa.types.is_float16(array.type):
        numbers = to_numpy(array)
        return only(strings(map(str, numbers)), ~np.isnan(numbers))
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), pa.scalar(None, array.type), array)
    texts = array.cast(pa.string())
    if pa.types.is_temporal(array.type):  # a fraction of only zeros is dropped
        return pc.replace_substring_regex(texts, r"\.0+($|[-+Z])", r"\1")
    return texts


def from_text(texts: Array, type: DataType) -> Array:
    """The inverse of `as_text`."""
    if pa.types.is_duration(type):
        ticks = pc.round(pc.multiply(texts.cast(pa.float64()), TICKS_PER_SECOND[type.unit]))
        return ticks.cast(pa.int64(), safe=False).cast(type)
    if pa.types.is_time(type):
        timestamps = pc.binary_join_element_wise("1970-01-01", texts, " ")
        return timestamps.cast(pa.timestamp(type.unit)).cast(type)
    if pa.types.is_date(type):
        return texts.cast(pa.date32()).cast(type)
    return texts.cast(type)


def integer_type(low: int, high: int) -> str:
    """The name of the usual type that holds every integer from `low` to `high` exactly."""
    if low >= -(2**63) and high < 2**63:
        return "int64"
    if low >= 0 and high < 2**64:
        return "uint64"
    if max(-low, high) < 10**37:
        return "decimal128(38, 0)"
    return "string"


def integer_range(type: DataType) -> IntegerRange | None:
    """The lowest and the highest value of an integer type, or None for another type."""
    if not pa.types.is_integer(type):
        return None
    count = 2**type.bit_width
    if pa.types.is_signed_integer(type):
        return IntegerRange(-count // 2, count // 2 - 1)
    return IntegerRange(0, count - 1)
