import numpy as np
import pyarrow as pa
import pytest

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet


@pytest.mark.parametrize("count", [2, 8, 30])
def test_days_gain_no_time_of_day_however_few_they_are(count):
    days = np.datetime64("1980-03-17", "us") + np.arange(count) * np.timedelta64(397, "D")
    (column,) = Schema.infer(read_sheet(pa.table({"born": days}))).columns
    assert column.spell(np.array([400_000_000.5])) == ["1982-09-05 00:00:00"]
