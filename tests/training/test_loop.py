"""The loop spends its budget, and loses nothing when a step, the data or a callback fails."""

import itertools
import math

import pytest
from runs import PLAIN, VECTORS, FakeTime, assert_same_state, metrics, stopping_at, train

import sigmaspace as ss
from sigmaspace.training.checkpoints import Checkpoints

pytestmark = pytest.mark.usefixtures("blank_previews")


class Spoilt(ss.networks.MLP):
    """Gives NaN at the given steps."""

    def __init__(self, bad_steps):
        super().__init__((2,), width=32)
        self.bad_steps, self.step = bad_steps, 0

    def forward(self, x, c_noise):
        self.step += self.training
        return super().forward(x, c_noise) * (math.nan if self.training and self.step in self.bad_steps else 1)


def train_spoilt(folder, bad_steps, **options):
    return train(VECTORS, folder, **PLAIN | {"net": Spoilt(bad_steps), "snapshots": 0}, **options)


def test_a_step_that_is_not_finite_is_skipped_and_logged(tmp_path):
    model = train_spoilt(tmp_path, {2}, steps=4)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert sum(int(row["skipped"]) for row in metrics(tmp_path)) == 1


def test_many_such_steps_stop_the_run_and_leave_its_last_good_model(tmp_path):
    with pytest.raises(ss.InputError, match="20 steps in a row"):
        train_spoilt(tmp_path, range(4, 99), steps=80, save_every=3)
    assert [path.stem for path in Checkpoints(tmp_path)] == ["step-0000003"]
    assert ss.load(tmp_path, network=Spoilt(())).sample(2).isfinite().all()


def test_a_run_in_which_no_step_is_finite_is_an_error_each_time_and_leaves_no_model(tmp_path):
    for _ in ("first", "again"):
        with pytest.raises(ss.InputError, match="nothing was learnt"):
            train_spoilt(tmp_path, range(99), steps=3)
        assert not (tmp_path / "model.safetensors").exists()


def test_minutes_add_up_over_restarts_and_leave_a_share_for_calibration(tmp_path, monkeypatch):
    time = FakeTime(monkeypatch, step_seconds=1.0)
    with stopping_at(20):
        train(VECTORS, tmp_path, minutes=0.6, net=PLAIN["net"], batch=16, snapshots=0)
    time.now += 1000
    train(VECTORS, tmp_path)
    rows = metrics(tmp_path)
    assert all(float(row["seconds"]) == int(row["step"]) for row in rows)
    assert int(rows[-1]["step"]) == math.ceil(0.97 * 36)


def test_a_callback_gets_each_row_and_costs_no_training_if_it_fails(tmp_path, monkeypatch):
    FakeTime(monkeypatch, step_seconds=0.01)
    options = {**PLAIN, "steps": 24, "snapshots": 0, "save_every": 99}
    rows = []
    train(VECTORS, tmp_path / "whole", callback=rows.append, **options)
    assert [row["step"] for row in rows] == [int(row["step"]) for row in metrics(tmp_path / "whole")] == [20, 24]

    with pytest.raises(KeyError):
        train(VECTORS, tmp_path / "broken", callback=lambda row: row["missing"], **options)
    assert next(iter(Checkpoints(tmp_path / "broken"))).stem == "step-0000020"
    train(VECTORS, tmp_path / "broken", callback=rows.append)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")
    assert [row["step"] for row in rows] == [20, 24, 24]


def test_data_that_fails_costs_no_training(tmp_path, capsys):
    class Failing(ss.Source):
        def batches(self, size, seed, first_step, share):
            yield from itertools.repeat(ss.Batch(VECTORS[:size]), 3)
            raise ConnectionError

    with pytest.raises(ConnectionError):
        train(Failing(), tmp_path, steps=100, quiet=False, **PLAIN)
    assert "Saved at step 3." in capsys.readouterr().err
    assert [path.stem for path in Checkpoints(tmp_path)] == ["step-0000003"]
