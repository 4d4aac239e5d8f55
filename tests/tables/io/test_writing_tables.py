import datetime as dt
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS
from sigmaspace.tables.io.writing import require_room, write_sheets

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


def saved(folder, text, name="in.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def mixed_frame():
    frame = TYPED.drop_columns(["small", "huge", "flag"]).to_pandas()
    frame[0], frame[1] = pd.array([2**60 + 1, None, 2**60 + 3], "Int64"), np.array([1, 2, 3], np.uint8)
    frame["flag"], frame["maybe"] = [True, False, True], pd.array([True, None, False], "boolean")
    frame["word"], frame["loose"] = pd.array(["a", None, "b"], "string"), pd.Series(["a", None, "b"], dtype=object)
    frame["grade"], frame["backed"] = pd.Categorical([3, 1, 3], [3, 2, 1]), pd.array([1, None, 2], "int16[pyarrow]")
    return frame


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


def test_dataframes_come_back_with_the_same_types():
    schema, values = learnt(frame := mixed_frame())
    pd.testing.assert_frame_equal(schema.sheet(values).frame("pandas"), frame)
    frame = pl.from_arrow(TYPED).with_columns(pl.col("rank").cast(pl.Enum(["low", "high"])))
    frame = frame.with_columns(sort=pl.col("kind").cast(pl.Categorical))
    schema, values = learnt(frame)
    assert (back := schema.sheet(values).frame("polars")).schema == frame.schema and back.equals(frame)
    assert (read_sheet(frame).library, read_sheet(TYPED).library) == ("polars", None)


def test_the_columns_of_a_text_file_get_natural_types(tmp_path):
    path = saved(tmp_path, "a,b,c,d,e,f\n1,$1.50,yes,31/01/2024,007,x\n?,$2.00,no,,010,\n")
    schema, values = learnt(path)
    for sheet in (schema.sheet(values), read_sheet(path)):
        assert sheet.frame("polars").rows() == [
            (1, 1.5, True, dt.date(2024, 1, 31), "007", "x"),
            (None, 2.0, False, None, "010", None),
        ]
        assert list(map(str, sheet.frame("pandas").dtypes))[:3] == ["Int64", "float64", "bool"]


def test_new_identifiers_fit_their_storage():
    schema, _ = learnt(pa.table({"id": pa.array([1, 2, 127], pa.int8())}))
    assert schema.sheet(np.zeros((2, 1))).typed()[0].equals(pa.table({"id": pa.array([10, 11], pa.int8())}))
    with pytest.raises(InputError, match="room for only 110 new identifiers"):
        schema.sheet(np.zeros((200, 1)))


def test_known_cells_come_back_character_for_character(tmp_path):
    schema, _ = learnt(saved(tmp_path, "big,zip,x,ok\n1700636961687321455,02139,0.25,TRUE\n1,10001,2,FALSE\n"))
    rows = ["big;zip;x;ok;note", '1700636961687321455;02139;-1,5e-05;no;"a;b"', ";;;;", "01;10001;?;no; =1+1 ", ""]
    sheet = read_sheet(saved(tmp_path, "\r\n".join(rows)), keep_empty_rows=True)
    values = schema.values(sheet)
    write_sheets([sheet.filled(schema, np.tile([1, 0, 1234.5, 1], (3, 1)), np.isnan(values))], tmp_path / "out.csv")
    rows[2:4] = "1700636961687321455;02139;1234,5;yes;", "01;10001;1234,5;no; =1+1 "
    assert (tmp_path / "out.csv").read_bytes().decode() == "\r\n".join(rows)


def test_rows_are_repeated_and_absent_columns_added(tmp_path):
    schema, _ = learnt(saved(tmp_path, "id,a,b\n1,1.5,x\n2,2.5,y\n"))
    sheet = read_sheet(saved(tmp_path, ",A\nr,1\ns,\nt,3\n"))
    values, sampled = np.array([[0, 7.5, 0], [0, 8.5, 1], [0, 9, 0], [0, 9, 1]]), np.ones((4, 3), bool)
    sampled[2:, 1] = False
    filled = sheet.filled(schema, values, sampled, np.array([1, 1, 2, 2]), first_serial=2)
    write_sheets([filled], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == [",A,id,b", "s,7.5,12,x", "s,8.5,13,y", "t,3,14,x", "t,3,15,y"]
    frame = filled.frame("pandas")
    assert (frame.index.tolist(), frame["A"].tolist()) == (list("sstt"), [7.5, 8.5, 3, 3])


def test_a_filled_dataframe_keeps_its_index_and_types():
    frame = mixed_frame().set_axis(["p", "q", "r"])
    schema, values = learnt(frame)
    frame["lists"] = [[1], [2, 3], []]
    filled = read_sheet(frame).filled(schema, values[[0, 0, 0]], np.isnan(values)).frame("pandas")
    expected = frame.iloc[[0, 0, 2]].set_axis(frame.index)
    for name in (1, "flag", "grade", "lists"):
        expected[name] = frame[name]
    pd.testing.assert_frame_equal(filled, expected)


def test_an_empty_column_of_a_dataframe_takes_the_type_of_the_model():
    schema, _ = learnt(pd.DataFrame({"a": [1.5, 2.5], "b": ["x", "y"]}))
    sheet = read_sheet(pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": np.nan}))
    filled = sheet.filled(schema, np.array([[0, 0], [2.5, 1]]), np.isnan(schema.values(sheet)))
    assert filled.frame("pandas").to_dict("list") == {"a": [1, 2.5], "b": ["x", "y"]}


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


def test_a_workbook_with_a_cover_a_title_and_totals(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    page = book.create_sheet("Sales")
    rows = [["day", "units", "paid"], [dt.date(2024, 1, 31), 2, True], [dt.date(2024, 2, 1), "n/a", False]]
    for row in [[], ["Sales in 2024"], [], *rows, [dt.date(2024, 2, 2), 5, True], ["Total", 7]]:
        page.append([None, *row])
    book.create_sheet("Costs").append(["x"])
    book["Costs"].append([1.5])
    book.save(path := tmp_path / "book.xlsx")
    sheet = read_sheet(path)
    assert sheet.frame("polars").to_dict(as_series=False) == {
        "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 2)],
        "units": [2, None, 5],
        "paid": [True, False, True],
    }
    assert sheet.notes == [
        "the sheet 'Sales' is read, and not Sheet, Costs (name another as book.xlsx:SHEET)",
        "the text above row 4 is taken for a title, and is left out",
        "row 8 holds totals, and is left out",
    ]
    assert read_sheet(f"{path}:costs").numbers().values.tolist() == [[1.5]]
    with pytest.raises(InputError, match=r"no sheet 'x'\. Its sheets: Sheet, Sales, Costs"):
        read_sheet(f"{path}:x")


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.ods", "a.parquet"])
def test_a_damaged_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read as"):
        read_sheet(saved(tmp_path, "a,b\n1,2\n", name))


def test_excel_has_limited_room(tmp_path):
    require_room(tmp_path / "a.xlsx", 1_048_575, 3)
    require_room(tmp_path / "a.csv", 10**9, 3)
    with pytest.raises(InputError, match="at most 1,048,575 rows"):
        require_room(tmp_path / "a.XLSX", 1_048_576, 3)
    with pytest.raises(InputError, match="at most 32,767 characters"):
        write_sheets([read_sheet(pa.table({"a": ["x" * 40_000]}))], tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


def test_pandas_reads_its_own_types_back_from_parquet(tmp_path):
    mixed_frame().rename(columns=str).drop(columns="backed").to_parquet(tmp_path / "in.parquet")
    schema, values = learnt(tmp_path / "in.parquet")
    write_sheets([schema.sheet(values)], tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), pd.read_parquet(tmp_path / "in.parquet"))


def test_samples_stay_within_their_storage():
    schema, _ = learnt(TYPED.select(["small", "price"]))
    assert schema.sheet(np.full((1, 2), 1e12)).frame("polars").rows() == [(2**31 - 1, Decimal("9999.99"))]


def test_a_batch_is_read_as_its_whole_file_is(tmp_path):
    schema, values = learnt(path := saved(tmp_path, "a\tb\n1.234\t1\n2,5\t2\n", "in.tsv"))
    filled = read_sheet(path).filled(schema, values[:1], np.zeros((1, 2), bool), rows=np.array([0]))
    write_sheets([filled], tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_bytes() == b"a\tb\n1.234\t1\n"
    assert filled.frame("polars").rows() == [(1234, 1)]


def test_a_column_of_text_has_one_dtype_with_gaps_and_without(tmp_path):
    (tmp_path / "t.csv").write_text("n,kind\n1,a\n2,\n3,b\n")
    schema = Schema.infer(read_sheet(tmp_path / "t.csv"))
    whole, gapped = (schema.sheet(np.array([[1, 0], [2, kind]])).frame("pandas") for kind in (1, np.nan))
    assert whole["kind"].dtype == gapped["kind"].dtype


def test_a_duration_can_be_given_as_one():
    assert Schema.infer(read_sheet(TYPED)).parse("wait", pd.Timedelta(minutes=2)) == 120
