import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.io.reading import read_sheet

NAMES, VALUES = ["Größe", "count"], [[1.5, 2], [-1234.25, 30], [0.5, 4]]


def table(tmp_path, text, **options):
    (path := tmp_path / "table.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        "Größe,count\n1.5,2\n-1234.25,30\n0.5,4",
        "\ufeffGröße;count\r\n1,5;2\r\n\r\n;\r\n-1.234,25;30\r\n0,5;4\r\n",
        "Measured in May, by the lab\n\nGröße\tcount\n1.5\t2\n\u22121234.25\t30\n.5\t4\n",
        'PilotEstimate,,\n,,\nGröße , count,\n1.5, 2,\n"-1,234.25",30,\n5e-1,4,\n',
        ",Größe,count\n0,1.5,2.0\n1,-1234.25,30.0\n2,0.5,4.0\n",
        "sep=;\nGro\u0308ße;count\n1,5;2\n-1 234,25;30\n0,5;4\n",
        '"Größe","count"\r"1,5","2"\r"-1234,25","30"\r"0,5","4"\r',
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text):
    data = table(tmp_path, text)
    assert (data.names, data.examples.tolist(), data.whole) == (NAMES, VALUES, [False, True])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,four\n5,6\n", "row 3 of the column 'b' holds 'four'"),
        ("a,b\n1,2\n\n,4\n5,6\n", "row 4 of the column 'a' is empty"),
        ("a,b\n1,2\n3,inf\n", "row 3 of the column 'b' holds 'inf'"),
        ("a;b\n1,234;2\n3,456;4\n", "may be a fraction or a number of thousands"),
        ("a,b\n1,5,2\n3,4\n5,6\n", "Row 2 .* column 3, which has no name"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\nleft,right\n1,2\n", "both look like its header"),
        ("a,b\n", "a header and no rows"),
        ("\n\n", "is empty"),
        pytest.param(",".join(["1"] * 5000), "limit of 4,096 columns", id="wide"),
    ],
)
def test_an_unclear_table_is_refused_with_the_reason(tmp_path, text, message):
    with pytest.raises(ss.InputError, match=message):
        table(tmp_path, text)


def test_named_columns_leave_text_out(tmp_path):
    data = table(tmp_path, "id,Height,age\nx1,1.5,20\nx2,1.75,30\n", columns=["age", "height"])
    assert data.examples.tolist() == [[20, 1.5], [30, 1.75]]
    assert data.names == ["age", "Height"]


@pytest.mark.parametrize(("text", "columns"), [("a,b\n1,2", "aa"), ("a,b\n1,2", "aA"), ("1,2\n3,4", "aa")])
def test_a_column_cannot_be_named_twice(tmp_path, text, columns):
    with pytest.raises(ss.InputError, match="'a' is named more than once"):
        table(tmp_path, text, columns=list(columns))


def test_columns_that_differ_only_in_case_can_both_be_named(tmp_path):
    assert table(tmp_path, "a,A\n1,2", columns=["A", "a"]).examples.tolist() == [[2, 1]]


@given(st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 2), min_size=1, max_size=5), st.sampled_from([",.", ";,", "\t."]))
def test_every_number_survives_either_spelling(tmp_path_factory, rows, marks):
    lines = [marks[0].join(repr(value).replace(".", marks[1]) for value in row) for row in [(0.5, 0.25), *rows]]
    (path := tmp_path_factory.mktemp("table") / "t.csv").write_text("\n".join([f"a{marks[0]}b", *lines]))
    assert np.array_equal(read_sheet(path).numbers().values[1:], rows)


def test_samples_keep_the_names_and_the_integers_of_their_table(tmp_path, run):
    lines = [f"{1.5 + index / 64};{index % 4}".replace(".", ",") for index in range(32)]
    (tmp_path / "people.csv").write_text("\n".join(["Größe;=children", *lines]), "utf-8")
    run("train", tmp_path / "people.csv", "--out", tmp_path / "run", "--steps", 3)
    run("sample", tmp_path / "run", "--out", tmp_path / "s.csv", "-n", 64)
    header, *rows = csv.reader((tmp_path / "s.csv").read_text("utf-8").splitlines())
    assert header == ["Größe", "'=children"]
    assert {row[1] for row in rows} == set("0123")
    assert read_dataset(tmp_path / "s.csv").names == ["Größe", "=children"]
