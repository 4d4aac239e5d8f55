"""A given value decides the rest of its row, however few rows hold it."""

import numpy as np
import pandas as pd
import pytest
from tables.people import people

import sigmaspace as ss


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    table = people(30000, islanders=40)
    return table, ss.train(
        table, tmp_path_factory.mktemp("people"), steps=1, lr=1e-12, net="table:width=8,blocks=1", quiet=True
    )


def test_a_value_that_training_never_saw_is_followed_by_where_given_and_imputation(untrained):
    table, model = untrained
    real = table[table.region == "island"]
    made = model.sample(300, where={"region": "island"})
    given = model.sample(300, condition=pd.DataFrame({"region": ["island"]}))
    imputed = model.inpaint(real.assign(trade=None), n=8)
    for rows in (made, given, imputed):
        assert (rows.trade == "fisher").mean() == pytest.approx((real.trade == "fisher").mean(), abs=0.08)
    assert (made.years > 50).mean() == pytest.approx((real.years > 50).mean(), abs=0.15)  # 11% of all rows
    assert (model.sample(600).trade == "fisher").mean() == pytest.approx(0.05, abs=0.03)


def test_fine_tuning_follows_what_a_value_says_in_the_new_data(untrained, tmp_path):
    table, model = untrained
    smiths = table.assign(trade=table.trade.where(table.region != "island", "smith"))
    tuned = ss.train(smiths, tmp_path, init=model, steps=1, quiet=True)
    assert (tuned.sample(200, where={"region": "island"}).trade == "smith").mean() > 0.85


@pytest.mark.slow
def test_a_rare_class_keeps_its_heavy_tail(tmp_path):
    random, count = np.random.default_rng(0), 8000
    is_ill = random.random(count) < 0.025
    marker = np.where(is_ill, random.gamma(2, 2, count), random.exponential(0.4, count))
    table = pd.DataFrame({"marker": marker, "size": random.normal(marker / 2, 1), "ill": is_ill})
    model = ss.train(table, tmp_path, steps=400, net="table:width=64", quiet=True)
    made, real = model.sample(2000, where={"ill": True}), table[is_ill]
    assert made.marker.mean() == pytest.approx(real.marker.mean(), rel=0.15)
    assert made["size"].mean() == pytest.approx(real["size"].mean(), rel=0.15)
