import numpy as np
import pytest

import sigmaspace as ss
from sigmaspace.errors import InputError
from sigmaspace.reading.dataset import read_dataset


def table(tmp_path, text, **options):
    (path := tmp_path / "table.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(path, **options)


def test_uneven_groups_are_never_one_number(read):
    with pytest.raises(InputError, match="row 2 of the column 'b' holds '71 155 2'"):
        read("a,b\n1,71 155 2\n2,5\n").numbers()


@pytest.mark.parametrize("gap", ["", "?", "NA", "N/A", "null", "#N/A", "NaN", "None", "-"])
def test_gaps_are_read_in_any_spelling(read, gap):
    values = read(f"a,b\n{gap},2\n3,{gap}\n5,6\n").numbers(missing=True).values
    np.testing.assert_array_equal(values, [[np.nan, 2], [3, np.nan], [5, 6]])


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
