"""A header of numbers is a header, and a first row of data is data."""

import numpy as np
import openpyxl
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.io.reading import read_sheet


@pytest.fixture
def read(tmp_path):
    def read(rows, **options):
        (tmp_path / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return read_sheet(tmp_path / "a.csv", **options)

    return read


def indicator(years, count=30):
    """Title rows, a header of words and then years, many gaps, and an empty last year."""
    random = np.random.default_rng(0)
    rows = [["Data Source", "Indicators", ""], [], ["Last Updated Date", "2024-06-28", ""], []]
    rows.append(["Country Name", "Country Code", "Indicator Name", *years, ""])
    for row in range(count):
        values = [round(random.uniform(1, 8), 3) if random.random() < 0.7 else "" for _ in years[1:]]
        rows.append([f"Land {chr(65 + row)}a", f"L{chr(65 + row)}X", "Births per woman", *values, "", ""])
    return rows


@pytest.mark.parametrize("years", [range(1960, 2024), range(2023, 2018, -1), [1990, 2000, 2015, 2023], [2022, 2023]])
@pytest.mark.parametrize("count", [4, 26])
def test_words_and_then_years_are_a_header(read, years, count):
    sheet = read(indicator(years, count))
    assert sheet.names == ["Country Name", "Country Code", "Indicator Name", *map(str, years)]
    assert len(sheet) == count


def test_years_head_a_workbook_too(tmp_path):
    book = openpyxl.Workbook()
    for row in indicator(range(2015, 2024), 26):
        book.active.append([None if cell == "" else cell for cell in row])
    book.save(tmp_path / "a.xlsx")
    sheet = read_sheet(tmp_path / "a.xlsx")
    assert (sheet.names[3], len(sheet)) == ("2015", 26)


@pytest.mark.parametrize(
    "names",
    [["country", 2020], ["sample", 400, 410, 420], ["shop", "2024-01", "2024-02"], ["place", 2019, 2020, "change"]],
)
def test_words_beside_numbers_or_dates_settle_the_doubt(read, names):
    values = np.random.default_rng(0).uniform(size=(12, len(names) - 1)).round(2)
    values[3, -1] = np.nan
    assert read([names, *([f"item {row}", *rest] for row, rest in enumerate(values))]).names == list(map(str, names))


def test_years_alone_above_columns_with_gaps_are_never_learnt_as_a_row(read):
    with pytest.raises(InputError, match="--header"):
        read([[2020, 2021, 2022], *([row / 7, 1 - row / 9, ""] for row in range(12))])


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1], [1, 0], [1, 1], [0, 0]],
        [[0, 1], [1, 0.5], [2, 0.25], [3, 0.125]],
        [[0, 1], [0.1, 0.905], [0.2, 0.819], [0.3, 0.741]],
        [[0, 1, 2], [3, 1, 0], [2, 2, 4]],
        [[0, 1, 2, 3], [4, 5, 6, 7]],
        [["Ann", 1990, 2015], ["Bob", 1985, 2011], ["Cy", 1971, 2020]],
        [["Ann", 2000], ["Bob", 3500], ["Cy", 1200]],
    ],
)
def test_a_first_row_like_the_others_is_data(read, rows):
    assert (len(sheet := read(rows)), sheet.headed) == (len(rows), False)


def test_the_count_that_pandas_writes_is_a_header_unless_it_may_be_a_point(read):
    points = np.random.default_rng(0).normal(size=(20, 4))
    assert read([range(4), *points]).names == ["0", "1", "2", "3"]
    assert read([range(2), *points[:, :2] + 50]).names == ["0", "1"]
    assert read([range(2), *points[:, :2]]).names == ["0", "1"]
    angles = np.arange(1, 100) / 10
    for rows in (points[:, :2].round(2), np.c_[np.sin(angles), np.cos(angles)]):
        with pytest.raises(InputError, match=r"Row 1 .* is 0, 1, as pandas' header is.* --header .* --no-header"):
            read([range(2), *rows])
    assert len(read([range(2), *points[:, :2]], known_names=["0", "1"])) == 20


@pytest.mark.parametrize("units", [["", "kg", "cm"], ["-", "(g/mol)", "[a.u.]"], ["", "$", "-"], ["-", "-", "-"]])
def test_a_row_of_units_is_named_and_left_out(read, units):
    sheet = read([["kind", "a", "b"], units, ["x", 1, 2], ["y", 3, 5]])
    assert (sheet.names, len(sheet), sheet.notes) == (["kind", "a", "b"], 2, ["row 2 holds units, and is left out"])


@pytest.mark.parametrize("first", [["m", "NA", "NA"], ["m", "", ""], ["m", "-", 4], ["m", "-", "-"]])
def test_a_first_row_of_gaps_holds_no_units(read, first):
    assert len(read([["sex", "a", "b"], first, ["f", 1, 2], ["m", 3, 5]])) == 3
