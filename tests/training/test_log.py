"""A run's `metrics.csv`."""

import pytest

import sigmaspace as ss
from sigmaspace.training.log import Log

ROWS = [{"step": step, "examples": 8 * step, "seconds": 0.5, "loss": 0.25, "held_out_loss": None} for step in (20, 40)]


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "metrics.csv")
    for row in ROWS:
        log.append(row)
    return log


def test_rows_after_a_checkpoint_are_dropped_and_so_is_one_that_was_cut_short(log):
    log.path.write_bytes(log.path.read_bytes() + b"60,48")
    assert log.rows() == ROWS
    log.cut_after(39)
    log.append(ROWS[1])
    assert log.rows() == ROWS


def test_damaged_lines_are_set_aside(log):
    sound = log.path.read_bytes()
    damaged = sound + b"\0" * 50 + b"\n\xff,1\n"
    log.path.write_bytes(damaged)
    assert log.rows() == ROWS
    with pytest.warns(ss.Notice, match="metrics-damaged.csv has them all"):
        log.cut_after(40)
    assert log.path.read_bytes() == sound
    assert log.path.with_name("metrics-damaged.csv").read_bytes() == damaged
