"""What a run shows of itself."""

import numpy as np
import pytest
from runs import metrics, train

pytestmark = pytest.mark.usefixtures("blank_previews")


@pytest.mark.slow
def test_the_held_out_loss_shows_overfitting(tmp_path):
    data = np.random.default_rng(0).normal(size=(16, 16))
    options = {"steps": 150, "batch": 64, "lr": 0.01, "net": "mlp:width=64,blocks=1", "snapshots": 0}
    train(data, tmp_path, holdout=0.5, tensorboard=True, **options)
    last = metrics(tmp_path)[-1]
    assert float(last["held_out_loss"]) > 2 * float(last["seen_loss"])
    assert b"held_out_loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
