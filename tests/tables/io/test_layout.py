"""A row of units is left out."""

import pytest


@pytest.mark.parametrize("units", [["", "kg", "cm"], ["-", "(g/mol)", "[a.u.]"], ["", "$", "-"], ["-", "-", "-"]])
def test_a_row_of_units_is_named_and_left_out(read_rows, units):
    sheet = read_rows([["kind", "a", "b"], units, ["x", 1, 2], ["y", 3, 5]])
    assert (sheet.names, len(sheet), sheet.notes) == (["kind", "a", "b"], 2, ["row 2 holds units, and is left out"])


@pytest.mark.parametrize("first", [["m", "NA", "NA"], ["m", "", ""], ["m", "-", 4], ["m", "-", "-"]])
def test_a_first_row_of_gaps_holds_no_units(read_rows, first):
    assert len(read_rows([["sex", "a", "b"], first, ["f", 1, 2], ["m", 3, 5]])) == 3
