"""Totals are left out, and an ordinary last row is kept."""

import pytest

from sigmaspace.tables.io.reading import read_sheet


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


def test_a_total_with_a_unit_is_left_out(tmp_path):
    (tmp_path / "a.csv").write_text("item,weight\nnails,2 kg\nglue,3 kg\nTotal,5 kg\n")
    assert len(read_sheet(tmp_path / "a.csv")) == 2
