"""Which texts are gaps, by default and when the user names them."""

import numpy as np
import pyarrow as pa
import pytest

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.writing import write_sheets


def gaps_of(cells, name="a", **options):
    sheet = read_sheet(pa.table({name: cells}), **options)
    return np.isnan(Schema.infer(sheet).values(sheet)[:, 0]).tolist()


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("a", ["EMEA", "APAC"]),
        ("a", ["EMEA", "APAC", "Japan"]),
        ("a", ["EU", "Other"]),
        ("a", ["Europe", "Asia", "South America"]),
        ("a", ["DE", "FR"]),
        ("Sales region", ["SAM", "EUR", "ASIA"]),
        ("a", ["CL", "MG", "K", ""]),
    ],
)
def test_na_among_codes_is_a_value(name, others):
    assert gaps_of(["NA", *others] * 5, name) == [False, *(not other for other in others)] * 5


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("a", ["LOW", "HIGH"]),
        ("region", ["North", "South"]),
        ("region", ["Europe", "Americas"]),
        ("a", ["M", "F"]),
        ("a", ["1", "2"]),
    ],
)
def test_na_among_words_or_numbers_is_a_gap(name, others):
    assert gaps_of(["NA", *others] * 5, name) == [True, False, False] * 5


def test_na_among_codes_can_be_named_as_a_gap():
    assert gaps_of(["NA", "EMEA", "APAC"] * 5, gaps=["NA"]) == [True, False, False] * 5


@pytest.mark.parametrize("mark", ["***", "*****", "..", "...", ":", "---", "???", "#WERT!"])
def test_a_mark_among_numbers_or_dates_is_a_gap(mark):
    assert gaps_of(["-.18", mark, "1.02"]) == gaps_of(["2024-01-31", mark, "2024-02-01"]) == [False, True, False]


def test_stars_alone_or_among_words_are_values():
    assert not any(gaps_of(["*", "**", "***"] * 5) + gaps_of(["good", "***", "bad"] * 5))


@pytest.mark.parametrize(
    ("cells", "gap"),
    [
        (["1.5", "missing", "2.5"], "missing"),
        (["1.5", "-999.00", "-9990"], "-999"),
        ([1.5, -999.0, 2.5], "-999"),
        ([1, -999, 2], "-999.0"),
        (["red", "(none)", "blue"], "(none)"),
        (["2024-01-31", "9999-12-31", "2024-02-01"], "9999-12-31"),
    ],
)
def test_a_named_gap_is_one_in_any_column(cells, gap):
    assert gaps_of(cells * 5, gaps=[gap]) == [False, True, False] * 5


def test_a_named_gap_is_no_number_and_no_header(tmp_path):
    numbers = read_sheet(pa.table({"a": [1.5, -999.0]}), gaps=["-999"]).numbers(missing=True)
    np.testing.assert_array_equal(numbers.values, [[1.5], [np.nan]])
    (tmp_path / "a.csv").write_text("lost,lost\n1,2\n3,5\n")
    assert len(read_sheet(tmp_path / "a.csv", gaps=["lost"])) == 3


def test_a_schema_remembers_named_gaps_and_spells_them(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1.5,x\nlost,y\n2.5,lost\n")
    sheet = read_sheet(tmp_path / "a.csv", gaps=["lost"])
    schema = Schema.from_description(Schema.infer(sheet).describe())
    assert schema.gaps == ("lost",)
    samples = schema.sheet(schema.values(sheet))
    write_sheets([samples], tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == (tmp_path / "a.csv").read_text()
    assert samples.typed()[0].to_pydict() == {"a": [1.5, None, 2.5], "b": ["x", "y", None]}


def test_a_named_gap_that_no_cell_has_is_refused():
    with pytest.raises(InputError, match=r"No cell of the table is 'lost'\. Spell --gap"):
        read_sheet(pa.table({"a": [1, 2]}), gaps=["lost"]).require_named_gaps()
