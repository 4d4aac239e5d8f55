from sigmaspace.tables.io.formulas import guard


def test_a_negative_amount_is_no_formula():
    assert [guard("-5.2 °C"), guard("-5+cmd"), guard("-2 A1")] == ["-5.2 °C", "'-5+cmd", "'-2 A1"]
