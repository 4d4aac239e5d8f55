import numpy as np
import pytest

from sigmaspace.tables.metrics import records


def test_the_closest_record_is_that_of_a_full_search(monkeypatch):
    monkeypatch.setattr(records, "ROWS_AT_A_TIME", 16)
    random = np.random.default_rng(0)
    rows = np.column_stack([np.exp(9 * random.random(50)), random.integers(4, size=50)])
    least, median, greatest = np.sort(rows[:, 0])[[0, 25, 49]]
    quantiles = np.interp(rows[:, 0], [least, median, greatest], [0, 25 / 50, 49 / 50])
    squares = (quantiles[:, None] - quantiles) ** 2 + (rows[:, 1:] != rows[:, 1]) + np.diag([np.inf] * 50)
    found, _ = records.Space(rows, [True, False]).nearest(rows, rows, np.arange(50))
    assert found == pytest.approx(np.sqrt(squares.min(1) / 2), abs=1e-6)
