import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io import delimited, sources
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.io.writing import write_sheets

SPECTRA = "".join(f"0.{11 + row},0.{47 - row},0.{23 + row % 5}\n" for row in range(12))
ROWS = [[71, 155, 2], [64, 170, 0], [80, 181, 1]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_sheet(tmp_path / name, **options)

    return read


def cells(sheet):
    return [list(row) for row in zip(*(sheet.cells(name).raw.to_pylist() for name in sheet.names), strict=True)]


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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("amount\n1 234\n567\n12 000\n", ["1 234", "567", "12 000"]),
        ("amount\n1 234\n15 678\n12 500\n", ["1 234", "15 678", "12 500"]),
        ("name\nAl Ray\nBo Lee\n", ["Al Ray", "Bo Lee"]),
        ("address\n1 Main St\n22 High St\n", ["1 Main St", "22 High St"]),
        ("start time\n2024-01-01 10:00\n2024-01-02 11:30\n", ["2024-01-01 10:00", "2024-01-02 11:30"]),
    ],
)
def test_spaces_inside_one_column_separate_nothing(read, text, expected):
    assert cells(read(text)) == [[cell] for cell in expected]


def test_uneven_groups_are_never_one_number(read):
    with pytest.raises(InputError, match="row 2 of the column 'b' holds '71 155 2'"):
        read("a,b\n1,71 155 2\n2,5\n").numbers()


def test_a_gap_between_spaces_never_shifts_a_cell(read):
    assert cells(read("a b c\n1  3\n 5 6\n7 8 9\n")) == [["1", "", "3"], ["", "5", "6"], ["7", "8", "9"]]
    with pytest.raises(InputError, match=r"Row 3 .* has 2 of the 3 cells"):
        read(" a   b  c\n 1  20  3\n 4      6\n 7  80  9\n")


def test_short_rows_and_quoted_cells(read):
    sheet = read('a,b,c\n1,"two\nlines","say ""hi"""\n2,5" nail\n3\n')
    assert cells(sheet) == [["1", "two\nlines", 'say "hi"'], ["2", '5" nail', ""], ["3", "", ""]]
    assert cells(read('a, b\n1, "x, y"\n2, z\n')) == [["1", "x, y"], ["2", "z"]]


def test_an_error_names_the_line_of_the_file(read):
    with pytest.raises(InputError, match="row 8 of the column 'a' holds 'x'"):
        read('Title\n\na,b\n1,"two\nlines"\n\n,\nx,c\n3,d\n4,e\n').numbers(["a"])


@pytest.mark.parametrize("gap", ["", "?", "NA", "N/A", "null", "#N/A", "NaN", "None", "-"])
def test_gaps_are_read_in_any_spelling(read, gap):
    values = read(f"a,b\n{gap},2\n3,{gap}\n5,6\n").numbers(missing=True).values
    np.testing.assert_array_equal(values, [[np.nan, 2], [3, np.nan], [5, 6]])


def test_a_row_of_separators_is_kept_on_request(read):
    text = "a,b\n,\n1,2\n\n,\n3,4\n"
    assert cells(read(text)) == [["1", "2"], ["3", "4"]]
    assert cells(read(text, keep_empty_rows=True)) == [["", ""], ["1", "2"], ["", ""], ["3", "4"]]


@pytest.mark.parametrize(
    "text",
    ["400,410,420\n" + SPECTRA, "400.5,413,452\n" + SPECTRA, "2019,2020,2021\n1500,2900,1800\n3100,1200,2500\n"],
)
def test_a_header_of_numbers_is_named_and_a_flag_settles_it(read, text):
    with pytest.raises(InputError, match=r"Row 1 .* --header .* --no-header"):
        read(text)
    names, count = text.split()[0].split(","), len(text.split())
    for options in ({"header": True}, {"known_names": names}):
        assert ((sheet := read(text, **options)).names, len(sheet)) == (names, count - 1)
    for options in ({"header": False}, {"known_names": ["x0", "x1", "x2"]}):
        assert ((sheet := read(text, **options)).names, len(sheet)) == (["x0", "x1", "x2"], count)


def test_numbers_above_the_index_of_pandas_are_names(read):
    assert read(",400,410\n0,0.1,0.2\n1,0.3,0.25\n").names == ["400", "410"]
    assert read(",a\n0,0.1\n1,0.3\n").names == ["a"]


def test_tables_of_only_text(read):
    rows = "red,round\nblue,square\nred,square\nblue,round\nred,round\n"
    assert read("hue,form\n" + rows).names == ["hue", "form"]
    assert read("Shapes\n\nhue,form\n" + rows).names == ["hue", "form"]
    assert len(read(rows)) == 5
    with pytest.raises(InputError, match=r"Row 1 .* is all text.* --header"):
        read("ant,bee\ncat,dog\neel,fox\n")
    assert len(read("ant,bee\ncat,dog\neel,fox\n", known_names=["p", "q"])) == 3
    assert read("bee\ndog\n", known_names=["ant", "Bee"]).names == ["bee"]


def test_a_first_row_with_gaps_among_its_numbers_is_data(read):
    assert cells(read("kind,size\nant,\nbee,NA\ncat,3\ndog,4\n"))[0] == ["ant", ""]
    assert len(read("1,A/5\n2,347\n3,PC 17\n4,113\n5,373\n")) == 5
    assert len(read("ant,?\nbee,2\ncat,3\n")) == 3


def test_a_model_names_the_columns_of_a_file_with_no_header(read):
    assert read("1,2\n3,4\n", known_names=["a", "b"]).names == ["a", "b"]
    assert read(",2\n,4\n", known_names=["a", "b"]).names == ["a", "b"]
    assert read("1,2\n3,4\n", known_names=["a", "b", "c"]).names == ["x0", "x1"]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2.5\n2,3.5\n4,1\n7,7\n",
        "k,b\nx,2\ny,3\nz,1\nTotal,6\n",
        "k,b\nx,2\ny,3\nz,1\n,6\n",
        "a,b\n1,2\n2,3\n4,1\nSum,6\n",
        "k;b\nx;1.000,10\ny;2.000,10\nz;0,50\nGesamt;3.000,70\n",
        "k,b\nx,$2.00\ny,$3.50\nz,$1.00\nAll regions,$6.50\n",
    ],
)
def test_a_closing_row_of_totals_is_named_and_left_out(read, text):
    assert (len(sheet := read(text)), sheet.notes) == (3, ["row 5 holds totals, and is left out"])


@pytest.mark.parametrize(
    "text",
    [
        "a\n1\n2\n3\n",
        "a,b\n1,10\n2,20\n3,30\n",
        "a,b\n0,0\n0,0\n0,0\n",
        "a,b\n1,0\n0,1\n1,1\n",
        "k,b\nTotal,2\npartial,3\nTotal,5\n",
        "k,b\nShell,2\nBP,3\nTotal Energies,4\n",
        "k,b\nx,2\ny,3\nz,5\n",
    ],
)
def test_an_ordinary_last_row_is_kept(read, text):
    assert (len(sheet := read(text)), sheet.notes) == (3, [])


@pytest.mark.parametrize(
    "faults", [{10: '10,"open,1'}, {10: '10,"open,1', 500: '500,"again,1'}, {10: '10,"open,1', 20: '20,shut",1'}]
)
def test_a_broken_quote_is_named_by_its_line(read, faults):
    with pytest.raises(InputError, match=r"Line 12 .* opens a quote"):
        read("\n".join(["a,b,c", *(faults.get(row, f"{row},x,1") for row in range(1000))]))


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


def test_the_size_of_a_file_is_limited(read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BYTES", 5)
    with pytest.raises(InputError, match="past the limit"):
        read("a,b\n1,2\n")


@given(st.text('ab1.,;"# \t\n\r-$/:', max_size=40), st.sampled_from([None, True, False]))
def test_any_text_is_read_or_refused(tmp_path_factory, text, header):
    (path := tmp_path_factory.mktemp("any") / "t.csv").write_bytes(text.encode())
    try:
        assert len(read_sheet(path, header=header)) > 0
    except InputError as error:
        assert re.search(r"t\.csv", str(error))


def test_what_counts_as_a_table():
    assert all(map(is_table, ["a.CSV", "a.tsv", "a.txt", "a.Parquet", "a.xlsx:My sheet", "a.ods"]))
    assert not any(map(is_table, ["a.npy", "a.csv:x", np.zeros(2), [1], None]))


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


def test_short_rows_count_as_the_cells_that_they_open_to(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_CELLS", 10_000)
    with pytest.raises(InputError, match="past the limit of 10,000 cells"):
        read(",".join(f"c{place}" for place in range(200)) + "\n" + "1,2\n" * 100, header=True)


def test_repeated_cells_take_less_memory_than_their_file_and_read_the_same(read, tmp_path):
    rows = [f"{row % 7},5;{'ab'[row % 2]};{row % 11 or ''}" for row in range(70_000)]
    text = "\n".join(["a;b;c", *rows, ""])
    sheet = read(text + "Total;;1\n")
    assert sum(one.cells.nbytes for one in sheet.fields) < len(text)
    np.testing.assert_array_equal(sheet.column("a"), np.arange(70_000) % 7 + 0.5)
    write_sheets([sheet], tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_text() == text
    values = (schema := Schema.infer(sheet)).values(sheet)[[0, 69_999]]
    filled = sheet.filled(schema, np.nan_to_num(values, nan=4), np.isnan(values), np.array([0, 69_999]))
    assert cells(filled) == [["0,5", "a", "4"], ["6,5", "b", "6"]]
