"""Parquet and Arrow tables keep their values, and are measured before they are opened."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io import limits
from sigmaspace.tables.io.reading import read_sheet


def learnt_and_written(source):
    sheet = read_sheet(source)
    schema = Schema.infer(sheet)
    return schema.sheet(schema.values(sheet)).typed()[0]


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


def test_the_times_of_spark_keep_any_year(tmp_path):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 1, 31, 13, 45)]
    for stored in (True, False):
        table = pa.table({"until": times})
        pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=stored)
        assert learnt_and_written(tmp_path / "a.parquet")["until"].to_pylist() == times


@pytest.mark.parametrize("type", [pa.decimal128(38, 18), pa.decimal256(60, 30), pa.decimal128(20, 10)])
def test_wide_decimals_gain_no_digits(type):
    prices = [Decimal(text) for text in ("2.66", "0", "-0.07", "123456789.1", "0.0000001")]
    assert learnt_and_written(pa.table({"price": pa.array(prices, type)}))["price"].to_pylist() == prices


def test_a_dictionary_of_string_views_is_a_category():
    views = pa.DictionaryArray.from_arrays([0, 1, 0, None], pa.array(["a", "b"], pa.string_view()))
    frame = pd.DataFrame({"kind": pd.array(["a", "b", "a", None], pd.ArrowDtype(pa.string_view()))})
    for table in (pa.table({"kind": views}), pa.table({"kind": pa.chunked_array([views[:1], views[1:]])}), frame):
        assert learnt_and_written(table)["kind"].to_pylist() == ["a", "b", "a", None]


def test_gigabytes_of_one_repeated_text_are_refused_without_being_opened(tmp_path, monkeypatch):
    pq.write_table(pa.table({"a": repeated("x" * 10**5, 80_000)}), tmp_path / "a.parquet", store_schema=False)
    monkeypatch.delattr(pq.ParquetFile, "read")
    with pytest.raises(InputError, match="opens to more than the limit of 2 GiB"):
        read_sheet(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["x" * 1000] * 2000, {"use_dictionary": False}),
        (["x" * 1000] * 2000, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.array(["x" * 1000] * 2000, pa.large_string()), {}),
        ([["x" * 1000] * 2000], {}),
        ([{"text": "x" * 1000}] * 2000, {}),
        (pa.array([b"x" * 1000] * 2000, pa.binary(1000)), {}),
    ],
    ids=["plain", "delta", "large", "list", "record", "fixed"],
)
def test_text_is_measured_however_it_is_stored(tmp_path, monkeypatch, cells, options):
    pq.write_table(pa.table({"a": cells}), tmp_path / "a.parquet", compression="zstd", **options)
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 3 * 10**6)
    assert len(read_sheet(tmp_path / "a.parquet")) == len(cells)
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10**6)
    with pytest.raises(InputError, match="opens to more than the limit"):
        read_sheet(tmp_path / "a.parquet")


def test_the_items_of_lists_count_as_cells(tmp_path, monkeypatch):
    pq.write_table(pa.table({"a": [[0] * 2000]}), tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    with pytest.raises(InputError, match="past the limit of 1,000 cells"):
        read_sheet(tmp_path / "a.parquet")
