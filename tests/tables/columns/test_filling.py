"""Sampled cells take the spelling and the types of the table that they fill."""

import datetime as dt

import numpy as np
import pandas as pd
from tables.sheets import learnt, mixed_frame, saved

from sigmaspace.tables.columns.filling import with_natural_types
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.writing import write_sheets


def test_the_columns_of_a_text_file_get_natural_types(tmp_path):
    path = saved(tmp_path, "a,b,c,d,e,f\n1,$1.50,yes,31/01/2024,007,x\n?,$2.00,no,,010,\n")
    schema, values = learnt(path)
    for sheet in (schema.sheet(values), with_natural_types(read_sheet(path))):
        assert sheet.frame("polars").rows() == [
            (1, 1.5, True, dt.date(2024, 1, 31), "007", "x"),
            (None, 2.0, False, None, "010", None),
        ]
        assert list(map(str, sheet.frame("pandas").dtypes))[:3] == ["Int64", "float64", "bool"]


def test_known_cells_come_back_character_for_character(tmp_path):
    schema, _ = learnt(saved(tmp_path, "big,zip,x,ok\n1700636961687321455,02139,0.25,TRUE\n1,10001,2,FALSE\n"))
    rows = ["big;zip;x;ok;note", '1700636961687321455;02139;-1,5e-05;no;"a;b"', ";;;;", "01;10001;?;no; =1+1 ", ""]
    sheet = read_sheet(saved(tmp_path, "\r\n".join(rows)), keep_empty_rows=True)
    values = schema.values(sheet)
    write_sheets([schema.fill(sheet, np.tile([1, 0, 1234.5, 1], (3, 1)), np.isnan(values))], tmp_path / "out.csv")
    rows[2:4] = "1700636961687321455;02139;1234,5;yes;", "01;10001;1234,5;no; =1+1 "
    assert (tmp_path / "out.csv").read_bytes().decode() == "\r\n".join(rows)


def test_rows_are_repeated_and_absent_columns_added(tmp_path):
    schema, _ = learnt(saved(tmp_path, "id,a,b\n1,1.5,x\n2,2.5,y\n"))
    sheet = read_sheet(saved(tmp_path, ",A\nr,1\ns,\nt,3\n"))
    values, sampled = np.array([[0, 7.5, 0], [0, 8.5, 1], [0, 9, 0], [0, 9, 1]]), np.ones((4, 3), bool)
    sampled[2:, 1] = False
    filled = schema.fill(sheet, values, sampled, np.array([1, 1, 2, 2]), first_serial=2)
    write_sheets([filled], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == [",A,id,b", "s,7.5,12,x", "s,8.5,13,y", "t,3,14,x", "t,3,15,y"]
    frame = filled.frame("pandas")
    assert (frame.index.tolist(), frame["A"].tolist()) == (list("sstt"), [7.5, 8.5, 3, 3])


def test_a_filled_dataframe_keeps_its_index_and_types():
    frame = mixed_frame().set_axis(["p", "q", "r"])
    schema, values = learnt(frame)
    frame["lists"] = [[1], [2, 3], []]
    filled = schema.fill(read_sheet(frame), values[[0, 0, 0]], np.isnan(values)).frame("pandas")
    expected = frame.iloc[[0, 0, 2]].set_axis(frame.index)
    for name in (1, "flag", "grade", "lists"):
        expected[name] = frame[name]
    pd.testing.assert_frame_equal(filled, expected)


def test_an_empty_column_of_a_dataframe_takes_the_type_of_the_model():
    schema, _ = learnt(pd.DataFrame({"a": [1.5, 2.5], "b": ["x", "y"]}))
    sheet = read_sheet(pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": np.nan}))
    filled = schema.fill(sheet, np.array([[0, 0], [2.5, 1]]), np.isnan(schema.values(sheet)))
    assert filled.frame("pandas").to_dict("list") == {"a": [1, 2.5], "b": ["x", "y"]}


def test_a_batch_is_read_as_its_whole_file_is(tmp_path):
    schema, values = learnt(path := saved(tmp_path, "a\tb\n1.234\t1\n2,5\t2\n", "in.tsv"))
    filled = schema.fill(read_sheet(path), values[:1], np.zeros((1, 2), bool), rows=np.array([0]))
    write_sheets([filled], tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_bytes() == b"a\tb\n1.234\t1\n"
    assert filled.frame("polars").rows() == [(1234, 1)]
