import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet

MOMENTS = [dt.datetime(2024, 1, 31, 10, 0, 1, 500_000), None, dt.datetime(2024, 7, 1, 23, 59)]
TYPED = pa.table(
    {
        "small": pa.array([1, None, -3], pa.int32()),
        "huge": pa.array([2**63 + 5, None, 2**63 + 9], pa.uint64()),
        "single": pa.array([0.1, None, 1 / 3], pa.float32()),
        "flag": [True, None, False],
        "kind": ["=a", None, "b c"],
        "rank": pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.int32()), ["low", "high"], ordered=True),
        "price": pa.array([Decimal("1.50"), None, Decimal("20.05")], pa.decimal128(6, 2)),
        "day": [dt.date(2024, 1, 31), None, dt.date(1850, 2, 3)],
        "clock": [dt.time(1, 2, 3), None, dt.time(23, 0)],
        "stamp": pa.array(MOMENTS, pa.timestamp("ms")),
        "zoned": pa.array(MOMENTS, pa.timestamp("ns", "Europe/Paris")),
        "wait": pa.array([dt.timedelta(seconds=90), None, dt.timedelta(hours=30)], pa.duration("us")),
    }
)


def learnt(source):
    sheet = read_sheet(source)
    schema = Schema.from_description(Schema.infer(sheet).describe())
    return schema, schema.values(sheet)


def test_samples_stay_within_their_storage():
    schema, _ = learnt(TYPED.select(["small", "price"]))
    assert schema.sheet(np.full((1, 2), 1e12)).frame("polars").rows() == [(2**31 - 1, Decimal("9999.99"))]


def test_a_duration_can_be_given_as_one():
    assert Schema.infer(read_sheet(TYPED)).parse("wait", pd.Timedelta(minutes=2)) == 120
