"""A table is trained, previewed, sampled and scored on each device."""

import pandas as pd
import pytest
from tables.customers import customers

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

SMALL = "table:width=16,blocks=1"


@pytest.mark.slow
def test_a_table_runs_on_each_device(tmp_path, device, monkeypatch):
    monkeypatch.setattr("sigmaspace.training.early_stopping.MIN_STEPS_APART", 2)
    model = ss.train(
        customers(100), tmp_path, steps=3, net=SMALL, snapshots=0, save_every=99, device=device, quiet=True
    )
    on_the_cpu = ss.load(tmp_path, device="cpu")
    for job in (
        lambda model: model.sample(8, where={"plan": "plus"}, gaps=False, evals=8),
        lambda model: model.inpaint(customers(20), evals=4),
    ):
        pd.testing.assert_frame_equal(job(model), job(on_the_cpu))
    scores = [ss.likelihood(one, customers(64), max_draws=8, quiet=True) for one in (model, on_the_cpu)]
    assert scores[0].bits_per_dim == pytest.approx(scores[1].bits_per_dim, abs=0.3)
