"""When spaces separate cells, and which mark does."""

import pytest

from sigmaspace.errors import InputError


def cells(sheet):
    return [list(row) for row in zip(*(sheet.cells(name).raw.to_pylist() for name in sheet.names), strict=True)]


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


def test_a_gap_between_spaces_never_shifts_a_cell(read):
    assert cells(read("a b c\n1  3\n 5 6\n7 8 9\n")) == [["1", "", "3"], ["", "5", "6"], ["7", "8", "9"]]
    with pytest.raises(InputError, match=r"Row 3 .* has 2 of the 3 cells"):
        read(" a   b  c\n 1  20  3\n 4      6\n 7  80  9\n")


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("891,50 €;608\n70,50 €;389\n540,50 €;568\n", ["891,50 €", "608"]),
        ("62,13;red\n4,03;green\n8,78;red\n", ["62,13", "red"]),
        ("price\tweight\n$5,134.50\t40,23\n$92,990.50\t56,75\n", ["$5,134.50", "40,23"]),
        ("Report of May, 2024\n\nname\tn\nRay, Ann\t1\nLee, Bob\t2\n", ["Ray, Ann", "1"]),
    ],
)
def test_a_comma_in_every_row_gives_way_to_another_mark(read, text, first_row):
    assert cells(read(text))[0] == first_row
