import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables.sheets import sheet_of

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import UNSEEN
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet


@pytest.mark.parametrize(
    ("texts", "value", "spelt"),
    [
        ("59.70|3.05", 59.700918742143315, "59.70"),
        ("59.70|3.05", -0.001, "0.00"),
        ("0.30000000000000004|1.25", 0.7000001, "0.70"),
        ("1.234,5|3,25", 2000.5, "2000.5"),
        ("1234.666667|2.666666667", 1000 / 3, "333.3333333"),
        ("20240131|20240229", 19782.4, "20240229"),
        ("2024-01-31|2024-02-29", 1e30, "9999-12-31"),
        ("10:15|23:59", 90000, "23:59"),
    ],
)
def test_a_sample_is_spelt_at_the_precision_of_its_column(infer, texts, value, spelt):
    assert infer(texts)[0].columns[0].spell(np.array([value])) == [spelt]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4))
def test_any_floats_come_back(tmp_path_factory, numbers):
    sheet = sheet_of(tmp_path_factory.mktemp("floats"), map(repr, numbers))
    schema = Schema.infer(sheet, ["v"])
    assert schema.sheet(schema.values(sheet)).numbers().values[:, 0].tolist() == pytest.approx(
        numbers, rel=1e-15, abs=0
    )


@given(st.lists(st.datetimes(datetime.datetime(1800, 1, 1), datetime.datetime(2200, 1, 1)), min_size=1, max_size=4))
def test_any_moments_come_back(tmp_path_factory, moments):
    texts = [moment.isoformat(timespec="microseconds") for moment in moments]
    schema = Schema.infer(sheet := sheet_of(tmp_path_factory.mktemp("moments"), texts), ["v"])
    assert schema.columns[0].spell(schema.values(sheet)) == texts


@pytest.mark.parametrize(
    ("trained", "other", "values"),
    [
        ("TRUE|FALSE|FALSE", "false|yes|1|", [0, 1, 1, np.nan]),
        ("02139|10001|02139", "10001|2139.0|99999", [1, 0, UNSEEN]),
        ("red|blue|red", " blue|RED|green|?", [1, 0, UNSEEN, np.nan]),
        ("1.5|2.25", "3.50-|(2)|1", [-3.5, -2, 1]),
        ("1.5|2.25", "1.234,5|2", [1234.5, 2]),
        ("$1,234.50|$2.00", "3.5|4", [3.5, 4]),
        ("31/01/1970|02/01/1970", "1970-01-05", [4]),
        ("31/01/1970|02/01/1970", "03/02/1970", [33]),
        ("1970-01-01T00:00:07+01:00", "1970-01-01 00:00:00Z", [3600]),
    ],
)
def test_another_file_may_spell_a_column_otherwise(infer, tmp_path, trained, other, values):
    np.testing.assert_array_equal(infer(trained)[0].values(sheet_of(tmp_path, other.split("|"), "V"))[:, 0], values)


def test_a_model_of_iso_dates_does_not_settle_another_order(infer, tmp_path):
    with pytest.raises(InputError, match="day or the month first"):
        infer("2024-01-31")[0].values(sheet_of(tmp_path, ["01/02/2024"]))


def test_absent_columns_are_gaps_only_on_request(tmp_path):
    schema, other = Schema.infer(sheet_of(tmp_path, "ab")), sheet_of(tmp_path, "ab", "w")
    np.testing.assert_array_equal(schema.values(other, partial=True), [[0, np.nan], [1, np.nan]])
    with pytest.raises(InputError, match="has no column 'v'"):
        schema.values(other)


def test_one_value_from_the_user(infer):
    assert infer("no|yes|no")[0].parse("V", True) == 1
    assert infer("$1.50|$2.00")[0].parse("v", 3) == 3
    dates = infer("31/01/1970|02/01/1970")[0]
    assert [dates.parse("v", one) for one in (datetime.date(1970, 1, 3), "03/01/1970", "1970-01-03")] == [2, 2, 2]
    assert np.isnan([dates.parse("v", None), dates.parse("v", "")]).all()
    for texts, value, message in [("a|b|b", "c", "Choose from: b, a"), ("1|2", 1.5, "integers"), ("1|2", "x", "fit")]:
        with pytest.raises(InputError, match=message):
            infer(texts)[0].parse("v", value)


def test_a_numeric_table_converts_to_the_numbers_that_it_spelt(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,day,zip,x\n1,20240131,02139,1.5\n2,20240229,10001,\n")
    schema = Schema.infer(sheet := read_sheet(path))
    values, numbers = schema.values(sheet), sheet.numbers(missing=True).values
    assert schema.is_numeric
    np.testing.assert_array_equal(schema.from_numbers(numbers), values)
    np.testing.assert_array_equal(schema.to_numbers(values, 5), [[15, 20240131, 2139, 1.5], [16, *numbers[1, 1:]]])


def test_a_schema_of_plain_numbers():
    sheet = Schema.of_numbers(["a", "b"], [True, False], "float32").sheet(np.array([[3, 0.1]], np.float32))
    assert [column.to_pylist() for column in sheet.texts()] == [["3"], ["0.1"]]
    assert [str(type) for type in sheet.typed()[0].schema.types] == ["int64", "float"]


def test_a_damaged_description_is_refused():
    with pytest.raises(InputError, match="damaged"):
        Schema.from_description({"columns": [{"name": "a", "type": "colour"}], "left_out": {}})
