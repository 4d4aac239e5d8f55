import pyarrow as pa
import pytest

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet


@pytest.mark.parametrize("slip", ["BASIC", "basic.", "\uff42\uff41\uff53\uff49\uff43"])
def test_a_rare_slip_in_a_category_is_the_usual_spelling(slip):
    sheet = read_sheet(pa.table({"plan": [slip, *["basic", "team"] * 10]}))
    schema = Schema.infer(sheet)
    assert (schema.columns[0].levels, schema.values(sheet)[0, 0]) == (("basic", "team"), 0)
