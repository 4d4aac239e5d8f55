import numpy as np
import pytest

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.report.scales import ColumnScale


def test_bins_lie_between_whole_numbers_and_a_heavy_tail_gets_a_log_scale():
    (column,) = Schema.of_numbers(["count"], [True]).columns
    scale = ColumnScale(column, np.arange(60.0))
    assert scale.values_at(scale.bin_edges()) == pytest.approx(np.arange(-0.5, 60, 2))
    heavy = ColumnScale(column, np.r_[np.arange(100.0), 1e6])
    assert heavy(np.array([0, 99, 1e6])) == pytest.approx([0, np.arcsinh(99 / 25.75) / np.arcsinh(1e6 / 25.75), 1])
