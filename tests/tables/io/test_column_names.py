"""A column's name cannot command the terminal."""

import warnings

import numpy as np
import pyarrow as pa
import pytest

import sigmaspace as ss


@pytest.mark.slow
def test_training_shows_no_raw_control_character(tmp_path, capfd):
    values = np.random.default_rng(0).normal(size=(2, 60))
    table = pa.table({"a\x1b[31m": values[0], "b\x1b]0;title\x07": values[1]})
    with warnings.catch_warnings(record=True, action="always") as caught:
        ss.train(table, tmp_path / "run", steps=1, net="table:width=8")
    shown = "".join([*capfd.readouterr(), *(str(warning.message) for warning in caught)])
    assert "a\\x1b[31m" in shown
    assert not {"\x1b", "\x07"} & set(shown)
