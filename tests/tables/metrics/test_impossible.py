import numpy as np
import pandas as pd

from sigmaspace.tables.columns.categories import Category
from sigmaspace.tables.columns.quantities import Quantity
from sigmaspace.tables.metrics import impossible

DAYS = pd.date_range("2020-01-01", "2023-12-31").strftime("%Y%m%d").astype(int).to_numpy()


def test_rules_are_learnt_from_the_values():
    def reasons(ours, real, ordered=True):
        column = Quantity("x", "decimal") if ordered else Category("x", "category", levels=("a", "b", "c"))
        found = impossible.broken_rules([column], np.c_[ours] * 1.0, impossible.RealRows(np.c_[real] * 1.0))
        return {one.reason: np.flatnonzero(one.samples).tolist() for one in found}

    assert reasons([0.1 + 0.2, 0.31, 0.351], np.arange(99) / 20) == {
        "more than 2 decimals": [2],
        "a value between the real steps of 0.05": [1],
    }
    assert reasons(np.float32([0.7, 0.75]), np.float32(np.arange(99) / 10)) == {"more than 1 decimal": [1]}
    assert reasons([20200229, 20210229, 20211301, 20210431], DAYS) == {"a date that does not exist": [1, 2, 3]}
    assert reasons([-1, 0, 1, 2], [0, 2, -1], ordered=False) == {"a value that the real rows never have": [0, 2]}
    assert not reasons([0.123456789012345], np.random.default_rng(0).random(99))
