"""Small sheets of every type of column, and the schemas that are inferred from them."""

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


def mixed_frame():
    frame = TYPED.drop_columns(["small", "huge", "flag"]).to_pandas()
    frame[0], frame[1] = pd.array([2**60 + 1, None, 2**60 + 3], "Int64"), np.array([1, 2, 3], np.uint8)
    frame["flag"], frame["maybe"] = [True, False, True], pd.array([True, None, False], "boolean")
    frame["word"], frame["loose"] = pd.array(["a", None, "b"], "string"), pd.Series(["a", None, "b"], dtype=object)
    frame["grade"], frame["backed"] = pd.Categorical([3, 1, 3], [3, 2, 1]), pd.array([1, None, 2], "int16[pyarrow]")
    return frame


def saved(folder, text, name="in.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def sheet_of(folder, texts, name="v", separator="\t"):
    lines = [f"n{separator}{name}", *(f'{row % 2}{separator}"{text}"' for row, text in enumerate(texts))]
    (folder / "t.csv").write_text("\n".join(lines), "utf-8")
    return read_sheet(folder / "t.csv", header=True)


def learnt(source):
    sheet = read_sheet(source)
    schema = Schema.from_description(Schema.infer(sheet).describe())
    return schema, schema.values(sheet)
