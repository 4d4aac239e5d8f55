"""Which type a column gets."""

import json
import uuid

import numpy as np
import pytest
from tables.sheets import sheet_of

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet


@pytest.mark.parametrize(
    ("texts", "description", "step", "first"),
    [
        ("b|a|a|?", "category, 2 levels", 1, 1),
        ("None|Some|None|NA", "category, 2 levels", 1, 0),
        ("NA|DE|FR|NA|", "category, 3 levels", 1, 0),
        ("TRUE|FALSE|FALSE", "boolean, as FALSE and TRUE", 1, 1),
        ("yes|no|yes|N/A", "boolean, as yes and no", 1, 0),
        ("F|F|F", "category, 1 level", 1, 0),
        ("-3|14|?", "integer", 1, -3),
        ("41.0|880.0|", "integer", 1, 41),
        ("1700636961687321455|1700636961687321999", "integer", 1, 321455),
        ("1700636961687321455|9700636961687321999|1700636961687321455", "code, 2 levels", 1, 0),
        ("123456789012345678901234567890123456789012|123456789012345678901234567890123456789013", "integer", 1, 789012),
        ("59.70|3.05|100.00", "decimal, 2 places", 0.01, 59.7),
        ("7.25|22|71.2833", "decimal, 4 places", 1e-4, 7.25),
        ("41.0|2.25", "decimal, 2 places", 0.01, 41),
        ("22.0|38.5|29.69911764705882", "decimal, full precision", 0, 22),
        ("0.1234567890123456|-1.5e-05", "decimal, full precision", 0, 0.1234567890123456),
        ("1.250e-30|-3.125e+02", "decimal, 4 significant digits", 0, 1.25e-30),
        ("$1,234.50|-$4.00|$0.99", "money, as $1,234.50", 0.01, 1234.5),
        ("$1,234|$56", "money, as $1,234", 1, 1234),
        ("($1,200.00)|$3.10", "money, as $1,234.50", 0.01, -1200),
        ("1.234,50 €|-3,00 €", "money, as 1.234,50 €", 0.01, 1234.5),
        ("12.5%|3.0%", "money, as 12.5%", 0.1, 12.5),
        ("02139|10001|02139", "code, 2 levels", 1, 0),
        ("1970-01-02|2024-02-29|", "date, as 2024-01-31", 1, 1),
        ("02/01/1970|31/12/2023", "date, as 31/01/2024", 1, 1),
        ("1/2/1970|12/31/2023", "date, as 1/31/2024", 1, 1),
        ("02.01.1970|03.04.2023", "date, as 31.01.2024", 1, 1),
        ("02-JAN-70|31-MAY-23", "date, as 31-JAN-24", 1, 1),
        ("January 2, 1970|May 31, 2023|June 1, 2020", "date, as January 31, 2024", 1, 1),
        ("Fri, 02 Jan 1970|Wed, 31 Jan 2024", "date, as Wed, 31 Jan 2024", 1, 1),
        ("19700102|20240229", "date, as 20240131", 1, 1),
        ("1970-03|2024-12", "date, as 2024-01", 1, 2),
        ("1970-03-01|2024-12-01|2020-05-01", "date, as 2024-01-31", 1, 2),
        ("00:02|23:59", "time, as 13:45", 60, 120),
        ("12:00:05 AM|1:30:00 PM", "time, as 1:45:30 PM", 1, 5),
        ("1970-01-01T00:00:01.250Z|2024-01-31T10:00:00.001Z", "datetime, as 2024-01-31T13:45:30.000Z", 1e-3, 1.25),
        ("1970-01-01 00:01:00+05:30|2024-01-31 10:00:07+05:30", "datetime, as 2024-01-31 13:45:30+05:30", 1, 60),
        ("1/1/1970 12:01 am|1/31/2024 9:00 pm", "datetime, as 1/31/2024 1:45 pm", 60, 60),
    ],
)
def test_a_column_is_typed_and_comes_back_in_its_own_spelling(infer, texts, description, step, first):
    schema, values = infer(texts)
    (column,) = schema.columns
    assert (str(column), column.step, values[0]) == (description, step, first)
    assert column.spell(values) == texts.split("|")
    np.testing.assert_array_equal(schema.values(schema.sheet(values[:, None]))[:, 0], values)
    np.testing.assert_array_equal(schema.values(read_sheet(schema.sheet(values[:, None]).typed()[0]))[:, 0], values)


@pytest.mark.parametrize(
    ("texts", "type", "message"),
    [
        ([*map(str, range(1000)), "four"], None, "row 1002 of the column 'v' holds 'four'.*--type"),
        ([*map(str, range(50)), *["refused"] * 20], None, "holds 'refused'"),
        ("1|2|inf|4", None, "holds 'inf'"),
        ("$1|$2|€3|$4", None, "holds '€3'"),
        ("2024-01-31|2024-02-30|2024-03-01", None, "holds '2024-02-30'"),
        ("01/02/2024|03/04/2024", None, "'01/02/2024'.*--type 'v=date:%d/%m/%Y' or --type 'v=date:%m/%d/%Y'"),
        ("1,234|567", None, "'1,234', which may be a fraction or a number of thousands"),
        ("1.5|2", "integer", "'1.5', which is not an integer"),
        ("a|b", "decimal", "'a', which is not a number"),
        ("yes|maybe", "boolean", "'maybe', which is neither"),
        ("a|b", "date", "'a', which is not a date"),
        ("1|2", "integr", "Did you mean 'integer'"),
        ("1|2", "date:%Q", "cannot use %Q"),
        ("1|2", "integer:%d", "Only dates and times"),
        ("a|b", "text", "no column to learn"),
    ],
)
def test_doubt_and_mistakes_are_named(infer, texts, type, message):
    with pytest.raises(InputError, match=message):
        infer(texts, type=type)


@pytest.mark.parametrize(
    ("texts", "type", "values"),
    [
        ("01/02/1970|03/01/1970", "date:%d/%m/%Y", [31, 2]),
        ("01/02/1970|03/01/1970", "date:%m/%d/%Y", [1, 59]),
        ("0830|1200", "time:%H%M", [30600, 43200]),
        ("1,234|567", "integer", [1234, 567]),
        ("1,234|567", "decimal", [1.234, 567]),
        ("3|1|1", "category", [1, 0, 0]),
        ("1|0|0", "boolean", [1, 0, 0]),
        ("007|010", "integer", [7, 10]),
    ],
)
def test_a_type_can_be_chosen(infer, texts, type, values):
    assert infer(texts, type=type)[1].tolist() == values


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("PassengerId", [str(row + 7001) for row in range(40)]),
        ("customer_id", [str(row % 8 + 48211) for row in range(40)]),
        ("v", [f"ann{row % 4}@mail.org" for row in range(40)]),
        ("v", [f"person{row + 1}@example.invalid" for row in range(40)]),
        ("v", [str(uuid.UUID(int=row * 7**40)) for row in range(1, 5)]),
        ("v", [f"+1 555 010 {row % 3:04}" for row in range(40)]),
        ("v", [f"(555) 010-{row:04}" for row in range(4)]),
        ("v", [f"T-{row * 37}" for row in range(40)]),
        ("v", [f"{row * 37 + 11:07}" for row in range(40)]),
        ("v", ["Ann Ray", "Bob Lee", "Cyd Fox"]),
        ("last name", ["Ray", "Lee", "Ray", "Ray"]),
        ("v", ["4111111111111111", "4012888888881881", "5555555555554444", "378282246310005", "6011111111111117"] * 8),
        ("bank_account", [str(4821137705 + row % 8 * 977) for row in range(40)]),
        ("tel", [str(2025550143 + row % 8) for row in range(40)]),
        ("v", [f"2001:db8::{row % 4 + 10:x}" for row in range(40)]),
        ("v", [f"00:1b:44:11:3a:{row % 4:02}" for row in range(40)]),
        ("v", [f"9e107d9d372bb6826bd81d3542a419d{row % 4}" for row in range(40)]),
        ("v", [f"Ann Ray <ann{row % 4}@mail.org>" for row in range(40)]),
        ("doctor", [f"Ann {'BCDFGHJK'[row % 8]}ay" for row in range(40)]),
        ("home_address", [f"{row % 8 + 1} Mill Lane" for row in range(40)]),
    ],
)
def test_identifiers_are_replaced_and_never_stored(infer, name, texts):
    schema, values = infer([*texts, ""], name)
    assert schema.columns[0].type == "identifier" and not schema.columns[0].ordered
    np.testing.assert_array_equal(values, [0] * len(texts) + [np.nan])
    fresh = [text for start in (0, 500) for text in schema.sheet(np.zeros((500, 1)), start).texts()[0].to_pylist()]
    assert len(set(fresh) - set(texts)) == 1000
    assert not any(text in json.dumps(schema.describe()) for text in texts)


@pytest.mark.parametrize(
    ("name", "texts", "type"),
    [
        ("weight", [str(row * 37) for row in range(40)], "integer"),
        ("day", [str(row) for row in range(40)], "integer"),
        ("paid", [str(row) for row in range(40)], "integer"),
        ("store_id", [str(row % 4) for row in range(40)], "integer"),
        ("zip", ["10001", "94110"] * 5, "code"),
        ("colour", ["red", "green", "blue"], "category"),
        ("city", [f"Town {row % 400}" for row in range(1000)], "category"),
        ("product name", ["Green Tea", "Black Tea"] * 5, "category"),
        ("v", [str(1700000000000 + row * 1013) for row in range(40)], "integer"),
        ("credit_card", ["Visa", "Amex"] * 5, "category"),
        ("version", ["1.2.10", "1.3.11"] * 5, "category"),
        ("rooms", ["1", "2", "3+"] * 5, "amount"),
        ("answer", ["I do not agree with this statement at all", "I agree"] * 5, "category"),
    ],
)
def test_other_columns_are_not_identifiers(infer, name, texts, type):
    assert infer(texts, name)[0].columns[0].type == type


def test_remarks_are_left_out_though_most_rows_have_none(tmp_path):
    texts = [f"Ring Ann about bill {row}" if row % 10 == 0 else "No comment" for row in range(100)]
    assert Schema.infer(sheet_of(tmp_path, texts)).left_out == {"v": "free text"}


def test_free_text_and_empty_columns_are_left_out(tmp_path):
    schema = Schema.infer(sheet_of(tmp_path, [f"It came {row} days late and was broken" for row in range(9)]))
    assert (schema.names, schema.left_out, schema.is_numeric) == (["n"], {"v": "free text"}, False)
    with pytest.raises(InputError, match="'v' was left out as free text"):
        schema.find("V")
    schema = Schema.infer(sheet_of(tmp_path, ["", "NA"]))
    assert (schema.left_out, schema.is_numeric) == ({"v": "empty"}, True)
