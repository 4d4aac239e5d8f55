"""A file gives the same table however it was saved, or an error that says why not."""

import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables.sheets import saved

import sigmaspace as ss
from sigmaspace.errors import InputError
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.io.reading import read_sheet

ROWS = [[71, 155, 2], [64, 170, 0], [80, 181, 1]]
NAMES, VALUES = ["Größe", "count"], [[1.5, 2], [-1234.25, 30], [0.5, 4]]


def cells(sheet):
    return [list(row) for row in zip(*(sheet.cells(name).raw.to_pylist() for name in sheet.names), strict=True)]


def table(tmp_path, text, **options):
    (path := tmp_path / "table.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(path, **options)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("71 155 2\n64 170 0\n80 181 1\n", "x0 x1 x2"),
        ("a b c\r\n71 155 2\r\n64 170 0\r\n80 181 1", "a b c"),
        ("   a    b  c\n  71  155  2\n  64  170  0 \n\n  80  181  1\n", "a b c"),
        ("# a b c\n7.1e+01 1.55e+02 2.0e+00\n6.4e+01 1.7e+02 0.0e+00\n8.0e+01 1.81e+02 1.0e+00\n# end\n", "a b c"),
        ("# Measured in May, by the lab\n71 155 2\n64 170 0\n80 181 1\n", "x0 x1 x2"),
        ("# made today\n# a,b,c\n71,155,2\n64,170,0\n80,181,1\n", "a b c"),
        ("71,0 155,0 2\n64,0 170,0 0\n80,0 181,0 1\n", "x0 x1 x2"),
        (",0,1,2\n0,71,155,2\n1,64,170,0\n2,80,181,1\n", "0 1 2"),
        ("0,1,2\n71,155,2\n64,170,0\n80,181,1\n", "0 1 2"),
        ('"a" "b" "c"\n"1" 71 155 2\n"2" 64 170 0\n"5" 80 181 1\n', "a b c"),
        ('"a","b","c"\n"Al",71,155,2\n"Bo",64,170,0\n"Cy",80,181,1\n', "a b c"),
        ("Site,North\nDay,Monday\n\na,b,c\n71,155,2\n,,\n64,170,0\n80,181,1\nSource: the lab\n", "a b c"),
        ("Report,2024\na,b,c\n71,155,2\n64,170,0\n80,181,1\n", "a b c"),
        ("a|b|c\n71|155|2\n64|170|0\n80|181|1\n", "a b c"),
    ],
)
@pytest.mark.parametrize("name", ["table.csv", "table.TXT"])
def test_numbers_are_read_however_they_were_saved(read, text, names, name):
    numbers = read(text, name).numbers()
    assert (numbers.values.tolist(), numbers.names, numbers.whole) == (ROWS, names.split(), [True] * 3)


def test_an_error_names_the_line_of_the_file(read):
    with pytest.raises(InputError, match="row 8 of the column 'a' holds 'x'"):
        read('Title\n\na,b\n1,"two\nlines"\n\n,\nx,c\n3,d\n4,e\n').numbers(["a"])


def test_a_row_of_separators_is_kept_on_request(read):
    text = "a,b\n,\n1,2\n\n,\n3,4\n"
    assert cells(read(text)) == [["1", "2"], ["3", "4"]]
    assert cells(read(text, keep_empty_rows=True)) == [["", ""], ["1", "2"], ["", ""], ["3", "4"]]


def test_a_model_names_the_columns_of_a_file_with_no_header(read):
    assert read("1,2\n3,4\n", known_names=["a", "b"]).names == ["a", "b"]
    assert read(",2\n,4\n", known_names=["a", "b"]).names == ["a", "b"]
    assert read("1,2\n3,4\n", known_names=["a", "b", "c"]).names == ["x0", "x1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\0\n", "null bytes"),
        (bytes(range(256)), "--encoding"),
        (b"", "is empty"),
        (b",,\n,,\n", "is empty"),
    ],
    ids=range(4),
)
def test_a_file_that_holds_no_table_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@given(st.text('ab1.,;"# \t\n\r-$/:', max_size=40), st.sampled_from([None, True, False]))
def test_any_text_is_read_or_refused(tmp_path_factory, text, header):
    (path := tmp_path_factory.mktemp("any") / "t.csv").write_bytes(text.encode())
    try:
        assert len(read_sheet(path, header=header)) > 0
    except InputError as error:
        assert re.search(r"t\.csv", str(error))


@pytest.mark.slow
def test_a_large_file_takes_a_few_times_its_size_and_importing_takes_no_library(tmp_path):
    lines = [",".join(f"{value:.6f}" for value in row) for row in np.random.default_rng(0).normal(size=(5000, 10))]
    (path := tmp_path / "large.csv").write_text("\n".join(lines * 20))
    script = """
import sys, tracemalloc
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.io.reading import read_sheet
assert not is_table(1) and not {"pyarrow", "pandas", "polars"} & set(sys.modules)
import pyarrow as pa
pa.array([1])
from sigmaspace.files.text import decode
decode(b"a")  # this loads the models of encodings, whose size is fixed
tracemalloc.start()
sheet = read_sheet(sys.argv[1])
assert Schema.infer(sheet).values(sheet).shape == (100_000, 10)
print(tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().max_memory())
"""
    peak = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout
    assert int(peak) < 5 * path.stat().st_size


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


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.ods", "a.parquet"])
def test_a_damaged_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read as"):
        read_sheet(saved(tmp_path, "a,b\n1,2\n", name))
