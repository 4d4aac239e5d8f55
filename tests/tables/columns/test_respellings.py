"""Which spellings of a category are slips."""

import pytest

from sigmaspace.tables.columns.respellings import usual_spellings


@pytest.mark.parametrize(
    "counts", [{"AaBb": 9, "aaBb": 2, "AABB": 1}, {"MPa": 9, "mPa": 1}, {"CCR5/CCR5": 9, "CCR5/ccr5": 1}]
)
def test_capitals_in_unusual_places_keep_categories_apart(counts):
    assert usual_spellings(counts) == {text: text for text in counts}


@pytest.mark.parametrize("slip", ["iphone case", "IPHONE CASE", "Iphone case", "Iphone Case", "iPhone case."])
def test_a_slip_takes_the_usual_capitals(slip):
    assert usual_spellings({"iPhone case": 9, slip: 1})[slip] == "iPhone case"
