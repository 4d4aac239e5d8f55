"""Quotes, short rows and large files."""

import numpy as np
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io import delimited, limits
from sigmaspace.tables.io.writing import write_sheets


def cells(sheet):
    return [list(row) for row in zip(*(sheet.cells(name).raw.to_pylist() for name in sheet.names), strict=True)]


def test_short_rows_and_quoted_cells(read):
    sheet = read('a,b,c\n1,"two\nlines","say ""hi"""\n2,5" nail\n3\n')
    assert cells(sheet) == [["1", "two\nlines", 'say "hi"'], ["2", '5" nail', ""], ["3", "", ""]]
    assert cells(read('a, b\n1, "x, y"\n2, z\n')) == [["1", "x, y"], ["2", "z"]]


@pytest.mark.parametrize(
    "faults", [{10: '10,"open,1'}, {10: '10,"open,1', 500: '500,"again,1'}, {10: '10,"open,1', 20: '20,shut",1'}]
)
def test_a_broken_quote_is_named_by_its_line(read, faults):
    with pytest.raises(InputError, match=r"Line 12 .* opens a quote"):
        read("\n".join(["a,b,c", *(faults.get(row, f"{row},x,1") for row in range(1000))]))


def test_the_size_of_a_file_is_limited(read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BYTES", 5)
    with pytest.raises(InputError, match="past the limit"):
        read("a,b\n1,2\n")


def test_short_rows_count_as_the_cells_that_they_open_to(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 10_000)
    with pytest.raises(InputError, match="past the limit of 10,000 cells"):
        read(",".join(f"c{place}" for place in range(200)) + "\n" + "1,2\n" * 100, header=True)


def test_repeated_cells_take_less_memory_than_their_file_and_read_the_same(read, tmp_path):
    rows = [f"{row % 7},5;{'ab'[row % 2]};{row % 11 or ''}" for row in range(70_000)]
    text = "\n".join(["a;b;c", *rows, ""])
    sheet = read(text + "Total;;1\n")
    assert sum(field.cells.nbytes for field in sheet.fields) < len(text)
    np.testing.assert_array_equal(sheet.column("a"), np.arange(70_000) % 7 + 0.5)
    write_sheets([sheet], tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_text() == text
    values = (schema := Schema.infer(sheet)).values(sheet)[[0, 69_999]]
    filled = schema.fill(sheet, np.nan_to_num(values, nan=4), np.isnan(values), np.array([0, 69_999]))
    assert cells(filled) == [["0,5", "a", "4"], ["6,5", "b", "6"]]


def test_quoted_cells_may_be_padded_on_both_sides(read):
    sheet = read('"a" , "b"\n1 , "x, y" \n2 , "say ""hi"" , twice"\n')
    assert sheet.column("b").tolist() == ["x, y", 'say "hi" , twice']


def test_a_cell_may_be_long(read):
    assert cells(read(f'a,b\n1,"{"x" * 200_000}"\n2,y\n'))[0] == ["1", "x" * 200_000]


def test_a_row_may_be_longer_than_all_in_earlier_batches(read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BATCH_ROWS", 2)
    assert read("a,b,c\n1,2\n3,5\n4,4\n8,1,x\n", header=True).column("c").tolist() == ["", "", "", "x"]


def test_comments_are_left_out_and_a_cell_may_start_with_their_sign(read):
    assert cells(read("colour,n\nred,1\n# checked\n#0f0,2\n")) == [["red", "1"], ["#0f0", "2"]]
