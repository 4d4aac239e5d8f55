"""A table's rules hold in every job."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import train
from scipy.stats import ks_2samp
from tables.ruled import bookings, breaches, days, minutes, orders, trips

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation", "blank_previews")

SMALL = {"net": "table:width=32,blocks=1", "snapshots": 0}
REAL = bookings(1000)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has hardly learnt anything, so whatever holds does so by construction."""
    trained = train(REAL, tmp_path_factory.mktemp("bookings"), steps=30, **SMALL)
    trained.saved_sampler = trained.sampler.changed(steps=12)
    return trained


def test_samples_keep_every_rule_and_the_distribution_of_what_is_left(model):
    rows = model.sample(2000)
    assert breaches(rows) == {}
    assert ks_2samp(minutes(rows), minutes(REAL)).statistic < 0.07
    assert (rows["status"] == "cancelled").mean() == pytest.approx(0.3, abs=0.05)
    assert rows["when"].dt.day_of_week.value_counts(normalize=True).to_numpy() == pytest.approx(0.2, abs=0.05)
    for name in ("when", "until", "price", "goods", "total"):
        ordered = REAL[name].sort_values()
        assert rows[name].between(ordered.iloc[4], ordered.iloc[-5]).all()


def test_a_row_does_not_depend_on_its_batch(model):
    pd.testing.assert_frame_equal(model.sample(40, batch=7), model.sample(40))


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"total": 500}, "total == 500"),
        ({"country": "France", "month": 3, "room_1": 0}, "country == 'France' and month == 3 and room_1 == 0"),
        ({"until": "2021-06-01 12:00"}, "'2021-06-01 12:00' <= until <= '2021-06-01 12:00'"),
        (["total>2000", "until<2021-06-01"], "total > 2000 and until < '2021-06-01'"),
        (["when>=2021-05-05 10:00", "when<2021-05-05 10:30"], "'2021-05-05 10:00' <= when < '2021-05-05 10:30'"),
        (["price>=100", "price<103", "reason=ill"], "100 <= price < 103 and reason == 'ill'"),
    ],
)
def test_they_hold_under_where(model, where, query):
    rows = model.sample(150, where=where)
    assert (len(rows.query(query)), breaches(rows)) == (150, {})


def test_a_range_takes_as_much_of_a_week_as_it_covers(model):
    """Its Wednesday is the last day of one week of the model's, and the other five days are the next week."""
    rows = model.sample(1200, where=["when>=2021-05-05", "when<2021-05-13"])
    first, second = (
        REAL["when"].between(*ends).sum() for ends in (("2021-04-29", "2021-05-06"), ("2021-05-06", "2021-05-13"))
    )
    assert (rows["when"].dt.day == 5).mean() == pytest.approx(first / (first + 5 * second), abs=0.07)


def test_what_no_row_can_be_is_refused(model):
    with pytest.raises(ss.InputError, match="--where breaks the table's rule 'city determines country'"):
        model.sample(4, where={"city": "Bonn", "country": "Italy"})
    with pytest.raises(ss.InputError, match="No row was found"):
        model.sample(4, where=["when>2022-01-01", "until<2021-06-01"])


def test_given_cells_stay_and_their_inputs_follow(model):
    given = bookings(200, seed=1)[["goods", "until", "country"]].query("50 < goods < 2000")
    given = given[given["until"].between("2021-02-01", "2022-10-01")].reset_index(drop=True)
    rows = model.sample(given=given)
    assert breaches(rows) == {}
    assert (rows[given.columns] == given).all(axis=None)
    with pytest.warns(ss.Notice, match="1 of the given rows break the rule 'city determines country', first row 2"):
        dirty = model.sample(given=pd.DataFrame({"city": ["Bonn", "Bonn"], "country": ["Germany", "Italy"]}))
    assert dirty["country"].tolist() == ["Germany", "Italy"]


def test_imputation_computes_what_the_rules_decide(model):
    whole = bookings(200, seed=2)
    holed = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.15)
    with pytest.warns(ss.Notice, match="stay empty, since the table's rules say that they are, in: reason"):
        rows = model.inpaint(holed)
    assert breaches(rows) == {}
    money = ["goods", "postage", "packing", "total"]
    is_decided = holed[money].isna().sum(axis=1) == 1
    assert rows[money][is_decided].to_numpy() == pytest.approx(whole[money][is_decided].to_numpy())
    assert set(rows["status"][holed["status"].isna() & holed["reason"].isna()]) == {"kept", "cancelled"}


def test_no_gaps_means_none_and_an_edit_keeps_the_rules(model):
    rows = model.sample(100, gaps=False)
    assert (rows.notna().all(axis=None), list(breaches(rows))) == (True, ["gap"])
    assert breaches(model.sdedit(REAL[:50], strength=0.6)) == {}


def test_a_breach_costs_bits_and_is_named(model):
    rows = bookings(40, seed=3)
    rows.loc[0, "total"] += 5
    rows.loc[1, "price"] *= 100
    rows.loc[2, "when"] = rows.loc[2, "when"].normalize()
    rows.loc[3, "until"] += pd.Timedelta(hours=9)
    scores = pd.DataFrame(ss.likelihood(model, rows, max_draws=8, quiet=True).per_example)
    assert set(scores["anomaly"].nlargest(4).index) == {0, 1, 2, 3}
    assert scores["odd_column"][:4].tolist() == ["total", "price", "when", "until"]
    assert scores["bits_per_dim"][:4].min() > scores["bits_per_dim"][4:].median() + 1


def test_a_likelihood_is_that_of_what_is_left(tmp_path):
    """Two dice of 200 sides, and their sum, take 2 log2(200) bits among three columns."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(200, size=(20_000, 2)), columns=["a", "b"]).eval("sum = a + b")
    model = train(table, tmp_path, steps=1, **SMALL)
    result = ss.likelihood(model, table[:300], error=0.04, quiet=True)
    assert result.bits_per_dim == pytest.approx(2 * np.log2(200) / 3, abs=0.15)


def test_orders_ship_after_they_are_placed_on_weekdays_with_their_real_lead_times(tmp_path):
    rows = train(orders(800), tmp_path, steps=1, **SMALL).sample(3000, evals=20)
    assert not (rows["shipped"] <= rows["ordered"]).any()
    assert max(rows["ordered"].dt.day_of_week.max(), rows["shipped"].dt.day_of_week.max()) == 4
    leads = (rows["required"] - rows["ordered"]).dt.days.value_counts(normalize=True)
    assert leads.to_dict() == pytest.approx({14: 0.1, 28: 0.8, 42: 0.1}, abs=0.04)
    assert rows["shipped"].isna().mean() == pytest.approx(0.03, abs=0.02)


def test_dirty_rows_are_sampled_at_about_their_rate(tmp_path):
    table = bookings(2000)
    table.loc[:59, "until"] -= pd.Timedelta(hours=2)
    table.loc[100:159, "total"] += np.arange(1, 61)
    table.loc[200:259, "country"] = np.where(table["country"][200:260] == "Italy", "France", "Italy")
    table.loc[300:359, ["room_0", "room_1", "room_2"]] = [1, 1, 0]
    rows = train(table, tmp_path, steps=1, **SMALL).sample(4000, evals=20)
    assert breaches(rows) == pytest.approx(dict.fromkeys(["order", "country", "one-hot", "sum"], 0.03), abs=0.015)


def test_placeholders_and_missing_inputs_keep_their_share(tmp_path):
    random = np.random.default_rng(0)
    start = pd.Series(days(random, 2000))
    end = (start + pd.to_timedelta(random.integers(1, 60, 2000), "D")).where(random.random(2000) < 0.5, "2099-12-31")
    fee = np.where(random.random(2000) < 0.3, 0, random.integers(1, 900, 2000) + 0.99)
    table = pd.DataFrame({"start": start.where(random.random(2000) > 0.1), "end": end, "fee": fee})
    rows = train(table, tmp_path, steps=1, **SMALL).sample(3000, evals=20)
    is_open = rows["end"] == "2099-12-31"
    assert (is_open.mean(), rows["start"].isna().mean()) == pytest.approx((0.5, 0.1), abs=0.04)
    assert (rows["end"] - rows["start"]).dt.days[~is_open].dropna().between(1, 59).all()
    assert rows["end"].notna().all()
    assert (rows["fee"] % 1).round(2).value_counts(normalize=True).to_dict() == pytest.approx(
        {0.99: 0.7, 0: 0.3}, abs=0.04
    )


def test_another_design_keeps_them_too(tmp_path):
    model = train(trips(300), tmp_path, steps=2, net="mlp:width=16,blocks=1", snapshots=0)
    for rows in (model.sample(50, evals=4), model.sample(4, where={"end": "2021-06-01 12:00"}, evals=40)):
        assert ((rows["end"] - rows["start"]).dt.total_seconds() / 60).between(5, 90).all()


def test_a_reward_sees_computed_columns_and_has_a_gradient(model):
    y = model.codec.encode(model.codec.decode(torch.zeros(2, *model.codec.shape))).requires_grad_()
    total = model.codec.to_data(y)[:, list(REAL).index("total")]
    assert total.detach().numpy() == pytest.approx(model.codec.decode(y)[:, list(REAL).index("total")], rel=1e-2)
    assert torch.autograd.grad(total.sum(), y)[0][:, list(REAL).index("price")].min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", [".pt2", ".onnx"])
def test_the_exported_sampler_keeps_them(model, tmp_path, ending):
    import onnxruntime

    path = tmp_path / f"sampler{ending}"
    ss.export(model, path, with_sampler=True, steps=4)
    ss.export(model, tmp_path / "inputs.npz", with_sampler=True, steps=4, n=300)
    inputs = dict(np.load(tmp_path / "inputs.npz"))
    expected = inputs.pop("samples")
    if ending == ".onnx":
        (values,) = onnxruntime.InferenceSession(path).run(None, inputs)
    else:
        values = torch.export.load(path).module()(*map(torch.from_numpy, inputs.values())).numpy()
    assert breaches(model.codec.format.schema.sheet(values).frame("pandas")) == {}
    assert np.isclose(values, expected, rtol=1e-12, equal_nan=True).all(1).mean() > 0.9


@pytest.mark.slow
def test_an_export_keeps_a_checked_rule_that_few_candidates_meet(tmp_path):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 500)
    ring = pd.DataFrame({"a": np.cos(angles), "b": np.sin(angles)})
    model = train(ring, tmp_path / "run", steps=2, rule=["0.99 <= a * a + b * b <= 1.01"], rules=False, **SMALL)
    ss.export(model, tmp_path / "sampler.pt2", with_sampler=True, steps=2)
    ss.export(model, tmp_path / "inputs.npz", with_sampler=True, steps=2, n=500)
    inputs = [torch.from_numpy(array) for name, array in np.load(tmp_path / "inputs.npz").items() if name != "samples"]
    values = torch.export.load(tmp_path / "sampler.pt2").module()(*inputs).numpy()
    assert np.square(values).sum(1) == pytest.approx(1, abs=0.0101)
    assert len(np.unique(values, axis=0)) > 250
