"""A header of words or numbers is a header, and a first row of data is data."""

import numpy as np
import openpyxl
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.io.reading import read_sheet

SPECTRA = "".join(f"0.{11 + row},0.{47 - row},0.{23 + row % 5}\n" for row in range(12))


def cells(sheet):
    return [list(row) for row in zip(*(sheet.cells(name).raw.to_pylist() for name in sheet.names), strict=True)]


def indicator(years, count=30):
    """Title rows, a header of words and then years, many gaps, and an empty last year."""
    random = np.random.default_rng(0)
    rows = [["Data Source", "Indicators", ""], [], ["Last Updated Date", "2024-06-28", ""], []]
    rows.append(["Country Name", "Country Code", "Indicator Name", *years, ""])
    for row in range(count):
        values = [round(random.uniform(1, 8), 3) if random.random() < 0.7 else "" for _ in years[1:]]
        rows.append([f"Land {chr(65 + row)}a", f"L{chr(65 + row)}X", "Births per woman", *values, "", ""])
    return rows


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


@pytest.mark.parametrize("years", [range(1960, 2024), range(2023, 2018, -1), [1990, 2000, 2015, 2023], [2022, 2023]])
@pytest.mark.parametrize("count", [4, 26])
def test_words_and_then_years_are_a_header(read_rows, years, count):
    sheet = read_rows(indicator(years, count))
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
def test_words_beside_numbers_or_dates_settle_the_doubt(read_rows, names):
    values = np.random.default_rng(0).uniform(size=(12, len(names) - 1)).round(2)
    values[3, -1] = np.nan
    assert read_rows([names, *([f"item {row}", *rest] for row, rest in enumerate(values))]).names == list(
        map(str, names)
    )


def test_years_alone_above_columns_with_gaps_are_never_learnt_as_a_row(read_rows):
    with pytest.raises(InputError, match="--header"):
        read_rows([[2020, 2021, 2022], *([row / 7, 1 - row / 9, ""] for row in range(12))])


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
def test_a_first_row_like_the_others_is_data(read_rows, rows):
    assert (len(sheet := read_rows(rows)), sheet.headed) == (len(rows), False)


def test_the_count_that_pandas_writes_is_a_header_unless_it_may_be_a_point(read_rows):
    points = np.random.default_rng(0).normal(size=(20, 4))
    assert read_rows([range(4), *points]).names == ["0", "1", "2", "3"]
    assert read_rows([range(2), *points[:, :2] + 50]).names == ["0", "1"]
    assert read_rows([range(2), *points[:, :2]]).names == ["0", "1"]
    angles = np.arange(1, 100) / 10
    for rows in (points[:, :2].round(2), np.c_[np.sin(angles), np.cos(angles)]):
        with pytest.raises(InputError, match=r"Row 1 .* is 0, 1, as pandas' header is.* --header .* --no-header"):
            read_rows([range(2), *rows])
    assert len(read_rows([range(2), *points[:, :2]], known_names=["0", "1"])) == 20
