import numpy as np
import pandas as pd
import polars as pl
from tables.sheets import TYPED, learnt, mixed_frame

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet


def test_dataframes_come_back_with_the_same_types():
    schema, values = learnt(frame := mixed_frame())
    pd.testing.assert_frame_equal(schema.sheet(values).frame("pandas"), frame)
    frame = pl.from_arrow(TYPED).with_columns(pl.col("rank").cast(pl.Enum(["low", "high"])))
    frame = frame.with_columns(sort=pl.col("kind").cast(pl.Categorical))
    schema, values = learnt(frame)
    assert (back := schema.sheet(values).frame("polars")).schema == frame.schema and back.equals(frame)
    assert (read_sheet(frame).library, read_sheet(TYPED).library) == ("polars", None)


def test_a_column_of_text_has_one_dtype_with_gaps_and_without(tmp_path):
    (tmp_path / "t.csv").write_text("n,kind\n1,a\n2,\n3,b\n")
    schema = Schema.infer(read_sheet(tmp_path / "t.csv"))
    whole, gapped = (schema.sheet(np.array([[1, 0], [2, kind]])).frame("pandas") for kind in (1, np.nan))
    assert whole["kind"].dtype == gapped["kind"].dtype
