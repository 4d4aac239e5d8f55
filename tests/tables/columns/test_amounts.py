"""Numbers with units or qualifiers are learnt as numbers, and written as they were."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.inference import infer_column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.privacy.protection import protected

PARTS = [
    ["", "", "<", "~", "$", "-"],
    ["0", "1", "12", "1.5", "1,234", "1e999", ""],
    ["", "+", " kg", " lb", "k", "m", "%"],
]


def sheet_of(cells):
    return read_sheet(pa.table({"a": cells}))


def learnt(cells, **types):
    """The column as a saved model has it, and the cells' values."""
    description = Schema.infer(sheet_of(cells), types=types).describe()
    schema = Schema.from_description(json.loads(json.dumps(description)))
    return schema.columns[0], schema.values(sheet_of(cells))[:, 0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["61.4 kg", "70.0 kg", "82.5 kg"], [61.4, 70, 82.5]),
        (["1248 CC", "998 CC", "2179 CC"], [1248, 998, 2179]),
        (["23.4 kmpl", "21.14 kmpl", "17.0 kmpl"], [23.4, 21.14, 17]),
        (["-5.2°C", "3.0°C"], [-5.2, 3]),
        (["1,5 kg", "1.234,5 kg"], [1.5, 1234.5]),
        (["3 nights", "12 nights"], [3, 12]),
        (["~20", "~35"], [20, 35]),
        (["10+", "1,000+", "5,000,000+"], [10, 1000, 5e6]),
        (["950", "1.1k", "3.4M"], [950, 1100, 3.4e6]),
        (["$500K", "$1.2M", "$3B"], [5e5, 1.2e6, 3e9]),
        (["£1.2m", "£12m"], [1.2e6, 12e6]),
        (["1.82 m", "1.75 m"], [1.82, 1.75]),
        (["500 g", "1.1 kg", "250 g", "2 kg"], [500, 1100, 250, 2000]),
        (["<0.5"] * 5 + [">100"] * 5 + ["0.5", "61.2"], [0.4] * 5 + [100.1] * 5 + [0.5, 61.2]),
        (["<5%"] * 5 + ["12%"], [4] * 5 + [12]),
        (["10+"] * 5 + ["3", "9"], [10] * 5 + [3, 9]),
        (["1 year"] * 5 + ["2 years"] * 6, [1] * 5 + [2] * 6),
    ],
)
def test_an_amount_is_its_number_and_is_spelt_as_it_was(cells, values):
    column, read = learnt(cells)
    assert (column.type, read.tolist()) == ("amount", values)
    assert column.spell(read) == cells


def test_new_values_take_the_precision_and_the_unit_of_their_size():
    assert learnt(["61.4 kg", "70.0 kg"])[0].spell(np.array([65.4321, np.nan])) == ["65.4 kg", ""]
    assert learnt(["500 g", "1.2 kg", "250 g"])[0].spell(np.array([730.4, 1840])) == ["730 g", "1.8 kg"]


@pytest.mark.parametrize(
    ("cells", "written"),
    [
        (["61.4 kg", "150 lb", "70.2 kg"], ["61.4 kg", "68.0 kg", "70.2 kg"]),
        (["2 kg", "3 kg", "5 kg", "1500 g", "250 g"], ["2 kg", "3 kg", "5 kg", "1.5 kg", "0.25 kg"]),
        (["1.8 m", "1.7 m", "168 cm"], ["1.8 m", "1.7 m", "1.68 m"]),
    ],
)
def test_mixed_units_are_converted_into_the_commonest(cells, written):
    column, values = learnt(cells)
    assert column.spell(values) == written


@pytest.mark.parametrize(
    ("cells", "wrong"),
    [
        (["500 g", "1.2 kg", "3"], "3"),
        (["23.4 kmpl", "41.3 mpg", "21.1 kmpl"], "41.3 mpg"),
        ([f"{power} bhp" for power in range(60, 120)] * 3 + ["66 kW"], "66 kW"),
        (["61.4", "70.2", "500 g", "82.5"], "500 g"),
        (["61.4 kg", "heavy", "70.2 kg"], "heavy"),
    ],
)
def test_a_cell_whose_amount_is_unclear_is_named(cells, wrong):
    with pytest.raises(InputError, match=f"holds '{wrong}'"):
        learnt(cells)


@pytest.mark.parametrize(
    "cells",
    [
        [f"{number} Main St" for number in range(1, 40)],
        [f"{number} Broadway" for number in range(1, 40)],
        [f"{number} main street" for number in range(1, 40)],
        [f"{number}A" for number in range(1, 40)],
        [f"{number}{'ABCGK'[number % 5]}" for number in range(1, 40)],
        [f"{1000 + number} {('AB', 'CC', 'KG')[number % 3]}" for number in range(40)],
        ["007 kg", "012 kg"],
        ["4th", "5th", "6th"],
        ["3 pm", "4 pm"],
        ["<=50K", ">50K"] * 5,
        ["23.4 kmpl", "41.3 mpg"] * 5,
        ["3G", "4G", "5G"] * 5,
        ["401k", "403b"] * 5,
        ["1980s", "1990s"] * 5,
        ["3 Series", "5 Series"] * 5,
        ["1.1b", "1.10b"] * 5,
        [">200", ">300", "None"] * 5,
    ],
    ids=lambda cells: cells[0],
)
def test_addresses_codes_and_brackets_are_not_amounts(cells):
    assert getattr(infer_column(sheet_of(cells).cells("a")), "type", "text") in ("category", "identifier", "text")


def test_a_gas_cars_mileage_counts_with_the_others():
    column, values = learnt(["23.4 kmpl", "17.3 km/kg", "21.1 kmpl"] * 5)
    assert (column.type, values[:3].tolist()) == ("amount", [23.4, 17.3, 21.1])


@pytest.mark.parametrize("gap", [" bhp", "null bhp", "nan bhp"])
def test_a_gap_that_was_joined_to_the_unit_is_a_gap(gap):
    np.testing.assert_array_equal(learnt(["74 bhp", gap, "103.5 bhp", "0"])[1], [74, np.nan, 103.5, 0])


def test_a_limit_that_few_rows_hold_is_not_stored():
    sheet = sheet_of([">987654", *map(str, range(30))])
    assert "98765" in repr(Schema.infer(sheet))
    assert "98765" not in repr(protected(Schema.infer(sheet), sheet, min_count=5))


def test_later_tables_and_conditions_are_read_in_the_unit_of_the_model():
    column, _ = learnt(["61.4 kg", "70.0 kg"])
    assert column.read(sheet_of(["500 g", "3", "2 KG"]).cells("a")).tolist() == [0.5, 3, 2]
    assert column.parse("80 kg") == column.parse(80) == 80
    with pytest.raises(InputError, match="does not fit"):
        column.parse("80 km")


@pytest.mark.parametrize(("cells", "filled"), [(["500 g", None], ["500 g", "65.4 kg"]), ([0.5, None], [0.5, 65.4])])
def test_a_gap_is_filled_in_the_form_of_its_table(cells, filled):
    schema = Schema.infer(sheet_of(["61.4 kg", "70.0 kg"]))
    result = schema.fill(sheet_of(cells), np.full((2, 1), 65.43), np.array([[False], [True]]))
    assert result.typed()[0]["a"].to_pylist() == filled


def test_a_type_settles_what_the_cells_cannot():
    assert learnt(["12A", "16A"], a="amount")[1].tolist() == [12, 16]
    assert learnt(["1,234 km", "20,500 km"], a="integer")[1].tolist() == [1234, 20500]


@given(st.lists(st.tuples(*map(st.sampled_from, PARTS)).map("".join), min_size=1, max_size=5), st.booleans())
def test_any_amounts_are_refused_or_can_be_written_and_read_again(cells, is_chosen):
    try:
        column, values = learnt(cells, **({"a": "amount"} if is_chosen else {}))
    except InputError:
        return
    if column.type == "amount":
        again = column.read(sheet_of(column.spell(values)).cells("a"))
        np.testing.assert_allclose(again, values, rtol=1e-9, atol=1.01 * column.step)
