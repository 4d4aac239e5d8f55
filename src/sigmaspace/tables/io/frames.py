"""Between Arrow and the DataFrames of pandas and Polars."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sigmaspace.errors import InputError, require_extra
from sigmaspace.tables.io.arrow import Array, Table, is_text, joined, pa, strings
from sigmaspace.tables.io.storage import Storage

#: The dtypes that a model's file may ask for, beside those that Arrow gives by itself.
DTYPES = {"object", "str", "string", "boolean", "Float32", "Float64"} | {
    f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)
}


def columns_of_pandas(frame: Any) -> Iterator[tuple[str, Array, Storage]]:
    for label, series in frame.items():
        series = series.sparse.to_dense() if str(series.dtype).startswith("Sparse") else series
        try:
            array = _without_views(pa.array(series, from_pandas=True))
            if isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
                raise TypeError  # periods and intervals are better known by their text
            storage = Storage.of(array, str(series.dtype), int(label) if isinstance(label, int | np.integer) else None)
        except (pa.ArrowException, OverflowError, TypeError):  # objects of several types, or integers of any size
            array = strings([None if gap else str(cell) for cell, gap in zip(series, series.isna(), strict=True)])
            storage = Storage()
        yield " ".join(map(str, label)) if isinstance(label, tuple) else str(label), array, storage


def columns_of_arrow(table: Table) -> Iterator[tuple[str, Array, Storage]]:
    """A table that pandas wrote says which columns are its index, and what the dtypes were."""
    written = table.schema.pandas_metadata or {}
    dtypes = {column.get("field_name"): column.get("numpy_type") for column in written.get("columns", ())}
    for name, array in zip(table.column_names, table.columns, strict=True):
        array = _without_views(array)
        array = joined(array) if pa.types.is_dictionary(array.type) else array
        dtype = dtypes[name] if dtypes.get(name) in DTYPES - {"object"} else ""
        yield "" if name.startswith("__index_level_") else name, array, Storage.of(array, dtype)


def _without_views(array: Array) -> Array:
    """Most of Arrow's functions take no string views."""
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        return array.cast(pa.dictionary(array.type.index_type, pa.large_string(), array.type.ordered))
    return array


def pandas_metadata(names: Sequence[str], storages: Sequence[Storage]) -> dict[str, str]:
    """What pandas needs in a Parquet file to restore its index and its nullable dtypes."""
    index = [name for name in names if name.startswith("__index_level_")]
    columns = [
        {"name": None if name in index else name, "field_name": name, "pandas_type": "object", "metadata": None}
        | {"numpy_type": storage.pandas if storage.pandas in DTYPES else "object"}
        for name, storage in zip(names, storages, strict=True)
        if name in index or storage.pandas in DTYPES
    ]
    return {"pandas": json.dumps({"index_columns": index, "column_indexes": [], "columns": columns})} if columns else {}


def to_frame(table: Table, storages: Sequence[Storage], library: str, index: Any = None) -> Any:
    if library == "pandas":
        return _to_pandas(table, storages, index)
    if library != "polars":
        raise InputError(f"A DataFrame comes from 'pandas' or 'polars', and not from '{library}'.")
    polars = require_extra("polars", "polars")
    frame = polars.from_arrow(table)
    ranked = [(name, one) for name, one in zip(frame.columns, storages, strict=True) if one.ranked and one.holds_text]
    return frame.cast({name: polars.Enum(one.categories) for name, one in ranked if one.categories is not None})


def _to_pandas(table: Table, storages: Sequence[Storage], index: Any) -> Any:
    pandas = require_extra("pandas", "tables")
    columns = {}
    for name, array, storage in zip(table.column_names, table.columns, storages, strict=True):
        series = _series(pandas, array, storage)
        if name:
            columns[name if storage.label is None else storage.label] = series
        elif index is None:
            index = pandas.Index(series.array)
    frame = pandas.DataFrame(columns)
    return frame if index is None else frame.set_axis(index)


def _series(pandas: Any, array: Array, storage: Storage) -> Any:
    dtype = storage.pandas
    if dtype.endswith("[pyarrow]"):
        return array.to_pandas(types_mapper=pandas.ArrowDtype)
    if dtype == "object":
        return pandas.Series(array.to_pylist(), dtype=object)
    if dtype not in DTYPES and array.null_count and not is_text(array.type):  # NumPy's integers have no gaps
        dtype = {"bool": "boolean"}.get(str(array.type), str(array.type).replace("uint", "UInt").replace("int", "Int"))
    if dtype in DTYPES - {"str"}:  # by way of floats, long integers would be rounded
        with suppress(TypeError, ValueError):
            return array.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(dtype))
    return array.to_pandas()
