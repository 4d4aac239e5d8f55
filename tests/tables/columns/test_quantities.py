from decimal import Decimal

import numpy as np
import pandas as pd
from tables.sheets import TYPED, learnt

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet


def test_samples_stay_within_their_storage():
    schema, _ = learnt(TYPED.select(["small", "price"]))
    assert schema.sheet(np.full((1, 2), 1e12)).frame("polars").rows() == [(2**31 - 1, Decimal("9999.99"))]


def test_a_duration_can_be_given_as_one():
    assert Schema.infer(read_sheet(TYPED)).parse("wait", pd.Timedelta(minutes=2)) == 120
