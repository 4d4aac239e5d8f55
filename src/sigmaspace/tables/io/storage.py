"""A column's type in Parquet, Excel and DataFrames, in a form that JSON can hold."""

import re
from dataclasses import dataclass

import numpy as np

from sigmaspace.tables.io.arrow import Array, DataType, is_text, joined, pa, pc, strings, to_numpy
from sigmaspace.tables.io.sources import tidy

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Storage:
    """How a column is stored.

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
    def of(cls, array: Array, pandas: str = "", label: int | None = None) -> "Storage":
        if not pa.types.is_dictionary(array.type):
            return cls(_name(array.type), True, pandas, label)
        categories = tuple(as_text(joined(array).dictionary).drop_null().to_pylist())
        type = array.type
        return cls(_name(type.value_type), True, pandas, label, categories, bool(type.ordered), str(type.index_type))

    @property
    def type(self) -> DataType:
        if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)]", self.arrow):
            return pa.timestamp(*match.groups())
        if match := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", self.arrow):
            return getattr(pa, match[1])(int(match[2]), int(match[3]))
        return pa.type_for_alias(self.arrow)

    @property
    def holds_text(self) -> bool:
        return self.arrow in ("string", "large_string")

    def pack(self, array: Array) -> Array:
        """Values of `type` as the column holds them, which differs only for a categorical dtype."""
        if self.categories is None:
            return array
        texts, spellings = as_text(array), (self.categories, map(tidy, self.categories))
        indices = pc.coalesce(*(pc.index_in(texts, strings(one)) for one in spellings)).cast(self.indices)
        return pa.DictionaryArray.from_arrays(
            indices, from_text(strings(self.categories), self.type), ordered=self.ranked
        )


def is_simple(type: DataType) -> bool:
    """Whether each cell is one number, moment or text, as opposed to a list, a record or bytes."""
    type = type.value_type if pa.types.is_dictionary(type) else type
    plain = pa.types.is_primitive(type) and not pa.types.is_interval(type)
    return plain or is_text(type) or pa.types.is_decimal(type) or pa.types.is_null(type)


def _name(type: DataType) -> str:
    return str(type) if is_simple(type) and not pa.types.is_string_view(type) else "string"


def unpacked(array: Array) -> Array:
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def as_text(array: Array) -> Array:
    """Cells of any type as text that loses nothing. A duration is in seconds, and a gap is null."""
    array = unpacked(array)
    if not is_simple(array.type):
        return strings([None if cell is None else str(cell) for cell in array.to_pylist()])
    if pa.types.is_duration(array.type):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, PER_SECOND[array.type.unit]).cast(pa.string())
    if pa.types.is_float16(array.type):
        return strings([None if np.isnan(cell) else str(cell) for cell in to_numpy(array)])
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), pa.scalar(None, array.type), array)
    texts = array.cast(pa.string())
    if pa.types.is_temporal(array.type):
        return pc.replace_substring_regex(texts, r"\.0+($|[-+Z])", r"\1")
    return texts


def from_text(texts: Array, type: DataType) -> Array:
    """The inverse of `as_text`."""
    if pa.types.is_duration(type):
        ticks = pc.round(pc.multiply(texts.cast(pa.float64()), PER_SECOND[type.unit]))
        return ticks.cast(pa.int64(), safe=False).cast(type)
    if pa.types.is_time(type):
        moments = pc.binary_join_element_wise("1970-01-01", texts, " ")
        return moments.cast(pa.timestamp(type.unit)).cast(type)
    if pa.types.is_date(type):
        return texts.cast(pa.date32()).cast(type)
    return texts.cast(type)


def integer_type(least: int, most: int) -> str:
    """The usual type that holds these integers exactly."""
    if least >= -(2**63) and most < 2**63:
        return "int64"
    if least >= 0 and most < 2**64:
        return "uint64"
    return "decimal128(38, 0)" if max(-least, most) < 10**37 else "string"


def integer_range(type: DataType) -> tuple[int, int] | None:
    if not pa.types.is_integer(type):
        return None
    least = -(2 ** (type.bit_width - 1)) if pa.types.is_signed_integer(type) else 0
    return least, least + 2**type.bit_width - 1
