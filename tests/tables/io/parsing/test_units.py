import pytest

from sigmaspace.tables.io.parsing.units import unit_of


@pytest.mark.parametrize("unit", ["W", "V", "Pa", "Hz"])
def test_milli_is_not_mega(unit):
    assert unit_of(f"m{unit}") != unit_of(f"M{unit}")
