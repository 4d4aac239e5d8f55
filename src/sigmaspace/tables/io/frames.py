"""Converting between Arrow and the DataFrames of pandas and Polars."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from sigmaspace.errors import InputError, require_extra
from sigmaspace.tables.io.arrow import Array, Table, is_text, joined, only, pa, strings
from sigmaspace.tables.io.storage import StoredCells, StoredType

#: pandas and Polars are optional, so their classes cannot be named.
Frame: TypeAlias = Any
Series: TypeAlias = Any
PandasIndex: TypeAlias = Any

#: How pandas begins the name of an unnamed index in Arrow and Parquet.
INDEX_PREFIX = "__index_level_"
NULLABLE_INTEGERS = {f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)}
#: The dtypes that a model's file may ask for, beside those that Arrow gives by itself.
DTYPES = {"object", "str", "string", "boolean", "Float32", "Float64", *NULLABLE_INTEGERS}


def columns_of_pandas(frame: Frame) -> Iterator[tuple[str, StoredCells]]:
    """The name and the cells of each column."""
    for label, series in frame.items():
        if isinstance(label, tuple):
            name = " ".join(map(str, label))
        else:
            name = str(label)
        yield name, _from_series(series, label)


def _from_series(series: Series, label: object) -> StoredCells:
    if str(series.dtype).startswith("Sparse"):
        series = series.sparse.to_dense()
    integer_label = int(label) if isinstance(label, int | np.integer) else None
    # Arrow refuses objects of several types, and integers of any size. Periods and intervals are clearer as text.
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = _without_views(pa.array(series, from_pandas=True))
        value_type = getattr(array.type, "value_type", array.type)
        if not isinstance(value_type, pa.BaseExtensionType):
            return StoredCells(array, StoredType.of(array, str(series.dtype), integer_label))
    return StoredCells(only(strings(map(str, series)), series.notna().to_numpy()), StoredType())


def columns_of_arrow(table: Table) -> Iterator[tuple[str, StoredCells]]:
    """The name and the cells of each column. A table that pandas wrote also records its index and its dtypes."""
    metadata = table.schema.pandas_metadata or {}
    dtypes = {
        column.get("field_name"): column["numpy_type"]
        for column in metadata.get("columns", ())
        if column.get("numpy_type") in DTYPES - {"object"}
    }
    for name, array in zip(table.column_names, table.columns, strict=True):
        array = _without_views(array)
        if pa.types.is_dictionary(array.type):
            array = joined(array)
        cells = StoredCells(array, StoredType.of(array, dtypes.get(name, "")))
        if name.startswith(INDEX_PREFIX):
            name = ""
        yield name, cells


def _without_views(array: Array) -> Array:
    """Most of Arrow's functions take no string views."""
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        return array.cast(pa.dictionary(array.type.index_type, pa.large_string(), array.type.ordered))
    return array


def pandas_metadata(names: Sequence[str], storages: Sequence[StoredType]) -> dict[str, str]:
    """What pandas needs in a Parquet file to restore its index and its nullable dtypes."""
    index = [name for name in names if name.startswith(INDEX_PREFIX)]
    columns = []
    for name, storage in zip(names, storages, strict=True):
        if name not in index and storage.pandas not in DTYPES:
            continue
        label = None if name in index else name
        dtype = storage.pandas if storage.pandas in DTYPES else "object"
        columns.append(
            {"name": label, "field_name": name, "pandas_type": "object", "metadata": None, "numpy_type": dtype}
        )
    if not columns:
        return {}
    return {"pandas": json.dumps({"index_columns": index, "column_indexes": [], "columns": columns})}


def to_frame(table: Table, storages: Sequence[StoredType], library: str, index: PandasIndex | None = None) -> Frame:
    if library == "pandas":
        return _to_pandas(table, storages, index)
    if library == "polars":
        return _to_polars(table, storages)
    raise InputError(f"A DataFrame comes from 'pandas' or 'polars', and not from '{library}'.")


def _to_polars(table: Table, storages: Sequence[StoredType]) -> Frame:
    polars = require_extra("polars", "polars")
    frame = polars.from_arrow(table)
    enums = {
        name: polars.Enum(storage.categories)
        for name, storage in zip(frame.columns, storages, strict=True)
        if storage.categories is not None and storage.ranked and storage.holds_text
    }
    return frame.cast(enums)


def _to_pandas(table: Table, storages: Sequence[StoredType], index: PandasIndex | None) -> Frame:
    pandas = require_extra("pandas", "tables")
    columns = {}
    for name, array, storage in zip(table.column_names, table.columns, storages, strict=True):
        series = _to_series(pandas, array, storage.pandas)
        if name:
            label = name if storage.label is None else storage.label
            columns[label] = series
        elif index is None:
            index = pandas.Index(series.array)
    frame = pandas.DataFrame(columns)
    if index is None:
        return frame
    return frame.set_axis(index)


def _to_series(pandas: ModuleType, array: Array, dtype: str) -> Series:
    if dtype.endswith("[pyarrow]"):
        return array.to_pandas(types_mapper=pandas.ArrowDtype)
    if dtype == "object":
        return pandas.Series(array.to_pylist(), dtype=object)
    if dtype not in DTYPES and array.null_count and not is_text(array.type):
        dtype = _nullable_dtype(str(array.type))
    if dtype in DTYPES - {"str"}:  # by way of floats, long integers would be rounded
        with suppress(TypeError, ValueError):
            return array.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(dtype))
    return array.to_pandas()


def _nullable_dtype(arrow_name: str) -> str:
    """NumPy's booleans and integers cannot hold a gap, and pandas' own can."""
    if arrow_name == "bool":
        return "boolean"
    return arrow_name.replace("uint", "UInt").replace("int", "Int")
