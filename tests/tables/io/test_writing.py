import csv

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables.sheets import TYPED, learnt, mixed_frame

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS
from sigmaspace.tables.io.writing import write_sheets


def test_samples_keep_the_names_and_the_integers_of_their_table(tmp_path):
    lines = [f"{1.5 + index / 64};{index % 4}".replace(".", ",") for index in range(32)]
    (tmp_path / "people.csv").write_text("\n".join(["Größe;=children", *lines]), "utf-8")
    schema, values = learnt(tmp_path / "people.csv")
    noise = np.random.default_rng(0).uniform(-0.4, 0.4, values.shape)
    write_sheets([schema.sheet(values + noise)], tmp_path / "s.csv")
    header, *rows = csv.reader((tmp_path / "s.csv").read_text("utf-8").splitlines())
    assert header == ["Größe", "'=children"]
    assert {row[1] for row in rows} == set("0123")
    assert read_sheet(tmp_path / "s.csv").names == ["Größe", "=children"]


def test_parquet_comes_back_with_the_same_types(tmp_path):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    schema, values = learnt(tmp_path / "in.parquet")
    write_sheets([schema.sheet(values[:1]), schema.sheet(values[1:])], tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert (written.schema, written.to_pylist()) == (TYPED.schema, TYPED.to_pylist())


@pytest.mark.parametrize("ending", WRITTEN_ENDINGS)
def test_every_format_holds_every_value(tmp_path, ending):
    schema, values = learnt(TYPED.append_column("n", [[1, 2, 4]]))
    write_sheets([schema.sheet(values[:2]), schema.sheet(values[2:])], out := tmp_path / f"out{ending}")
    np.testing.assert_array_equal(schema.values(read_sheet(out)), values)


def test_text_stays_text(tmp_path):
    risky, safe = ["=1+1", "@a", "-a", "+1+cmd", "'=b"], ["-1.5e-05", "+3", "-$4.00", "-", "'tis"]
    sheet = read_sheet(pa.table({"=name": risky + safe, "n": [2**60 + 1] + [1] * 9}))
    schema = Schema.infer(sheet, types={"=name": "category", "n": "code"})
    for one in (sheet, schema.sheet(schema.values(sheet))):
        write_sheets([one], tmp_path / "out.csv")
        lines = [line.split(",")[0] for line in (tmp_path / "out.csv").read_text().split()]
        assert lines == [f"'{text}" for text in ["=name", *risky]] + safe
        assert read_sheet(tmp_path / "out.csv", header=True).column("=name").tolist() == risky + safe
        write_sheets([one], tmp_path / "out.xlsx")
        page = openpyxl.load_workbook(tmp_path / "out.xlsx").active
        assert [(cell.value, cell.data_type) for cell in page["A"]] == [
            (text, "s") for text in ["=name", *risky, *safe]
        ]
        assert [page["B2"].value, page["B3"].value] == [str(2**60 + 1), 1]


def test_one_column_keeps_its_gaps_and_commas(tmp_path):
    write_sheets([read_sheet(pa.table({"name": ["a, b", None, "c; d"]}))], tmp_path / "out.csv")
    assert read_sheet(tmp_path / "out.csv", keep_empty_rows=True).column("name").tolist() == ["a, b", "", "c; d"]


def test_pandas_reads_its_own_types_back_from_parquet(tmp_path):
    mixed_frame().rename(columns=str).drop(columns="backed").to_parquet(tmp_path / "in.parquet")
    schema, values = learnt(tmp_path / "in.parquet")
    write_sheets([schema.sheet(values)], tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), pd.read_parquet(tmp_path / "in.parquet"))
