"""Ranges in `where`, and `balance`."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import sigmaspace as ss
from sigmaspace.tables.columns.comparisons import comparisons
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet

UNTRAINED = {"steps": 1, "lr": 1e-12, "net": "table:width=8,blocks=1", "quiet": True}
#: The joint distribution of two ratings.
JOINT = np.array([[30, 6, 2, 1], [6, 15, 4, 1], [2, 4, 12, 3], [1, 1, 3, 9]]) / 100


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The columns are independent, so a model that has learnt nothing is exact."""
    random, count, folder = np.random.default_rng(0), 20000, tmp_path_factory.mktemp("ranges")
    table = pd.DataFrame(
        {
            "colour": random.choice(["red", "green", "blue"], count, p=[0.7, 0.25, 0.05]),
            "wait": np.where(random.random(count) < 0.3, np.nan, random.exponential(100, count)),
            "price": random.uniform(0, 50, count).round(1),
            "floor": random.integers(0, 6, count),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, count), "D"),
        }
    )
    table.to_csv(folder / "table.csv", index=False)
    ss.train(folder / "table.csv", folder / "run", **UNTRAINED)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ss.load(folder / "run")


@pytest.fixture(scope="module")
def ratings(tmp_path_factory):
    """Its tilts are set to the exact ln p(b | a) / p(b), and the reverse."""
    counts = (JOINT * 4000).round().astype(int)
    pairs = np.argwhere(counts).repeat(counts.flatten(), axis=0)
    model = ss.train(pd.DataFrame(pairs, columns=["a", "b"]), tmp_path_factory.mktemp("ratings"), **UNTRAINED)
    tilts, ratio = model.denoiser.preconditioning.tilts, np.log(JOINT / JOINT.sum(0) / JOINT.sum(1)[:, None])
    tilts.weights.zero_()
    tilts.weights[:, :4] = torch.tensor(np.concatenate([ratio, ratio.T]))
    tilts.starts[:4, :4], tilts.starts[4:, :4] = torch.arange(4, 8), torch.arange(4)
    tilts.stops.copy_(tilts.starts + 1)
    return model


def test_a_range_has_the_truncated_distribution_and_no_gap(model):
    wait = model.sample(1500, where="wait>150", steps=4).wait.to_numpy(float)
    assert wait.min() > 150
    assert stats.kstest(wait - 150, stats.expon(scale=100).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("where", "column", "values"),
    [
        (["floor>3"], "floor", [4, 5]),
        (["floor>=3"], "floor", [3, 4, 5]),
        (["floor < 1.5"], "floor", [0, 1]),
        ({"floor": "<=1"}, "floor", [0, 1]),
        (["price>0.3", "price<=0.7"], "price", [0.4, 0.5, 0.6, 0.7]),
        (["Price>=20.1", "price<20.3", "price<40"], "price", [20.1, 20.2]),
        (["day>2021-03-06", "day<=2021-03-08"], "day", ["2021-03-07", "2021-03-08"]),
    ],
)
def test_a_range_holds_its_ends_only_if_it_says_so(model, where, column, values):
    """The values of each case are equally likely under the model, whose density is constant between two quantiles."""
    found = model.sample(400, where=where, steps=2)[column].astype(str).value_counts(normalize=True)
    assert sorted(found.index) == list(map(str, values))
    assert found.tolist() == pytest.approx([1 / len(values)] * len(values), abs=0.09)


def shares(rows):
    return np.histogram2d(*rows.numpy().T, bins=np.arange(5) - 0.5)[0] / len(rows)


@pytest.mark.parametrize(
    ("where", "cells", "steps"),
    [(["a>=1"], np.s_[1:], None), (["a=3", "b<3"], np.s_[3:, :3], 1), (["a>0", "b<3"], np.s_[1:, :3], 1)],
)
def test_ranges_give_the_exact_conditional(ratings, where, cells, steps):
    """If every cell is fixed or has a range, the solver has nothing left to do."""
    expected = np.zeros_like(JOINT)
    expected[cells] = JOINT[cells] / JOINT[cells].sum()
    assert shares(ratings.sample(3000, where=where, steps=steps)) == pytest.approx(expected, abs=0.025)


def test_a_ranged_row_depends_only_on_its_seed_and_number(model):
    where = ["wait>150", "price<5"]
    whole = model.sample(9, where=where, seed=4, steps=3)
    part = model.sample(4, where=where, seed=4, first=5, batch=3, steps=3)
    assert part.to_csv(index=False) == whole[5:].to_csv(index=False)
    assert not set(whole.wait) & set(model.sample(9, where=where, seed=5, steps=3).wait)


@pytest.mark.parametrize("evals", [5, 12, 100])
def test_ranges_keep_to_the_budget(model, evals):
    rows = []
    with model.denoiser.network.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        model.sample(9, where=["floor>2", "price<5"], gaps=False, evals=evals)
    assert evals - 3 <= len(rows) <= evals


def test_balance_makes_each_value_as_common(model):
    assert model.sample(balance="colour", steps=2).colour.value_counts().tolist() == [6] * 3
    made = model.sample(30, balance="Floor", where=["floor>=3", "colour=blue", "price>45"], steps=2)
    assert made.floor.value_counts().to_dict() == {3: 10, 4: 10, 5: 10}
    assert set(made.colour) == {"blue"}
    assert made.price.min() > 45
    assert model.sample(3, balance="colour", first=4, steps=2).colour.tolist() == ["green", "blue", "red"]


def test_the_rest_of_a_row_follows_the_balanced_value(ratings):
    expected = JOINT / JOINT.sum(1, keepdims=True) / 4
    assert shares(ratings.sample(3000, balance="a")) == pytest.approx(expected, abs=0.02)


def test_each_given_row_meets_each_balanced_value(folder, tmp_path, run):
    (given := tmp_path / "given.csv").write_text("note,floor\nx,1\ny,2\nz,3\n")
    out = tmp_path / "made.csv"
    run("sample", folder / "run", "--out", out, "-n", 9, "--given", given, "--balance", "colour", "--where", "wait<9")
    made = pd.read_csv(out)
    assert len(made[["note", "colour"]].drop_duplicates()) == 9
    assert made.floor.tolist() == [1, 2, 3] * 3
    assert made.wait.max() < 9


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--where", "price>60"], "run from 0.0 to 50.0"),
        (["--where", "price>20", "--where", "price<10"], "no value of 'price' in that range"),
        (["--where", "colour>red"], "no order"),
        (["--where", "price>cheap"], "does not fit the column 'price'"),
        (["--where", "price>"], "needs a value"),
        (["--where", "price=>3"], "two operators"),
        (["--where", "prise>3"], "Did you mean 'price'"),
        (["--where", "price>3", "--where", "price=4"], "fixed twice"),
        (["--where", "price>3", "--evals", 1], "Raise --evals"),
        (["--balance", "price"], "holds measurements"),
        (["--balance", "colour", "--where", "colour=red"], "fixed twice"),
        (["--balance", "floor", "-n", 4], "6 values to balance"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(folder, tmp_path, refused, flags, cause):
    assert cause in refused("sample", folder / "run", "--out", tmp_path / "made.csv", *flags)
    assert not (tmp_path / "made.csv").exists()


def test_names_and_values_may_hold_operators():
    table = pd.DataFrame({"age": range(60), "age>65": ["yes", "no"] * 30, "income": ["<=50K", ">50K"] * 30})
    schema = Schema.infer(read_sheet(table))
    found = comparisons(["age>65=yes", "age>65", "age>=65", "income=<=50K", "income=>50K", "age>65"], schema)
    assert found == [(1, "=", "yes"), (0, ">", "65"), (0, ">=", "65"), (2, "=", "<=50K"), (2, "=", ">50K")]
    assert found[1].range_in(schema.columns[0]) == (65.5, math.inf)


def test_a_range_is_refused_by_a_model_that_was_not_trained_to_be_given_cells(tmp_path):
    table = pd.DataFrame({"a": np.arange(60) % 3, "b": np.arange(60) % 7 + np.arange(60) / 100})
    model = ss.train(table, tmp_path, recipe="flow", steps=1, quiet=True)
    with pytest.raises(ss.InputError, match="takes only COLUMN=VALUE"):
        model.sample(2, where="b>3")
    assert model.sample(3, balance="a", evals=8)[:, 0].tolist() == [0, 1, 2]


def test_no_class_is_drawn_against_the_known_cells(tmp_path):
    table = pd.DataFrame({"a": np.arange(60) % 2, "b": np.arange(60) / 10})
    model = ss.train(table, tmp_path, labels=np.arange(60) % 2, **UNTRAINED)
    labels = set()
    with model.denoiser.network.register_forward_hook(
        lambda _, __, keywords, ___: labels.update(keywords["label"].tolist()), with_kwargs=True
    ):
        model.sample(8, where=["a=1", "b>2"], steps=2)
    assert labels == set(model.null_condition(1)["label"].tolist())


def test_the_passes_that_ranges_take_are_reported(folder, tmp_path, run):
    sample = ("sample", folder / "run", "-n", 2, "--out")
    assert "with a range" not in run(*sample, tmp_path / "fixed.csv", "--where", "colour=red")
    assert "with a range adds 1 NFE" in run(*sample, tmp_path / "ranged.csv", "--where", "wait<9")
